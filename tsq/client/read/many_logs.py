"""Searches and follows the logs of several jobs, a line at a time.

A line that is redrawn with carriage returns, as a progress bar is, consists of several frames.
"""

import itertools
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypedDict

from tsq.attempt.directory import Attempt
from tsq.attempt.log import CHUNK, LogReader
from tsq.client.daemon import revive
from tsq.client.index import read_index
from tsq.client.read.find import find
from tsq.client.selection import Jobs, select
from tsq.client.status import current
from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.record import Record
from tsq.core.output.lines import without_escapes
from tsq.home.paths import Home
from tsq.index.schema import IS_WAITING

_POLL_SECONDS = 0.1


class LogLine(TypedDict):
    """One line of output, with the job that printed it."""

    id: int
    params: dict[str, str]
    line: str  # Without colours or its newline. Of one that was redrawn, one frame.


_Bookmark = Mapping[str, Sequence[int]]  # An attempt and a place in its log, by the job's id.
_Piece = list[LogLine] | _Bookmark


def _line_of(job: Record, line: str) -> LogLine:
    return {"id": job.id, "params": dict(job.shown_task.params), "line": line}


class Lines:
    """Turns chunks of a log, which may end anywhere, into texts of whole lines."""

    def __init__(self) -> None:
        self.unfinished = b""

    def take(self, chunks: Iterable[bytes], *, is_last: bool) -> Iterator[str]:
        """Yield texts of one or more lines. An unfinished line is kept back unless `is_last`."""
        for chunk in chunks:
            data = self.unfinished + chunk
            end = _end_of_whole_lines(data)
            self.unfinished = data[end:]
            if end:
                yield _text(data[:end]).removesuffix("\n")
        if is_last and self.unfinished:
            rest, self.unfinished = self.unfinished, b""
            yield _text(rest)


def _end_of_whole_lines(data: bytes) -> int:
    """Return where to cut. A very long unfinished line is cut too, after a frame if possible."""
    end = data.rfind(b"\n") + 1
    if len(data) - end <= CHUNK:
        return end
    last_return = data.rfind(b"\r", end)
    return len(data) if last_return == -1 else last_return + 1


def _text(data: bytes) -> str:
    text = data.decode("utf-8", "surrogateescape")
    return without_escapes(text) if b"\x1b" in data or b"\x08" in data else text


def _frames(line: str) -> list[str]:
    """Return the frames of a line that are not blank, the last first."""
    return [each for each in reversed(line.split("\r")) if each.strip()] or [""]


def last_frame(line: str) -> str:
    return _frames(line)[0]


def _matching(log: LogReader, pattern: re.Pattern[str]) -> Iterator[str]:
    """Yield the lines that match. Of a redrawn line, yield only the last frame that does."""
    for text in Lines().take(log.read_new(), is_last=True):
        if pattern.search(text.replace("\r", "\n")):  # Most pieces need no closer look.
            for line in text.split("\n"):
                yield from itertools.islice(filter(pattern.search, _frames(line)), 1)


