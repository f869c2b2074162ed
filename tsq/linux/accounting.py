"""Reads what the kernel has counted for processes: their I/O and their memory.

gVisor, the sandbox of several GPU clouds, counts less than Linux does, and psutil fails on it.
"""

import contextlib
import functools
import os
import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import psutil

from tsq.linux.machine import counter

_KIB = 1024
_NOT_ON_A_DISK = ("/dev/", "/proc/", "/sys/", "/memfd:")


class Io(NamedTuple):
    """The bytes that a process has moved, with those of the children that it has reaped."""

    read: int = 0  # From anything, such as a pipe or the page cache.
    written: int = 0
    writes: int = 0  # The number of system calls.
    read_from_disk: int = 0
    written_to_disk: int = 0


def io_of(pid: int) -> Io | None:
    """Return a process's I/O, or None if it has gone, is another's, or none is counted."""
    try:
        with open(f"/proc/{pid}/io") as file:
            counts = [int(line.split()[1]) for line in file]
    except OSError:
        return None
    if not counts:
        return None
    # By their order, since gVisor misspells the first name.
    read, written, _reads, writes, read_from_disk, written_to_disk, *_ = counts
    return Io(read, written, writes, read_from_disk, written_to_disk)


class OpenFile(NamedTuple):
    descriptor: int
    path: str  # It ends in " (deleted)" if the file has no name any more.
    status: os.stat_result
    appends: bool


def _flags_of(pid: int, descriptor: str) -> int:
    with open(f"/proc/{pid}/fdinfo/{descriptor}") as file:
        flags = file.read().partition("flags:")[2].split()
    return int(flags[0], 8) if flags else os.O_RDONLY


def files_being_written(pid: int) -> Iterator[OpenFile]:
    """Yield each regular file that the process has open for writing."""
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                path = os.readlink(link := f"/proc/{pid}/fd/{name}")
                if not path.startswith("/") or path.startswith(_NOT_ON_A_DISK):
                    continue
                flags = _flags_of(pid, name)
                if flags & os.O_ACCMODE != os.O_RDONLY and stat.S_ISREG(
                    (status := os.stat(link)).st_mode
                ):
                    yield OpenFile(int(name), path, status, bool(flags & os.O_APPEND))


class Memory(NamedTuple):
    """The bytes that some processes take up together. A page that they share counts once."""

    total: int
    without_files: int  # The kernel can drop the pages of files, so no limit counts them.


def memory_of(rss_by_pid: Mapping[int, int]) -> Memory:
    """Return what these processes take up, given what each has resident."""
    if not _counts_shared_pages():
        least = _least_anonymous(rss_by_pid)
        return Memory(least, least)
    sizes = [_proportional_size(pid, rss) for pid, rss in rss_by_pid.items()]
    return Memory(sum(each.total for each in sizes), sum(each.without_files for each in sizes))


@functools.cache
def _counts_shared_pages() -> bool:
    return os.path.exists("/proc/self/smaps_rollup")


def _proportional_size(pid: int, rss: int) -> Memory:
    """Return a process's PSS, which splits each page among its sharers, or else its RSS."""
    try:
        with open(f"/proc/{pid}/smaps_rollup") as file:
            sizes = {words[0]: words[1] for words in map(str.split, file)}
    except PermissionError:
        return Memory(rss, rss)
    except OSError:
        return Memory(0, 0)
    total = int(sizes.get("Pss:", 0)) * _KIB
    of_files = int(sizes.get("Pss_File:", 0)) * _KIB
    return Memory(total, total - of_files)


def _least_anonymous(rss_by_pid: Mapping[int, int]) -> int:
    """Return the least that these processes can be using, where forks each claim a shared page.

    Their sum would have a job killed for its DataLoader's workers. But they use no less than the
    largest of them does, and no less than what the rest of the machine cannot account for.
    """
    own = [0]
    for pid in rss_by_pid:
        with contextlib.suppress(psutil.Error, OSError):
            own.append(sum(each.anonymous for each in psutil.Process(pid).memory_maps()))
    unaccounted = (counter("/proc/meminfo", "AnonPages:") or 0) * _KIB
    for process in psutil.process_iter():
        if process.pid not in rss_by_pid:
            with contextlib.suppress(psutil.Error):
                unaccounted -= process.memory_info().rss
    return max(*own, min(unaccounted, sum(own)))
