"""File locks, which the kernel frees however their holder ends."""

import fcntl
import os
import struct
from typing import NamedTuple

from tsq.linux import abi

# C's `struct flock`: the kind of lock, whence, start, length and pid.
_FLOCK = struct.Struct("hhqqi4x")


class LockedRange(NamedTuple):
    """The bytes of a file that one lock covers, and its holder as the kernel names it."""

    start: int
    length: int  # 0 reaches to the end of any file.
    pid: int


def take(path: str) -> int | None:
    """Lock a whole file and return the descriptor that holds the lock, or None if it is busy.

    The lock lasts while any process has the descriptor, inherited or passed on.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_held(path: str) -> bool:
    """Return whether some process holds the lock that `take` puts on this file."""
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
    """Lock a range of bytes without waiting, and return whether that succeeded.

    It is an open-file-description lock, so it follows the descriptor through fork, exec and
    sockets.
    """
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
    """Return one lock that someone else holds in this range, if any, without taking a lock."""
    query = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
    answer = fcntl.fcntl(descriptor, abi.F_OFD_GETLK, query)
    kind, _whence, locked_start, locked_length, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else LockedRange(locked_start, locked_length, pid)


def locked_ranges(descriptor: int, start: int, end: int, most: int) -> list[range]:
    """Return up to `most` of the ranges between `start` and `end` that others have locked.

    The kernel names one lock at a time, in no order, so the search goes on at both sides of each.
    """
    found: list[range] = []
    unsearched = [range(start, end)]
    while unsearched and len(found) < most:
        gap = unsearched.pop()
        if not gap:
            continue
        lock = find_lock(descriptor, gap.start, len(gap))
        if lock is None:
            continue
        stop = min(gap.stop, lock.start + lock.length) if lock.length else gap.stop
        locked = range(max(gap.start, lock.start), stop)
        found.append(locked)
        unsearched += [range(gap.start, locked.start), range(locked.stop, gap.stop)]
    return found
