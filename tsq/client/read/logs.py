"""Reads and follows logs. Needs no daemon."""

import os
import time
from collections.abc import Callable, Iterator

from tsq.attempt.directory import Attempt
from tsq.attempt.log import LogReader
from tsq.client.status import current, pick_one, shown_state
from tsq.core.errors import TsqError
from tsq.core.job.record import Record
from tsq.core.job.states import WAITING
from tsq.core.text import name_some_jobs
from tsq.home.paths import Home
from tsq.index.access import read_index

_POLL = 0.1
Say = Callable[[str], object]


def _be_quiet(note: str) -> None:
    pass


def _look_up(home: Home, selector: int | str | None, say: Say = _be_quiet) -> Record:
    with read_index(home) as index:
        job = current(home, index, pick_one(index, selector))
        others = (
            [each.id for each in index.running()]
            if selector is None
            else index.select([str(selector)])
        )
        for note in index.left_out([] if selector is None else [str(selector)]):
            say(note)
    if len(others) > 1:
        say(f"this is job {job.id}, of {name_some_jobs(others)}; tsq tail --each shows all")
    return job


def log_path(
    home: Home, selector: int | str | None, attempt: int | None = None, say: Say = _be_quiet
) -> str:
    job = _look_up(home, selector, say)
    if attempt is not None and not 1 <= attempt <= job.attempt:
        raise TsqError(f"job {job.id} has no attempt {attempt}; see tsq show {job.id}")
    if not job.attempt:
        raise TsqError(f"job {job.id} is {job.state} and has no log, as it has not run")
    return Attempt(home, job.id, attempt or job.attempt).log


def read_log(
    home: Home, selector: int | str | None, attempt: int | None = None, say: Say = _be_quiet
) -> Iterator[bytes]:
    with LogReader(log_path(home, selector, attempt, say)) as log:
        yield from log.news()


def _open(home: Home, job: Record) -> LogReader:
    return LogReader(Attempt.of(home, job).log, job.shown_task.max_log)


def tail(
    home: Home,
    selector: int | str | None,
    lines: int | None,
    follow: bool,
    say: Say = _be_quiet,
) -> Iterator[bytes]:
    """The last lines, or all for None. Following goes through retries, and ends with the job."""
    job = _look_up(home, selector, say)
    if (state := shown_state(home, job)) in WAITING or not job.attempt:
        say(f"job {job.id} is {state}" + ("; waiting for it" if follow and not job.outcome else ""))
    log = _open(home, job)
    try:
        yield from log.news() if lines is None else log.last_lines(lines)
        # The state is read before the log, so that the last read comes after the end.
        while follow and not job.outcome:
            time.sleep(_POLL)
            earlier, job = job, _look_up(home, job.id)
            yield from log.news()
            for number in range(earlier.attempt + 1, job.attempt + 1):
                if number > 1:
                    say(f"job {job.id}: attempt {number}")
                log.close()
                log = _open(home, job._replace(attempt=number))
                yield from log.news()
            if not job.outcome and not Attempt.of(home, job).is_locked():
                from tsq.client.daemon import revive

                revive(home)
    finally:
        log.close()
    if (
        job.attempt
        and job.outcome
        and job.outcome.pid
        and not os.path.exists(Attempt.of(home, job).log)
    ):
        say(f"the log of job {job.id} has been deleted")
