"""Reads and follows the log of one job. It needs no daemon.

What these functions yield is the log's bytes. Any text among them is a note for a person.
"""

import os
import time
from collections.abc import Iterable, Iterator
from typing import TypedDict

from tsq.attempt.directory import Attempt
from tsq.attempt.log import LogReader
from tsq.client.index import read_index
from tsq.client.status import current, pick_one, shown_state
from tsq.core.errors import TsqError
from tsq.core.job.record import Record
from tsq.core.job.states import WAITING
from tsq.core.text import name_some_jobs
from tsq.home.paths import Home

_POLL = 0.1


def _look_up(home: Home, selector: int | str | None) -> tuple[Record, list[str]]:
    """Return the job that is meant, and notes about others that might have been."""
    with read_index(home) as index:
        job = current(home, index, pick_one(index, selector))
        if selector is None:
            candidates, notes = [each.id for each in index.running()], []
        else:
            candidates, notes = index.select([str(selector)]), index.left_out([str(selector)])
    if len(candidates) > 1:
        others = name_some_jobs(candidates)
        notes.append(f"this is job {job.id}, of {others}; tsq tail --each shows all")
    return job, notes


def log(
    home: Home, *, job: int | str | None, attempt: int | None = None, path: bool = False
) -> Iterator[bytes | str]:
    """Yield the whole log of an attempt, by default the latest. With `path`, yield its path."""
    record, notes = _look_up(home, job)
    yield from notes
    if attempt is not None and not 1 <= attempt <= record.attempt:
        raise TsqError(f"job {record.id} has no attempt {attempt}; see tsq show {record.id}")
    if not record.attempt:
        raise TsqError(f"job {record.id} is {record.state} and has no log, as it has not run")
    place = Attempt(home, record.id, attempt or record.attempt).log
    if path:
        yield os.fsencode(place) + b"\n"
        return
    with LogReader(place) as reader:
        yield from reader.read_new()
    if record.outcome and record.outcome.pid and not os.path.exists(place):
        yield f"the log of job {record.id} has been deleted"


def _open(home: Home, job: Record, attempt: int) -> LogReader:
    return LogReader(Attempt(home, job.id, attempt).log, job.shown_task.max_log)


class Bookmark(TypedDict, total=False):
    job: int
    attempt: int
    place: int


def tail(
    home: Home, *, job: int | str | None, lines: int | None, follow: bool
) -> Iterator[bytes | str]:
    """Yield the last lines, or all for None. Following goes through retries, until the job ends."""
    pieces = _tail(home, job, lines, follow, {})
    return (piece for piece in pieces if piece and not isinstance(piece, dict))


def follow(
    home: Home, *, job: int | str | None, lines: int | None, bookmark: Bookmark
) -> Iterator[bytes | str | Bookmark]:
    """Follow as `tail` does, or go on from a bookmark. One comes before each piece of the log."""
    return _tail(home, bookmark.get("job", job), lines, True, bookmark)


def _tail(
    home: Home, job: int | str | None, lines: int | None, follow: bool, bookmark: Bookmark
) -> Iterator[bytes | str | Bookmark]:
    record, notes = _look_up(home, job)
    attempt = bookmark.get("attempt", record.attempt)
    reader = _open(home, record, attempt)

    def marked(pieces: Iterable[bytes]) -> Iterator[bytes | Bookmark]:
        for piece in pieces:
            yield {"job": record.id, "attempt": attempt, "place": reader.place}
            yield piece

    try:
        if bookmark:
            reader.go_to(bookmark["place"])
        else:
            yield from notes
            if (state := shown_state(home, record)) in WAITING or not record.attempt:
                will_wait = follow and not record.outcome
                yield f"job {record.id} is {state}" + ("; waiting for it" if will_wait else "")
            if follow:  # In one piece, as there is no place within them to go on from.
                yield from marked([b"" if lines is None else b"".join(reader.last_lines(lines))])
            elif lines is not None:
                yield from reader.last_lines(lines)
        # The state is read before the log, so that the last read comes after the end.
        while follow or lines is None:
            yield from marked(reader.read_new())
            while attempt < record.attempt:
                attempt += 1
                if attempt > 1:
                    yield f"job {record.id}: attempt {attempt}"
                reader.close()
                reader = _open(home, record, attempt)
                yield from marked(reader.read_new())
            if record.outcome or not follow:
                break
            time.sleep(_POLL)
            record, _ = _look_up(home, record.id)
            if not record.outcome and not Attempt.of(home, record).is_locked():
                from tsq.client.daemon import revive

                revive(home)
    finally:
        reader.close()
    has_run = record.attempt and record.outcome and record.outcome.pid
    if has_run and not os.path.exists(Attempt.of(home, record).log):
        yield f"the log of job {record.id} has been deleted"
