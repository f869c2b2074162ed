"""Who is on a card, and what that leaves for a new job."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from tsq.core.gpu.cards import LEASE_UNIT, Card, CardState, GpuProcess, Reading, lease_units
from tsq.core.units import GIB, format_size

# Desktop programs that also compute hold less than this.
_LARGEST_DESKTOP_PROGRAM = GIB


class BusyRules(Protocol):
    """The part of the settings that says when a card is busy."""

    @property
    def busy_memory(self) -> int: ...
    @property
    def busy_unexplained(self) -> float: ...
    @property
    def busy_graphics(self) -> float: ...
    @property
    def ignore(self) -> list[str] | None: ...


class Tenant(NamedTuple):
    """One of this queue's jobs on a card."""

    job: int
    vram: int  # 0 when it has the whole card.
    ends_at: float  # Infinite without a time limit.
    runner_pid: int | None = None
    holder: int = 0
    started_at: float = -math.inf

    def owns(self, process: GpuProcess) -> bool:
        is_under_its_runner = process.runner is not None and process.runner == self.runner_pid
        return is_under_its_runner or 0 < self.holder == process.pid


class OtherLeases(NamedTuple):
    """What other queues hold on a card."""

    units: int = 0
    owners: Sequence[str] = ()
    uids: Sequence[int] = ()


class Offer(NamedTuple):
    """A card as the scheduler sees it."""

    card: Card
    state: CardState
    reason: str | None = None
    tenants: Sequence[Tenant] = ()
    foreign: str | None = None  # Why even without tenants it would not be free.
    room: int | None = None  # For one more shared job; None when it cannot be shared.
    room_without_tenants: int = 0
    capacity: int = 0  # A job that wants more takes the card whole.
    utilization: int | None = None
    links: Mapping[str, int] = {}
    sole_user: int | None = None  # The pid that is all that keeps it from being free.

    @property
    def usable(self) -> bool:
        return self.state in ("free", "leased", "busy")


def _held(processes: Sequence[GpuProcess]) -> int:
    return sum(process.memory or 0 for process in processes)


def describe(process: GpuProcess) -> str:
    who = ", ".join(part for part in (process.user, process.program) if part)
    return f"pid {process.pid} ({who})" if who else f"pid {process.pid}"


def _is_desktop(process: GpuProcess, reading: Reading) -> bool:
    if not process.compute:
        return True
    is_a_trainer = process.runner is not None or process.is_python
    if not process.graphics or is_a_trainer or reading.exclusive:
        return False
    if process.memory is None:
        return reading.under_windows
    return process.memory < _LARGEST_DESKTOP_PROGRAM


def _busy(reading: Reading, strangers: Sequence[GpuProcess], settings: BusyRules) -> str | None:
    """Why processes that are not this queue's keep a job from having the card to itself."""
    counted = [each for each in strangers if each.program not in (settings.ignore or ())]
    compute = [each for each in counted if not _is_desktop(each, reading)]
    graphics = [each for each in counted if _is_desktop(each, reading)]
    if compute and (
        reading.exclusive
        or _held(compute) > settings.busy_memory
        or any(each.memory is None for each in compute)
    ):
        culprits = compute
    elif reading.memory_total and _held(graphics) > settings.busy_graphics * reading.memory_total:
        culprits = graphics
    else:
        return None
    others = f" and {len(culprits) - 1} more" if len(culprits) > 1 else ""
    return f"used by {describe(max(culprits, key=lambda each: each.memory or 0))}{others}"


def _hidden(reading: Reading) -> int:
    return max(0, (reading.memory_used or 0) - _held(reading.processes))


def _unexplained(reading: Reading, settings: BusyRules) -> str | None:
    hidden = _hidden(reading)
    share = settings.busy_unexplained
    if reading.under_windows:
        share = max(share, settings.busy_graphics)
    if reading.memory_total and hidden > share * reading.memory_total:
        return f"has {format_size(hidden)} in use by a process that NVML does not list"
    return None


def _capacity(reading: Reading) -> int:
    """Less what the driver keeps, and what a desktop is never going to give back."""
    if reading.under_windows:
        return reading.capacity - min(_hidden(reading), reading.capacity // 2)
    desktop = _held([each for each in reading.processes if _is_desktop(each, reading)])
    return reading.capacity - min(desktop, reading.capacity // 10)


def _room(reading: Reading, tenants: Sequence[Tenant], others: OtherLeases) -> tuple[int, int]:
    """Now, and once the tenants have gone. Memory promised but not yet taken counts as taken."""
    total, free = reading.memory_total or 0, reading.memory_free or 0
    strangers = [p for p in reading.processes if not any(each.owns(p) for each in tenants)]
    leaseholders = [each for each in strangers if each.runner and each.uid in others.uids]
    free -= max(0, others.units * LEASE_UNIT - _held(leaseholders))
    uses = [_held([p for p in reading.processes if each.owns(p)]) for each in tenants]
    promised = sum(max(0, each.vram - used) for each, used in zip(tenants, uses, strict=True))
    unleased = (lease_units(total) - others.units) * LEASE_UNIT
    leased = sum(lease_units(each.vram or total) for each in tenants) * LEASE_UNIT
    return max(0, min(free - promised, unleased - leased)), max(0, min(free + sum(uses), unleased))


def make_offer(
    card: Card,
    reading: Reading,
    tenants: Sequence[Tenant],
    others: OtherLeases,
    settings: BusyRules,
) -> Offer:
    """For a healthy card with a good reading."""
    strangers = [p for p in reading.processes if not any(each.owns(p) for each in tenants)]
    if tenants:
        # In a container NVML's pids match nothing here, and may well be the tenants'.
        foreign = _busy(reading, [each for each in strangers if each.uid is not None], settings)
    else:
        foreign = _busy(reading, strangers, settings) or _unexplained(reading, settings)
    if others.units:
        foreign = f"leased by {', '.join(others.owners) or 'another queue'}"
    room, spare = None, 0
    if reading.memory_total and not reading.exclusive:
        room, spare = _room(reading, tenants, others)
        if not (foreign or strangers or reading.under_windows):
            spare = reading.capacity  # An old driver counts what it keeps as used.
    state: CardState = "leased" if tenants or others.units else "busy" if foreign else "free"
    sizes = room, spare, _capacity(reading)
    offer = Offer(
        card, state, foreign, tenants, foreign, *sizes, reading.utilization, reading.links
    )
    if state == "busy" and strangers and not _unexplained(reading, settings):
        largest = max(strangers, key=lambda each: (each.compute, each.memory or 0)).pid
        if not _busy(reading, [each for each in strangers if each.pid != largest], settings):
            return offer._replace(sole_user=largest)
    return offer
