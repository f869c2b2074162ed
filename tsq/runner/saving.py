"""Tells whether a job that was asked to stop is writing a save.

A job that ignores the signal goes on writing too, but only its logs. So the files that were open
when the stop began do not count, unless the job writes far more than any log takes.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterable, Iterator

import psutil

from tsq.core.units import KIB, MIB

_LEAST_TO_NEW_FILES = 32 * KIB
# This counts all that is written, so also to an upload, or to a filesystem that has no pages.
_LEAST_TO_ANYTHING = 32 * MIB
_LOOK_EVERY = 0.25
_NOT_ON_A_DISK = ("/dev/", "/proc/", "/sys/", "/memfd:")

_FileId = tuple[int, int]


def _files_being_written(pid: int) -> Iterator[tuple[_FileId, int]]:
    """Yield each regular file that the process has open for writing, with its size."""
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                # The link's own permissions say how the file was opened.
                is_for_writing = entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                target = os.readlink(entry.path)
                if is_for_writing and target[0] == "/" and not target.startswith(_NOT_ON_A_DISK):
                    status = entry.stat()
                    if stat.S_ISREG(status.st_mode):
                        yield (status.st_dev, status.st_ino), status.st_size


class SaveWatch:
    """Make it before the job gets its signal."""

    def __init__(self, processes: Iterable[psutil.Process]) -> None:
        self.wrote_at: float | None = None  # When it was last seen to save, on the monotonic clock.
        self._looked_at = 0.0
        self._counters: dict[psutil.Process, tuple[int, int]] = {}
        self._old_sizes: dict[_FileId, int] = {}
        for process in processes:
            self._old_sizes.update(_files_being_written(process.pid))
            self._count(process)
        # What it has written since it was last seen to save.
        self._to_new_files = self._to_anything = 0

    def _count(self, process: psutil.Process) -> tuple[int, int]:
        """Return the bytes that a process has written since the last call: to disk, and in all."""
        try:
            counters = process.io_counters()
        except (psutil.Error, OSError, AttributeError):  # Some kernels keep no such counters.
            return 0, 0
        to_disk, in_all = self._counters.get(process, (0, 0))
        self._counters[process] = counters.write_bytes, counters.write_chars
        return counters.write_bytes - to_disk, counters.write_chars - in_all

    def look(self, processes: Iterable[psutil.Process]) -> None:
        now = time.monotonic()
        if now < self._looked_at + _LOOK_EVERY:
            return
        self._looked_at = now
        has_a_new_file = False
        for process in processes:
            to_disk, in_all = self._count(process)
            self._to_new_files += to_disk
            self._to_anything += in_all
            for file, size in _files_being_written(process.pid):
                if file in self._old_sizes:
                    self._to_new_files -= max(0, size - self._old_sizes[file])
                    self._old_sizes[file] = size
                else:
                    has_a_new_file = True
        has_written = (
            self._to_new_files >= _LEAST_TO_NEW_FILES or self._to_anything >= _LEAST_TO_ANYTHING
        )
        if has_a_new_file or has_written:
            self.wrote_at = now
            self._to_new_files = self._to_anything = 0
