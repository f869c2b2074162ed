"""Takes and reads leases: byte-range locks on one file for each card, which all queues share.

Each of a file's first `WHOLE` bytes stands for a unit of 256 MiB. A shared job locks one byte for
each unit that it needs, and a job that takes the card whole locks them all. Past those bytes, each
lease also locks its signature: one byte whose offset spells its uid and job id. That is how others
learn its owner. Nothing is ever written to these files, and there is nothing to clean up.

Other versions of tsq lock the same files, so this layout must never change.
"""

import contextlib
import fcntl
import functools
import os
import pwd
import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tsq.core.fairness.neighbours import Lease
from tsq.core.gpu.canary import LEASE_ID
from tsq.core.gpu.cards import lease_units
from tsq.core.text import inert
from tsq.linux import locks

WHOLE = 1 << 20  # How many units a lease on a whole card locks, whatever the card's size.
WHOLE_CARD = 0  # What to ask of `take` in place of a number of units.

# The kernel would report locks on neighbouring bytes as one, so signatures lie two bytes apart.
_SIGNATURE_SPACING = 2
_FIRST_SIGNATURE = WHOLE + _SIGNATURE_SPACING
_END_OF_SIGNATURES = (1 << 63) - 1
_JOB_IDS = 1 << 30  # Each uid has so many signatures. Larger ids wrap around.

# Anyone may lock anything in these files, so only so much is read.
_MOST_LOCKS = 4096
_MOST_OWNERS = 128

_DIRECTORY_MODE = 0o1777
# systemd-tmpfiles deletes an old file even while it is locked, unless it is sticky.
_FILE_MODE = 0o1666


class Owner(NamedTuple):
    """The job that has a lease."""

    uid: int
    job: int


class Holdings(NamedTuple):
    """All the leases on one card, taken together."""

    units: int
    owners: list[Owner]


def _signature_of(owner: Owner) -> int:
    """Return the offset of the byte that names this owner."""
    number = owner.uid * _JOB_IDS + owner.job % _JOB_IDS
    return _FIRST_SIGNATURE + number * _SIGNATURE_SPACING


def _owner_at(signature: int) -> Owner:
    """Return the owner that the byte at this offset names."""
    number = (signature - _FIRST_SIGNATURE) // _SIGNATURE_SPACING
    uid, job = divmod(number, _JOB_IDS)
    return Owner(uid, job)


def _make_public(path: str, directory: int | None = None) -> None:
    """Create the lease directory, or a file in it if given its descriptor, unless it exists.

    It has its final mode from the start, since other users may open it at once.
    """
    umask = os.umask(0)
    try:
        if directory is None:
            os.mkdir(path, _DIRECTORY_MODE)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, _FILE_MODE, dir_fd=directory))
    except FileExistsError:
        pass
    finally:
        os.umask(umask)


def open_directory(path: str) -> int:
    """Return a descriptor of the lease directory, which is made if it is missing."""
    _make_public(path)
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


@contextlib.contextmanager
def directory(path: str) -> Iterator[int]:
    """Keep the lease directory open for the length of a `with` block."""
    descriptor = open_directory(path)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def guard_directory(path: str) -> int | None:
    """Lock the lease directory, so that systemd-tmpfiles deletes nobody's files in it.

    Return the descriptor that has the lock, or None if the lock is busy.
    """
    descriptor = open_directory(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def open_file(path: str, name: str) -> int:
    """Open a file to lock, such as that named by a card's UUID, and make it if it is missing.

    Anyone may have put anything here, so this follows no link and accepts only a plain file.
    """
    name = name.replace("/", "_")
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
    """Lock so many free units among the card's `capacity`. Return False if too few are free."""
    if units == WHOLE_CARD:
        return locks.lock_range(descriptor, start=0, length=WHOLE)
    locked = 0
    for offset in range(capacity):
        if locks.lock_range(descriptor, start=offset, length=1):
            locked += 1
            if locked == units:
                return True
    return False


def take(path: str, uuid: str, job: int, units: int, capacity: int) -> int | None:
    """Lease `units` of a card that has `capacity` of them, or all of it for `WHOLE_CARD`.

    Return a descriptor, or None if too few units are free. The lease lasts until every process
    that has the descriptor has closed it.
    """
    descriptor = open_file(path, uuid)
    # The signature comes first, so that nobody finds units without an owner.
    signature = _signature_of(Owner(os.getuid(), job))
    locks.lock_range(descriptor, start=signature, length=1, shared=True)
    if not _lock_units(descriptor, units, capacity):
        os.close(descriptor)
        return None
    try:
        os.utime(descriptor)  # Cleaners of /var/tmp go by age.
        os.fchmod(descriptor, _FILE_MODE)
    except PermissionError:
        pass  # The file is another user's.
    return descriptor


def shrink(descriptor: int, units: int) -> None:
    """Cut a lease on a whole card down to so many units."""
    locks.unlock_range(descriptor, start=units, length=WHOLE - units)


def holdings(path: str, uuid: str) -> Holdings:
    """Return how much of a card is leased, and by whom. This takes no lock."""
    descriptor = open_file(path, uuid)
    try:
        unit_ranges = locks.locked_ranges(descriptor, 0, WHOLE, _MOST_LOCKS)
        signatures = locks.locked_ranges(
            descriptor, _FIRST_SIGNATURE, _END_OF_SIGNATURES, _MOST_LOCKS
        )
    finally:
        os.close(descriptor)
    # A lock on more than one byte is no signature.
    owners = [_owner_at(locked.start) for locked in signatures if len(locked) == 1]
    return Holdings(units=sum(len(locked) for locked in unit_ranges), owners=sorted(owners))


def on_cards(path: str, memory: Mapping[str, int | None]) -> dict[str, Lease]:
    """Return what jobs have leased of each card. `memory` gives the cards' sizes, by UUID.

    A card is left out if no job is on it, or if its file is unusable. A canary is no job.
    """
    found = {}
    for uuid, total in memory.items():
        try:
            leased = holdings(path, uuid)
        except OSError:
            continue
        jobs = [owner for owner in leased.owners if owner.job != LEASE_ID]
        if leased.units and jobs:
            capacity = lease_units(total) if total else 1
            found[uuid] = Lease(share=min(1, leased.units / capacity), owners=jobs[:_MOST_OWNERS])
    return found


@functools.lru_cache(maxsize=1024)
def user_name(uid: int) -> str:
    """Return a user's login name, safe to print, or "uid 1234" if there is none."""
    try:
        return inert(pwd.getpwuid(uid).pw_name)
    except (KeyError, OverflowError):
        return f"uid {uid}"
