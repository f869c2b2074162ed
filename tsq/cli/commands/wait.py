"""`tsq wait`."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tsq import console
from tsq.api import link, waiting
from tsq.api.queue import Queue
from tsq.cli import live_line, table
from tsq.cli.grammar import JSON, SOME_JOBS, WHERE, switch, takes
from tsq.cli.listing import progress_text
from tsq.cli.notes import NO_DAEMON, narrowed, say_each
from tsq.client import connection
from tsq.core import values
from tsq.core.errors import TsqError, Unreachable, UsageError, WaitTimeout
from tsq.core.job.states import UNFINISHED
from tsq.core.text import inert, json_safe
from tsq.core.units import format_duration, parse_duration
from tsq.home.paths import Home

if TYPE_CHECKING:
    from tsq.api.link import Place

STATUS_UNKNOWN = 125
_STATUS_TIMED_OUT = 124  # As timeout(1) has it.
_BAR_CELLS = 20
_CHECK_DAEMON_EVERY = 5  # Seconds.
_COMPLAINTS = {"absent": NO_DAEMON, "hung": connection.HUNG}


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
    queue = Queue()
    waited = wait_on(queue, narrowed(jobs, where), everything, first, timeout, is_shown=True)
    if as_json:  # After a timeout too, so that a script sees how far they have got.
        console.print_json_list(map(json_safe, queue.fields(waited.ids)))
    elif first and not waited.timed_out:
        console.print_lines(waited.ids)
    return waited.report()


class Waited(NamedTuple):
    ids: list[int]
    notes: Sequence[str]
    status: int
    timed_out: bool = False

    def report(self, prefix: str = "") -> int:
        say_each(prefix + note for note in self.notes)
        return self.status


def wait_on(
    queue: Queue,
    jobs: list[str] | None,
    everything: bool,
    first: bool,
    timeout: str | None,
    is_shown: bool,
) -> Waited:
    seconds = values.checked("--timeout", parse_duration, timeout)
    if jobs and everything:
        raise UsageError("give jobs or --all, not both")
    chosen = None  # Until the queue is empty.
    if everything or (first and not jobs):
        chosen = queue.ids(jobs, state=UNFINISHED)
    elif jobs:
        chosen = queue.select(jobs)
    if first and not chosen:
        raise TsqError("there is no job to wait for")

    display, ids = _Display(queue.home, has_a_bar=is_shown), list[int]()
    try:
        for ids, left, _ in waiting.looks(queue.home, chosen, seconds):
            if first and len(left) < len(ids):
                ids = sorted(set(ids).difference(left))
                break
            if left:
                with contextlib.suppress(Unreachable):  # The next look deals with that.
                    display.update(ids, left)
    except WaitTimeout as error:
        return Waited(ids, [str(error)], _STATUS_TIMED_OUT, timed_out=True)
    finally:
        live_line.clear()
    return waiting.insist(queue.home, partial(_how_they_ended, queue.home, ids, first))


def _how_they_ended(home: "Place", ids: list[int], only_the_first: bool) -> Waited:
    if only_the_first:
        ids = [link.call(home, "first_to_end", ended=ids)]
    failures = link.call(home, "failures", ids=ids)
    if not failures["some_are_removed"]:
        return Waited(ids, failures["notes"], failures["status"])
    notes = [*failures["notes"], "a job was removed before its result was read"]
    return Waited(ids, notes, failures["status"] or STATUS_UNKNOWN)


class _Display:
    """Draws a progress bar on a terminal, and says anywhere if the daemon is down or hung."""

    def __init__(self, home: "Place", has_a_bar: bool) -> None:
        self._home, self._has_a_bar, self._began = home, has_a_bar, time.monotonic()
        self._check_at = self._began + _CHECK_DAEMON_EVERY
        self._complaint: str | None = None

    def _check_daemon(self) -> None:
        self._check_at = time.monotonic() + _CHECK_DAEMON_EVERY
        complaint = _COMPLAINTS.get(link.call(self._home, "daemon_trouble"))
        if complaint and complaint != self._complaint:
            live_line.clear()
            console.say(
                complaint if isinstance(self._home, Home) else f"{self._home.name}: {complaint}"
            )
        self._complaint = complaint

    def update(self, waited: Sequence[int], left: Sequence[int]) -> None:
        if time.monotonic() > self._check_at:
            self._check_daemon()
        if not (self._has_a_bar and live_line.is_possible()):
            return
        jobs = link.call(self._home, "in_progress", left=left)
        waited = list({*waited, *left})  # It also outwaits the cancelled jobs that still stop.
        done = len(waited) - len(left)
        filled = int(_BAR_CELLS * (done + sum(job["progress"] or 0 for job in jobs)) / len(waited))
        bar = table.bar(filled, _BAR_CELLS)
        elapsed = format_duration(int(time.monotonic() - self._began))
        live_line.draw(f"{bar} {done}/{len(waited)} {elapsed}  {' · '.join(map(_note, jobs))}")


def _note(job: Mapping[str, Any]) -> str:
    progress = progress_text(job["progress"], job["seconds_left"])
    return inert(f"{job['id']}: {progress or job['reason'] or job['state']}")
