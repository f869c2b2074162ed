"""What the probe sees, and what tsq remembers of each card."""

from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.units import MIB

LEASE_UNIT = 256 * MIB
SKIPPED = "it was not read"


class GpuProcess(NamedTuple):
    pid: int
    memory: int | None
    compute: bool = True
    uid: int | None = None  # None when the pid belongs to another namespace.
    user: str | None = None
    program: str | None = None
    runner: int | None = None  # The pid of the runner above it, in any queue.


class Reading(NamedTuple):
    """One card at one moment. None stands for a value that the card does not give."""

    index: int  # type: ignore[assignment]
    uuid: str | None = None
    bus: str | None = None
    name: str | None = None
    memory_total: int | None = None
    memory_used: int | None = None
    memory_free: int | None = None
    utilization: int | None = None
    processes: Sequence[GpuProcess] = ()
    exclusive: bool = False
    mig: bool = False
    prohibited: bool = False
    denied: bool = False  # It is counted, but this user or container may not open it.
    fault: str | None = None  # "lost", "reset" (until it reads well again) or "damaged".
    problem: str | None = None  # The fault in words; alone, why there is no reading.
    remarks: Sequence[str] = ()  # Xids and warnings that are no fault.


class Snapshot(NamedTuple):
    cards: Sequence[Reading] = ()
    error: str | None = None
    no_driver: bool = False


class Card(NamedTuple):
    """What the index keeps about a card."""

    uuid: str
    index: int | None  # type: ignore[assignment]
    bus: str | None = None
    name: str | None = None
    memory_total: int | None = None
    disabled: bool = False
    fault: str | None = None  # "lost" or "quarantined".
    reason: str | None = None
    since: float | None = None
    confirmed: bool = False
    healthy_since: float | None = None
    strikes: int = 0
    needs_enable: bool = False

    @property
    def label(self) -> str:
        return f"GPU {self.uuid[:12] if self.index is None else self.index}"

    def answers_to(self, word: str) -> bool:
        return int(word) == self.index if word.isdigit() else self.uuid.startswith(word)

    def among(self, words: Sequence[str] | None) -> bool:
        return words is None or any(map(self.answers_to, words))


def lease_units(size: int) -> int:
    return -(-size // LEASE_UNIT)


def indices_are_safe(snapshot: Snapshot, cards: Sequence[Card]) -> bool:
    """Whether CUDA, counting in PCI order, is sure to number the cards as NVML does."""
    buses = [reading.bus or "" for reading in snapshot.cards]
    programs = [each.program or "" for reading in snapshot.cards for each in reading.processes]
    return (
        all(buses)
        and buses == sorted(buses)
        and not any(reading.problem or reading.mig for reading in snapshot.cards)
        and not any(card.fault == "lost" for card in cards)
        and not any(program.startswith("nvidia-cuda-mps") for program in programs)
    )
