"""`tsq run`."""

import contextlib
import json
import os
import time
from typing import Any

from tsq import console
from tsq.api import link
from tsq.api.queue import LocalQueue
from tsq.cli import live_line
from tsq.cli.grammar import (
    COMMAND,
    takes,
)
from tsq.cli.notes import say_each
from tsq.client.read.rows import rows_of
from tsq.client.read.waits import Prospect, failures_among, prospect_of
from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.core.job.states import exit_status
from tsq.core.text import inert
from tsq.core.units import format_duration, format_soon
from tsq.home.paths import Home

_LOOK_EVERY = 2  # Seconds.


class _Display:
    """Says why the job waits and when it should start: live on a terminal, and else once."""

    def __init__(self, home: Home, job: int) -> None:
        self._home, self._job = home, job
        self._began = time.monotonic()
        self._has_spoken = False
        self._prospect = Prospect()
        self._look_at = 0.0

    def __enter__(self) -> "_Display":
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_spoken:
            live_line.clear()

    def update(self) -> None:
        if self._has_spoken and not live_line.is_possible():
            return
        if time.monotonic() >= self._look_at or not self._has_spoken:
            self._look_at = time.monotonic() + _LOOK_EVERY
            with contextlib.suppress(TsqError):  # The job keeps its place all the same.
                self._prospect = prospect_of(self._home, self._job)
        reason, expected = self._prospect
        if not reason:
            return
        self._has_spoken = True
        if expected:  # It comes first, as a long reason is cut.
            when = format_soon(expected.start, time.time())
            reason = f"starts {'by' if expected.is_limit else 'at about'} {when}; {reason}"
        if live_line.is_possible():
            waited = format_duration(int(time.monotonic() - self._began))
            live_line.draw(inert(f"job {self._job}, {waited}: {reason}"))
        else:
            console.say(f"job {self._job}: {reason}")


def run(command: list[str] | None = takes(COMMAND), **given: Any) -> int:
    """Wait for a turn, then run a command in this terminal.

    \b
    Example:
      tsq run -G 1 python -m pdb train.py
    """
    from tsq.client.add import foreground  # It loads the runner.
    from tsq.runner.handover import Foreground

    # A terminal for this run alone is no option of the job.
    is_interactive = os.isatty(0) and os.isatty(1) and given.pop("tty", True)
    given |= json.loads(os.environ.pop("TSQ_SENT_OPTIONS", "{}"))  # By `tsq -H`.
    queue = LocalQueue()
    home = queue.home
    with foreground.place_in_the_queue(home) as waiter:
        try:
            sent = queue.submit(command or [], given, use="run", front_end={"waiter": waiter})
        except TsqError as error:
            if "sent_snapshot" in given and not isinstance(error, OutcomeUnknown):
                link.call(home, "discard_snapshot", name=given["sent_snapshot"]["name"])
            raise
        (job,) = sent["ids"]
        say_each(sent["notes"])
        with _Display(home, job) as display:
            display.update()
            claim = foreground.wait_until_due(home, job, display.update)
        if claim:
            foreground.run(claim, Foreground(True, is_interactive))
    if not (rows := rows_of(home, [job])):
        raise TsqError(f"job {job} was removed before its result was read")
    row, ending = rows[0], rows[0].ending
    # If the job has failed by itself, its own errors are on the screen already.
    if ending.cause or row.state in ("cancelled", "skipped") or ending.blame == "request":
        failure = failures_among([row])
        say_each(failure["notes"])
        return failure["status"]
    return exit_status(row.state, ending.exit_code, ending.signal)
