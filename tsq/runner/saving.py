"""Tells whether a job that was asked to stop is writing a save.

A job that ignores the signal goes on writing too, but only its logs. So the files that were open
when the stop began do not count, unless they grow far faster than a log does.
"""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import psutil

from tsq.core.units import KIB, MIB
from tsq.linux import accounting

_LEAST_TO_NEW_FILES = 32 * KIB
_LEAST_TO_OLD_FILES = MIB
# A tracker's database rewrites many pages for each row, and opens a new journal each time.
_LEAST_BESIDE_A_DATABASE = 4 * MIB
_DATABASES = (".db", ".sqlite", ".sqlite3", "-journal", "-wal", "-shm")
# This counts all that is written, so also to an upload, or to a filesystem that has no pages.
_LEAST_TO_ANYTHING = 32 * MIB
_LOOK_EVERY = 0.25


class _File(NamedTuple):
    identity: tuple[int, int]
    size: int
    is_a_database: bool


def _files_being_written(pid: int) -> Iterator[_File]:
    for _, path, status, _ in accounting.files_being_written(pid):
        is_a_database = path.removesuffix(" (deleted)").endswith(_DATABASES)
        yield _File((status.st_dev, status.st_ino), status.st_size, is_a_database)


class SaveWatch:
    """Make it before the job gets its signal."""

    def __init__(self, processes: Iterable[psutil.Process]) -> None:
        self.wrote_at: float | None = None  # When it was last seen to save, on the monotonic clock.
        self._looked_at = 0.0
        self._counters: dict[psutil.Process, tuple[int, int]] = {}
        self._old_sizes: dict[tuple[int, int], int] = {}
        self._has_a_database = False
        for process in processes:
            self._old_sizes.update(each[:2] for each in _files_being_written(process.pid))
            self._count(process)
        # What it has written since it was last seen to save.
        self._to_disk = self._to_old_files = self._to_anything = 0

    def _count(self, process: psutil.Process) -> tuple[int, int]:
        """Return the bytes that a process has written since the last call: to disk, and in all."""
        io = accounting.io_of(process.pid)
        if io is None:
            return 0, 0
        to_disk, in_all = self._counters.get(process, (0, 0))
        self._counters[process] = io.written_to_disk, io.written
        return io.written_to_disk - to_disk, io.written - in_all

    def look(self, processes: Iterable[psutil.Process]) -> None:
        now = time.monotonic()
        if now < self._looked_at + _LOOK_EVERY:
            return
        self._looked_at = now
        has_a_new_file = False
        for process in processes:
            to_disk, in_all = self._count(process)
            self._to_disk += to_disk
            self._to_anything += in_all
            for file in _files_being_written(process.pid):
                if file.is_a_database:
                    self._has_a_database = True
                elif file.identity in self._old_sizes:
                    self._to_old_files += max(0, file.size - self._old_sizes[file.identity])
                    self._old_sizes[file.identity] = file.size
                else:
                    has_a_new_file = True
        if has_a_new_file or self._has_written_enough():
            self.wrote_at = now
            self._to_disk = self._to_old_files = self._to_anything = 0

    def _has_written_enough(self) -> bool:
        least = _LEAST_BESIDE_A_DATABASE if self._has_a_database else _LEAST_TO_NEW_FILES
        return (
            self._to_disk - self._to_old_files >= least
            or self._to_old_files >= _LEAST_TO_OLD_FILES
            or self._to_anything >= _LEAST_TO_ANYTHING
        )
