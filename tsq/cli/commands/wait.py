"""`tsq wait`."""

import time
from collections.abc import Iterable, Sequence

from tsq import console
from tsq.api import waiting
from tsq.api.queue import Queue
from tsq.cli import live_line, table
from tsq.cli.grammar import JSON, SOME_JOBS, WHERE, switch, takes
from tsq.cli.listing import progress_text
from tsq.cli.notes import NO_DAEMON, narrowed
from tsq.client import connection
from tsq.client.read import waits
from tsq.client.read.rows import Row
from tsq.core import values
from tsq.core.errors import TsqError, UsageError, WaitTimeout
from tsq.core.job.states import UNFINISHED, exit_status
from tsq.core.text import json_safe
from tsq.core.units import format_duration, parse_duration
from tsq.home import presence
from tsq.home.paths import Home

_BAR_CELLS = 20
_FAILURES_NAMED = 5
_CHECK_DAEMON_EVERY = 5  # Seconds.
_DAEMON_ANSWERS_WITHIN = 2  # Seconds.
_STATUS_UNKNOWN = 125


def wait(
    jobs: list[str] | None = SOME_JOBS,
    where: list[str] | None = WHERE,
    everything: bool = switch("--all", "Every job that is unfinished now."),
    first: bool = switch("--any", "Return when the first has ended, and print it."),
    timeout: str | None = takes("--timeout D", "Give up with status 124."),
    as_json: bool = JSON,
) -> int:
    """Wait for jobs, or all, and exit with their status.

    \b
    Example:
      tsq wait grid && python plot.py
    """
    seconds = values.checked("--timeout", parse_duration, timeout)
    if jobs and everything:
        raise UsageError("give jobs or --all, not both")
    queue = Queue()
    jobs = narrowed(jobs, where)
    chosen = None  # Until the queue is empty.
    if everything or (first and not jobs):
        chosen = queue.ids(jobs, state=UNFINISHED)
    elif jobs:
        chosen = queue.select(jobs)
    if first and not chosen:
        raise TsqError("there is no job to wait for")
    try:
        ids = _wait_with_display(queue.home, chosen, seconds, first)
    except _TimedOut as timed_out:
        if as_json:  # So that a script sees how far they have got.
            console.print_json_list(map(json_safe, queue.fields(timed_out.ids)))
        raise timed_out.error from None
    if first:
        ids = [waits.first_to_end(queue.home, ids)]
        console.print_lines([] if as_json else ids)

    unsuccessful = waits.unsuccessful(queue.home, ids)
    if as_json:
        console.print_json_list(map(json_safe, queue.fields(ids)))
    status = report_failures(row for row in unsuccessful if row)
    if None in unsuccessful:
        console.say("a job was removed before its result was read")
        return status or _STATUS_UNKNOWN
    return status


class _TimedOut(Exception):
    def __init__(self, error: WaitTimeout, ids: Sequence[int]) -> None:
        self.error, self.ids = error, ids


def _wait_with_display(
    home: Home, ids: Sequence[int] | None, timeout: float | None, is_any_enough: bool
) -> list[int]:
    """Wait for these jobs, or until the queue is empty. Return those that have ended."""
    display, waited_for = _Display(home), list[int]()
    try:
        for waited_for, left, _ in waiting.looks(home, ids, timeout):
            if is_any_enough and len(left) < len(waited_for):
                return sorted(set(waited_for).difference(left))
            if left:
                display.update(waited_for, left)
    except WaitTimeout as error:
        raise _TimedOut(error, waited_for) from None
    finally:
        live_line.clear()
    return waited_for


class _Display:
    """Draws a progress bar on a terminal, and says anywhere if the daemon is down or hung."""

    def __init__(self, home: Home) -> None:
        self._home, self._began = home, time.monotonic()
        self._check_at = self._began + _CHECK_DAEMON_EVERY
        self._complaint: str | None = None

    def _check_daemon(self) -> None:
        complaint = None
        if presence.daemon_pid(self._home) is None:
            complaint = NO_DAEMON
        elif not connection.is_responsive(self._home, _DAEMON_ANSWERS_WITHIN):
            complaint = connection.HUNG
        if complaint and complaint != self._complaint:
            live_line.clear()
            console.say(complaint)
        self._complaint = complaint
        self._check_at = time.monotonic() + _CHECK_DAEMON_EVERY

    def update(self, waited: Sequence[int], left: Sequence[int]) -> None:
        if time.monotonic() > self._check_at:
            self._check_daemon()
        if not live_line.is_possible():
            return
        jobs = waits.in_progress(self._home, left)
        waited = list({*waited, *left})  # It also outwaits the cancelled jobs that still stop.
        done = len(waited) - len(left)
        filled = int(_BAR_CELLS * (done + sum(job.progress or 0 for job in jobs)) / len(waited))
        notes = (f"{job.id}: {progress_text(job) or job.reason or job.state}" for job in jobs)
        bar = table.bar(filled, _BAR_CELLS)
        elapsed = format_duration(int(time.monotonic() - self._began))
        live_line.draw(f"{bar} {done}/{len(waited)} {elapsed}  {' · '.join(notes)}")


def report_failures(jobs: Iterable[Row]) -> int:
    """Name the jobs that did not succeed. Return the status of the first, or else 0."""
    failures = [job for job in jobs if job.state != "succeeded"]
    for job in failures[:_FAILURES_NAMED]:
        console.say(f"job {job.id} {job.state}: {job.reason}")
    if len(failures) > _FAILURES_NAMED:
        console.say(f"{len(failures) - _FAILURES_NAMED:,} more did not succeed; see tsq list")
    if not failures:
        return 0
    first = failures[0]
    return exit_status(first.state, first.ending.exit_code, first.ending.signal)
