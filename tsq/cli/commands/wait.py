"""`tsq wait`."""

import os
import sys
import time
from collections.abc import Iterable, Sequence

from tsq import console
from tsq.cli import table
from tsq.cli.commands.list import NO_DAEMON, progress_text
from tsq.client import connection
from tsq.client.read.rows import Row, RowViewer
from tsq.client.wait import wait_for
from tsq.core.job.states import RETRYABLE, exit_status
from tsq.core.units import MINUTE, format_duration
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.access import read_index
from tsq.index.schema import in_states

_BAR_CELLS = 20
_FAILURES_NAMED = 5
_CHECK_DAEMON_EVERY = 5
_LATELY = 5 * MINUTE


class _Display:
    """A progress bar on a terminal; and anywhere, a word if the daemon is what keeps us."""

    def __init__(self, home: Home) -> None:
        self._home, self._began = home, time.monotonic()
        self._check_at = self._began + _CHECK_DAEMON_EVERY
        self._on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._complaint: str | None = None

    def _check_daemon(self) -> None:
        complaint = None
        if presence.daemon_pid(self._home) is None:
            complaint = NO_DAEMON
        elif not connection.is_responsive(self._home, 2):
            complaint = connection.HUNG
        if complaint and complaint != self._complaint:
            self.clear()
            console.say(complaint)
        self._complaint, self._check_at = complaint, time.monotonic() + _CHECK_DAEMON_EVERY

    def update(self, waited: Sequence[int], left: Sequence[int]) -> None:
        if time.monotonic() > self._check_at:
            self._check_daemon()
        if not self._on_terminal:
            return
        with read_index(self._home) as index:
            pending = set(left)
            records = [job for job in index.running() if job.id in pending] or index.jobs(left[:1])
            jobs = list(RowViewer(self._home, index).rows(records))
        done = len(waited) - len(left)
        filled = int(_BAR_CELLS * (done + sum(job.progress or 0 for job in jobs)) / len(waited))
        notes = (f"{job.id}: {progress_text(job) or job.reason or job.state}" for job in jobs)
        line = (
            f"{'█' * filled}{'░' * (_BAR_CELLS - filled)} {done}/{len(waited)} "
            f"{format_duration(int(time.monotonic() - self._began))}  {' · '.join(notes)}"
        )
        width = (console.terminal_width(2) or 80) - 1
        print(f"\r{table.clip(line, width)}\x1b[K", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def report_failures(jobs: Iterable[Row]) -> int:
    failures = [job for job in jobs if job.state != "succeeded"]
    for job in failures[:_FAILURES_NAMED]:
        console.say(f"job {job.id} {job.state}: {job.reason}")
    if len(failures) > _FAILURES_NAMED:
        console.say(f"{len(failures) - _FAILURES_NAMED:,} more did not succeed; see tsq list")
    return next((exit_status(j.state, j.ending.exit_code, j.ending.signal) for j in failures), 0)


def _mention_earlier_failures(home: Home, since: float, waited: set[int]) -> None:
    """A job that failed before `wait` began has no part in its status, and is easily missed."""
    with read_index(home) as index:
        records = [*index.failed_since(since, len(waited) + _FAILURES_NAMED + 1), *index.running()]
        jobs = RowViewer(home, index).rows(job for job in records if job.id not in waited)
        failures = [job for job in jobs if job.state in RETRYABLE]
    for job in failures[:_FAILURES_NAMED][::-1]:
        console.say(f"before this wait, job {job.id} {job.state}: {job.reason}")
    if len(failures) > _FAILURES_NAMED:
        console.say("others failed lately too; see tsq list --state failed")


def wait(home: Home, ids: Sequence[int] | None, timeout: float | None, as_json: bool) -> int:
    display, is_bare, began = _Display(home), ids is None, time.time()
    try:
        ids = wait_for(home, ids, timeout, display.update)
    finally:
        display.clear()
    with read_index(home) as index:
        # Of a long sweep, only the jobs that went wrong need a closer look.
        succeeded = set(index.among(ids, in_states(["succeeded"])))
        rest = [each for each in ids if each not in succeeded]
        jobs = list(RowViewer(home, index).rows(index.jobs(rest)))
    if as_json:
        from tsq.client.read import jobs as fields

        console.print_json_list(fields.as_json(home, ids))
    if is_bare:
        _mention_earlier_failures(home, began - _LATELY, set(ids))
    status = report_failures(jobs)
    if len(jobs) < len(rest):
        console.say("a job was removed before its result was read")
        return status or 125
    return status
