"""Works out who is on a card, and what that leaves for a new job.

A *tenant* is one of this queue's jobs on the card. A *stranger* is any process there that belongs
to no tenant.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from tsq.core.gpu.cards import LEASE_UNIT, Card, CardState, GpuProcess, Reading, lease_units
from tsq.core.units import GIB, format_size

# A desktop program that also computes, such as a browser, uses less memory than this.
_LARGEST_DESKTOP_PROGRAM = GIB


class BusyRules(Protocol):
    """The part of the settings that says when strangers make a card busy."""

    @property
    def busy_memory(self) -> int:
        """The bytes that they may use for computing."""

    @property
    def busy_unexplained(self) -> float:
        """The share of the card's memory that may be in use by no listed process."""

    @property
    def busy_graphics(self) -> float:
        """The share of the card's memory that a desktop may use."""

    @property
    def ignore(self) -> list[str] | None:
        """The programs that never count."""


class Tenant(NamedTuple):
    """One of this queue's jobs on a card."""

    job: int
    vram: int  # 0 when it has the whole card.
    ends_at: float  # Infinite without a time limit.
    runner_pid: int | None = None
    holder: int = 0  # The pid for which `Queue.lease` keeps the card, or 0 for any other job.
    started_at: float = -math.inf

    def owns(self, process: GpuProcess) -> bool:
        is_under_its_runner = process.runner is not None and process.runner == self.runner_pid
        is_its_holder = self.holder > 0 and process.pid == self.holder
        return is_under_its_runner or is_its_holder


class OtherLeases(NamedTuple):
    """The leases that other queues have on a card."""

    units: int = 0
    owners: Sequence[str] = ()
    uids: Sequence[int] = ()


class Offer(NamedTuple):
    """A card as the scheduler sees it."""

    card: Card
    state: CardState
    reason: str | None = None
    tenants: Sequence[Tenant] = ()
    foreign: str | None = None  # Why it would not be free even without its tenants.
    room: int | None = None  # The bytes for one more shared job, or None if it cannot be shared.
    room_without_tenants: int = 0
    capacity: int = 0  # A job that wants more than this takes the card whole.
    utilization: int | None = None
    links: Mapping[str, int] = {}
    sole_user: int | None = None  # The pid of the one stranger without which it would be free.

    @property
    def usable(self) -> bool:
        """Whether jobs can run on the card, now or once others have left it."""
        return self.state in ("free", "leased", "busy")


class _Room(NamedTuple):
    """The bytes that a card has for a shared job."""

    now: int | None
    without_tenants: int


_CANNOT_BE_SHARED = _Room(now=None, without_tenants=0)


def make_offer(
    card: Card,
    reading: Reading,
    tenants: Sequence[Tenant],
    others: OtherLeases,
    settings: BusyRules,
) -> Offer:
    """Describe for the scheduler a card that is healthy and has a good reading."""
    strangers = [each for each in reading.processes if not _is_of_a_tenant(each, tenants)]
    foreign: str | None
    if others.units:
        foreign = f"leased by {', '.join(others.owners) or 'another queue'}"
    elif tenants:
        # In a container NVML's pids match no process here, and they may well be the tenants'.
        identified = [each for each in strangers if each.uid is not None]
        foreign = _why_busy(reading, identified, settings)
    else:
        foreign = _why_busy(reading, strangers, settings) or _unexplained_use(reading, settings)

    state: CardState = "free"
    sole_user = None
    if tenants or others.units:
        state = "leased"
    elif foreign:
        state = "busy"
        sole_user = _sole_user(reading, strangers, settings)

    room = _CANNOT_BE_SHARED
    if reading.memory_total and not reading.exclusive:
        room = _room(reading, tenants, strangers, others)
        if not (foreign or strangers or reading.under_windows):
            # All of it would be free, though an old driver counts what it keeps as used.
            room = _Room(room.now, without_tenants=reading.capacity)
    return Offer(
        card,
        state,
        reason=foreign,
        tenants=tenants,
        foreign=foreign,
        room=room.now,
        room_without_tenants=room.without_tenants,
        capacity=_capacity(reading),
        utilization=reading.utilization,
        links=reading.links,
        sole_user=sole_user,
    )


def outsiders(reading: Reading, offer: Offer, settings: BusyRules) -> list[GpuProcess]:
    """Return the processes that compute on a card, and that no queue has started."""
    return [
        process
        for process in reading.processes
        if process.runner is None
        and not (_is_of_a_tenant(process, offer.tenants) or _is_desktop(process, reading))
        and process.program not in (settings.ignore or ())
        # In a container, the processes of the card's jobs cannot be told from others.
        and (process.uid is not None or offer.state != "leased")
    ]


