"""Reads the files that hold a job's figures, as they grow.

Points are copied as they come, since the next job may write over the file.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Key, Kind, Source
from tsq.core.metrics.reader import MetricReader
from tsq.core.trackers import trainer_state
from tsq.core.trackers.base import Damaged, OfAnotherKind, Reader
from tsq.core.trackers.tables import CsvReader, MlflowFileReader
from tsq.core.trackers.tensorboard import EventReader
from tsq.core.trackers.wandb import RunReader
from tsq.core.units import KIB, MIB
from tsq.runner.tracking.evidence import Found

_PIECE = 64 * KIB
_TELLING_END = 64  # If so many bytes before the position are as they were, the file has only grown.
_LARGEST_STATE = 64 * MIB
_MOST_TEXT_WITHOUT_A_FIGURE = 64 * MIB  # Beyond that it is data, and no log.
_ROWS_AT_ONCE = 2000
_SECONDS_FOR_A_LOCK = 0.05

# By the end of its path: what kind of file it is, and what reads it.
_READERS: list[tuple[str, Kind, Callable[[Collection, Source], Reader]]] = [
    (r"tfevents\.[^/]*", "tensorboard", EventReader),
    (r"\.wandb", "wandb", RunReader),
    (r"/[0-9a-f]{32}/metrics/.+", "mlflow", MlflowFileReader),
    (r"\.(?:csv|tsv|log)", "csv", CsvReader),  # The manual of Keras calls it `training.log`.
]


class Follower:
    def __init__(self, found: Found, source: Source, curves: Collection) -> None:
        self.found, self.source, self._curves = found, source, curves
        self._last_seen: tuple[int, int] | None = None
        self.modified_at = 0.0

    def has_changed(self) -> bool:
        """Return whether there may be more to read."""
        try:
            status = os.stat(self.found.path)
        except OSError:
            return False
        seen = status.st_mtime_ns, status.st_size
        if not stat.S_ISREG(status.st_mode) or seen == self._last_seen:
            return False
        self._last_seen, self.modified_at = seen, min(status.st_mtime, time.time())
        return status.st_mtime_ns != self.found.modified_before or status.st_size > self.found.start

    def look_again(self) -> None:
        self._last_seen = None

    def read(self) -> Iterator[None]:
        """Read what is new, and yield after each piece, so that the caller may stop in between."""
        raise NotImplementedError

    def finish(self, is_whole: bool) -> None:
        """Note that the job has ended. Unless `is_whole`, it may have been cut off."""


class GrowingFile(Follower):
    """Follows a file that is appended to. If it is written anew, it is read anew."""

    def __init__(
        self,
        found: Found,
        source: Source,
        curves: Collection,
        make_reader: Callable[[Collection, Source], Reader],
    ) -> None:
        super().__init__(found, source, curves)
        self._make_reader = make_reader
        self._reader: Reader | None = None
        self._position = 0
        self._end_so_far = b""

    def _has_only_grown(self, file: BinaryIO) -> bool:
        file.seek(self._position - len(self._end_so_far))
        return file.read(len(self._end_so_far)) == self._end_so_far

    def _begin(self, file: BinaryIO) -> Reader:
        if self._reader and not self.source.is_text:
            self._curves.forget(self.source)
        reader = self._make_reader(self._curves, self.source)
        # Only a table and a text can be read from their middle.
        has_old_content = self.source.kind in ("csv", "file", "mlflow")
        is_still_there = self.found.start <= os.fstat(file.fileno()).st_size
        self._position = self.found.start if has_old_content and is_still_there else 0
        if self._reader and self.source.is_text:
            self._position = 0
        self._end_so_far = b""
        if self._position and self.source.kind == "csv":
            file.seek(0)
            reader.read(file.readline(_PIECE), self.modified_at)
            file.seek(self._position - 1)
            self._position += len(file.readline(_PIECE)) - 1  # It may not be at a row's start now.
        return reader

    def read(self) -> Iterator[None]:
        with open(self.found.path, "rb") as file:
            if self._reader is None or not self._has_only_grown(file):
                self._reader = self._begin(file)
            file.seek(self._position)
            while piece := file.read(_PIECE):
                self._position += len(piece)
                self._end_so_far = (self._end_so_far + piece)[-_TELLING_END:]
                self._take(self._reader, piece)
                yield

    def _take(self, reader: Reader, piece: bytes) -> None:
        reader.read(piece, self.modified_at)

    def finish(self, is_whole: bool) -> None:
        if self._reader:
            self._reader.finish(is_whole)


class RedirectedOutput(GrowingFile):
    def __init__(
        self, found: Found, source: Source, curves: Collection, watch: Callable[[bytes], None]
    ) -> None:
        super().__init__(found, source, curves, MetricReader)
        self._watch = watch

    def _take(self, reader: Reader, piece: bytes) -> None:
        super()._take(reader, piece)
        self._watch(piece)
        is_long = self._position - self.found.start > _MOST_TEXT_WITHOUT_A_FIGURE
        if is_long and not self._curves.latest_time(self.source):
            raise OfAnotherKind


class TrainerState(Follower):
    """Each checkpoint has one of these files. They are one source, and the newest holds."""

    def read(self) -> Iterator[None]:
        with open(self.found.path, "rb") as file:
            content = file.read(_LARGEST_STATE + 1)
        if len(content) > _LARGEST_STATE:
            raise Damaged("it is over the limit of 64M")
        trainer_state.read(content, self.modified_at, self._curves, self.source)
        yield


class MlflowDatabase(Follower):
    """Reads the runs that have the job's tag. A reader blocks writers, so each query is short."""

    def __init__(
        self, found: Found, source: Source, curves: Collection, tag: str, since: float
    ) -> None:
        super().__init__(found, source, curves)
        self._tag, self._since = tag, since
        self._last_row = 0

    def _rows(self) -> list[tuple[int, str, float, int, int, bool]]:
        import sqlite3

        sql = """
            SELECT rowid, key, value, step, timestamp, is_nan FROM metrics
            WHERE run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'tsq.job' AND value = ?)
            AND rowid > ? ORDER BY rowid LIMIT ?
        """
        uri = (
            "file:" + "".join(f"%{byte:02x}" for byte in os.fsencode(self.found.path)) + "?mode=ro"
        )
        try:
            connection = sqlite3.connect(uri, uri=True, timeout=_SECONDS_FOR_A_LOCK)
            with contextlib.closing(connection):
                return connection.execute(
                    sql, (self._tag, self._last_row, _ROWS_AT_ONCE)
                ).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise BlockingIOError from None
            return []  # Its tables are yet to be made, or it is no database of MLflow's.

    def read(self) -> Iterator[None]:
        while rows := self._rows():
            for row, name, value, step, milliseconds, is_nan in rows:
                self._last_row = row
                if milliseconds / 1000 >= self._since:  # Or an earlier attempt has logged it.
                    number = float("nan") if is_nan else value
                    self._curves.add(
                        Key(self.source, name), step, milliseconds / 1000, number, "step"
                    )
            yield


def tracker_for(found: Found, shown_path: str, curves: Collection) -> Follower | None:
    """Return what reads a file of this name, if it may be a tracker's."""
    if found.path.endswith("/trainer_state.json"):
        run = re.sub(r"(?:/(?:tmp-)?checkpoint-\d+)?/[^/]*$", "", shown_path)
        return TrainerState(found, Source("trainer_state", run, found.rank), curves)
    for ending, kind, make_reader in _READERS:
        if re.search(f"{ending}$", found.path):
            return GrowingFile(found, Source(kind, shown_path, found.rank), curves, make_reader)
    return None
