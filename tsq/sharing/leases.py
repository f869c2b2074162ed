"""GPU leases: byte-range locks on one file for each card, shared by every queue and user.

A shared job locks one byte for each 256 MiB, and a whole-card job locks them all. Past those
bytes, each lease also locks one whose offset spells its uid and job id, which is how others learn
its owner. Nothing is ever written to these files, and there is nothing to clean up.
"""

import contextlib
import fcntl
import functools
import os
import pwd
import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tsq.core.fairness.notice import Lease
from tsq.core.gpu.canary import LEASE_ID
from tsq.core.gpu.cards import lease_units
from tsq.core.text import inert
from tsq.linux import locks

WHOLE = 1 << 20
_JOB_BITS = 30
_MOST_LOCKS = 4096
_MOST_OWNERS = 128
# systemd-tmpfiles deletes an old file even while it is locked, unless it is sticky.
_FILE_MODE = 0o1666


class Holdings(NamedTuple):
    units: int
    owners: list[tuple[int, int]]  # uid and job id.


def _make_public(path: str, directory: int | None = None) -> None:
    """Create the directory, or a file in it, with its final mode: others may use it at once."""
    umask = os.umask(0)
    try:
        if directory is None:
            os.mkdir(path, 0o1777)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, _FILE_MODE, dir_fd=directory))
    except FileExistsError:
        pass
    finally:
        os.umask(umask)


def open_directory(path: str) -> int:
    _make_public(path)
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


@contextlib.contextmanager
def directory(path: str) -> Iterator[int]:
    descriptor = open_directory(path)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def guard_directory(path: str) -> int | None:
    """A descriptor that keeps systemd-tmpfiles out, whoever made the files. None if it is busy."""
    descriptor = open_directory(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _open(path: str, uuid: str) -> int:
    """Anyone may have put anything here, so follow no link and accept only a plain file."""
    name = uuid.replace("/", "_")
    with directory(path) as parent:
        _make_public(name, parent)
        flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(name, flags, dir_fd=parent)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
        os.close(descriptor)
        raise OSError(0, "not a plain file")
    return descriptor


def _lock_units(descriptor: int, units: int, capacity: int) -> bool:
    for offset in range(capacity):
        units -= locks.lock_range(descriptor, offset, 1)
        if not units:
            return True
    return False


def take(path: str, uuid: str, job: int, units: int, capacity: int) -> int | None:
    """A descriptor that holds `units` of the card, or all of it for 0. None if they are taken."""
    descriptor = _open(path, uuid)
    # Even offsets, since the kernel would not tell two neighbours apart from one lock.
    signature = (os.getuid() << _JOB_BITS | job % (1 << _JOB_BITS)) * 2
    # First, so that nobody finds units without an owner.
    locks.lock_range(descriptor, WHOLE + 2 + signature, 1, shared=True)
    if not (
        _lock_units(descriptor, units, capacity)
        if units
        else locks.lock_range(descriptor, 0, WHOLE)
    ):
        os.close(descriptor)
        return None
    try:
        os.utime(descriptor)  # Cleaners of /var/tmp go by age.
        os.fchmod(descriptor, _FILE_MODE)
    except PermissionError:
        pass
    return descriptor


def shrink(descriptor: int, units: int) -> None:
    """Of a whole card's lease, keep so many."""
    locks.unlock_range(descriptor, units, WHOLE - units)


def holdings(path: str, uuid: str) -> Holdings:
    descriptor = _open(path, uuid)
    try:
        units = locks.locked_ranges(descriptor, 0, WHOLE, _MOST_LOCKS)
        signatures = locks.locked_ranges(descriptor, WHOLE + 2, (1 << 63) - 1, _MOST_LOCKS)
    finally:
        os.close(descriptor)
    owners = [
        divmod((each.start - WHOLE - 2) // 2, 1 << _JOB_BITS)
        for each in signatures
        if len(each) == 1
    ]
    return Holdings(sum(map(len, units)), sorted(owners))


def on_cards(path: str, memory: Mapping[str, int | None]) -> dict[str, Lease]:
    """`memory` has each card's. One whose file is unusable is left out."""
    found = {}
    for uuid, total in memory.items():
        with contextlib.suppress(OSError):
            units, owners = holdings(path, uuid)
            if units and (owners := [each for each in owners if each[1] != LEASE_ID]):
                found[uuid] = Lease(
                    min(1, units / (lease_units(total or 0) or 1)), owners[:_MOST_OWNERS]
                )
    return found


@functools.lru_cache(maxsize=1024)
def user_name(uid: int) -> str:
    try:
        return inert(pwd.getpwuid(uid).pw_name)
    except (KeyError, OverflowError):
        return f"uid {uid}"