def _is_of_a_tenant(process: GpuProcess, tenants: Sequence[Tenant]) -> bool:
    return any(tenant.owns(process) for tenant in tenants)


def _memory_of(processes: Sequence[GpuProcess]) -> int:
    return sum(process.memory or 0 for process in processes)


def _unlisted_memory(reading: Reading) -> int:
    """Return the memory that is in use, but by no process that NVML lists."""
    return max(0, (reading.memory_used or 0) - _memory_of(reading.processes))


def _is_desktop(process: GpuProcess, reading: Reading) -> bool:
    """Tell whether a process is part of someone's desktop, and not real work on the card."""
    if not process.compute:
        return True
    is_a_trainer = process.runner is not None or process.is_python
    if not process.graphics or is_a_trainer or reading.exclusive:
        return False
    if process.memory is None:
        return reading.under_windows
    return process.memory < _LARGEST_DESKTOP_PROGRAM


def _why_busy(reading: Reading, strangers: Sequence[GpuProcess], settings: BusyRules) -> str | None:
    """Say which strangers keep a job from having the card to itself, or return None if none do."""
    counted = [each for each in strangers if each.program not in (settings.ignore or ())]
    computing = [each for each in counted if not _is_desktop(each, reading)]
    if computing and (
        reading.exclusive
        or _memory_of(computing) > settings.busy_memory
        or any(each.memory is None for each in computing)
    ):
        return _used_by(computing)
    desktop = [each for each in counted if _is_desktop(each, reading)]
    if reading.memory_total and _memory_of(desktop) > settings.busy_graphics * reading.memory_total:
        return _used_by(desktop)
    return None


def _used_by(processes: Sequence[GpuProcess]) -> str:
    """Name the largest of these processes, as in "used by pid 7 (ann, python) and 2 more"."""
    largest = max(processes, key=lambda process: process.memory or 0)
    words = f"used by pid {largest.pid}"
    if details := [detail for detail in (largest.user, largest.program) if detail]:
        words += f" ({', '.join(details)})"
    if len(processes) > 1:
        words += f" and {len(processes) - 1} more"
    return words


def _unexplained_use(reading: Reading, settings: BusyRules) -> str | None:
    """Say how much memory no listed process accounts for, if that makes the card busy."""
    unlisted = _unlisted_memory(reading)
    allowed_share = settings.busy_unexplained
    if reading.under_windows:  # The desktop of Windows is never listed.
        allowed_share = max(allowed_share, settings.busy_graphics)
    if reading.memory_total and unlisted > allowed_share * reading.memory_total:
        size = format_size(unlisted)
        return f"has {size} in use by a process that NVML does not list ([gpu] busy_unexplained)"
    return None


def _sole_user(
    reading: Reading, strangers: Sequence[GpuProcess], settings: BusyRules
) -> int | None:
    """Return the pid of the one stranger without which a busy card would be free, if any."""
    if not strangers or _unexplained_use(reading, settings):
        return None
    largest = max(strangers, key=lambda each: (each.compute, each.memory or 0))
    the_rest = [each for each in strangers if each.pid != largest.pid]
    return None if _why_busy(reading, the_rest, settings) else largest.pid


def _capacity(reading: Reading) -> int:
    """Return the card's memory, less what the driver and a desktop are never going to give back."""
    if reading.under_windows:
        kept = min(_unlisted_memory(reading), reading.capacity // 2)
    else:
        desktop = [each for each in reading.processes if _is_desktop(each, reading)]
        kept = min(_memory_of(desktop), reading.capacity // 10)
    return reading.capacity - kept


def _room(
    reading: Reading,
    tenants: Sequence[Tenant],
    strangers: Sequence[GpuProcess],
    others: OtherLeases,
) -> _Room:
    """Work out the room for a shared job, which must be both free and not leased.

    Memory that was promised to a job, but that the job has not taken yet, counts as taken.
    """
    total = reading.memory_total or 0
    of_other_queues = [each for each in strangers if each.runner and each.uid in others.uids]
    promised_to_others = max(0, others.units * LEASE_UNIT - _memory_of(of_other_queues))
    free = (reading.memory_free or 0) - promised_to_others
    not_leased_to_others = (lease_units(total) - others.units) * LEASE_UNIT

    used_by_tenants = promised_to_tenants = leased_to_tenants = 0
    for tenant in tenants:
        used = _memory_of([each for each in reading.processes if tenant.owns(each)])
        used_by_tenants += used
        promised_to_tenants += max(0, tenant.vram - used)
        leased_to_tenants += lease_units(tenant.vram or total) * LEASE_UNIT

    now = min(free - promised_to_tenants, not_leased_to_others - leased_to_tenants)
    without_tenants = min(free + used_by_tenants, not_leased_to_others)
    return _Room(max(0, now), max(0, without_tenants))