def _compile(source: str, ignore_case: bool, fixed: bool) -> re.Pattern[str]:
    flags = re.MULTILINE | (re.IGNORECASE if ignore_case else 0)
    try:
        return re.compile(re.escape(source) if fixed else source, flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{source!r} is not a regular expression: {error}; or use -F") from None


def grep(
    home: Home,
    *,
    pattern: str,
    jobs: Jobs | None,
    ignore_case: bool = False,
    fixed: bool = False,
    max_count: int | None = None,
) -> Iterator[LogLine]:
    """Return the matching lines of these jobs' logs, or of all. Bad arguments raise at once."""
    compiled = _compile(values.checked("the pattern", values.text, pattern), ignore_case, fixed)
    most = values.checked("--max-count", values.integer(0), max_count)
    return _search(home, compiled, find(home, jobs=jobs), most)


def _search(
    home: Home, pattern: re.Pattern[str], ids: Sequence[int], most: int | None
) -> Iterator[LogLine]:
    with read_index(home) as index:
        jobs = [job for job in index.jobs(ids) if job.attempt]
    for job in jobs:
        with LogReader(Attempt.of(home, job).log) as log:
            for line in itertools.islice(_matching(log, pattern), most):
                yield _line_of(job, line)


class _Follower:
    """Reads one job's log as it grows, and goes on to the log of each later attempt."""

    def __init__(self, home: Home, job: Record) -> None:
        self._home, self._job, self._attempt, self._lines = home, job.id, job.attempt, Lines()
        self.log = self._open(job)

    def _open(self, job: Record) -> LogReader:
        return LogReader(Attempt(self._home, job.id, self._attempt).log, job.shown_task.max_log)

    @property
    def bookmark(self) -> _Bookmark:
        """Where the last whole line ended."""
        return {str(self._job): [self._attempt, self.log.place - len(self._lines.unfinished)]}

    def read(self, job: Record, chunks: Iterable[bytes], is_last: bool) -> Iterator[_Piece]:
        for text in self._lines.take(chunks, is_last=is_last):
            yield self.bookmark
            yield [_line_of(job, last_frame(line)) for line in text.split("\n")]

    def read_new(self, job: Record) -> Iterator[_Piece]:
        """Yield the lines that were printed since the last call, by any attempt."""
        while self._attempt < job.attempt:
            yield from self.read(job, self.log.read_new(), is_last=True)
            self.log.close()
            self._attempt += 1
            self.log, self._lines = self._open(job), Lines()
        yield from self.read(job, self.log.read_new(), is_last=bool(job.outcome))


def tail_each(home: Home, *, jobs: Jobs, lines: int, follow: bool) -> Iterator[LogLine]:
    """Return the last lines of each job's log. A bad selection raises at once."""
    pieces = _tails(home, select(home, jobs=jobs), lines, follow, {})
    return (line for piece in pieces if isinstance(piece, list) for line in piece)


def follow_each(
    home: Home, *, ids: Sequence[int], lines: int, bookmark: _Bookmark
) -> Iterator[_Piece]:
    """Yield lists of lines, each after what it adds to the bookmark that this can go on from."""
    return _tails(home, ids, lines, True, bookmark)


def _tails(
    home: Home, ids: Sequence[int], lines: int, follow: bool, bookmark: _Bookmark
) -> Iterator[_Piece]:
    """Yield the last lines of each log, and with `follow` all that comes until the last job ends.

    Following goes through retries, and takes in each job as it starts.
    """
    followers: dict[int, _Follower] = {}
    with read_index(home) as index:
        jobs = [current(home, index, job) for job in index.jobs(ids)]
    # The jobs to follow, each with the attempt and the place that it had at the start.
    pending = {job.id: bookmark[str(job.id)] for job in jobs if str(job.id) in bookmark}
    try:
        for job in (job for job in jobs if job.id not in pending):
            follower = followers[job.id] = _Follower(home, job)
            is_last = bool(job.outcome) or not follow
            # In one piece, as there is no place within them to go on from.
            last_lines = b"".join(follower.log.last_lines(lines)) if job.attempt else b""
            yield from follower.read(job, [last_lines], is_last)
            yield from (follower.bookmark, [])
            if not is_last:
                pending[job.id] = [job.attempt, 0]
            if is_last or not job.attempt:
                followers.pop(job.id).log.close()
        while pending:
            time.sleep(_POLL_SECONDS)
            revive(home)
            with read_index(home) as index:
                # Of a long sweep most jobs wait, and loading each at every poll would be slow.
                waiting = set(index.among(list(pending), IS_WAITING)) - followers.keys()
                to_read = sorted(pending.keys() - waiting)
                jobs = [current(home, index, job) for job in index.jobs(to_read)]
            not_removed = [*waiting, *(job.id for job in jobs)]
            pending = {job_id: pending[job_id] for job_id in not_removed}
            for job in jobs:
                if job.id not in followers:
                    attempt, place = pending[job.id]
                    followers[job.id] = _Follower(home, job._replace(attempt=attempt))
                    followers[job.id].log.go_to(place)
                yield from followers[job.id].read_new(job)
                if job.outcome:
                    del pending[job.id]
                    followers.pop(job.id).log.close()
    finally:
        for follower in followers.values():
            follower.log.close()
