"""File locks, which the kernel frees however their holder ends."""

import fcntl
import os
import struct
from typing import NamedTuple

from tsq.linux import abi

_FLOCK = struct.Struct("hhqqi4x")


class LockedRange(NamedTuple):
    start: int
    length: int  # 0 reaches to the end of any file.
    pid: int


def take(path: str) -> int | None:
    """A descriptor that holds the lock for whoever inherits it, or None if the lock is busy."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_held(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        # Shared, so that two observers do not mistake each other for the holder.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def lock_range(descriptor: int, start: int, length: int, *, shared: bool = False) -> bool:
    """An open-file-description lock: it follows the descriptor through fork, exec and sockets."""
    kind = fcntl.F_RDLCK if shared else fcntl.F_WRLCK
    try:
        fcntl.fcntl(descriptor, abi.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock_range(descriptor: int, start: int, length: int) -> None:
    request = _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, start, length, 0)
    fcntl.fcntl(descriptor, abi.F_OFD_SETLK, request)


def find_lock(descriptor: int, start: int = 0, length: int = 0) -> LockedRange | None:
    """One lock that someone else holds in this range. Takes none itself."""
    query = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
    kind, _, *found = _FLOCK.unpack(fcntl.fcntl(descriptor, abi.F_OFD_GETLK, query))
    return None if kind == fcntl.F_UNLCK else LockedRange(*found)


def locked_ranges(descriptor: int, start: int, end: int, most: int) -> list[range]:
    """The locked parts of `start` to `end`. The kernel names one at a time, in no order."""
    found: list[range] = []
    gaps = [range(start, end)]
    while gaps and len(found) < most:
        gap = gaps.pop()
        if gap and (lock := find_lock(descriptor, gap.start, len(gap))):
            stop = min(gap.stop, lock.start + lock.length) if lock.length else gap.stop
            found.append(range(max(gap.start, lock.start), stop))
            gaps += [range(gap.start, found[-1].start), range(stop, gap.stop)]
    return found
