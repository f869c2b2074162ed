"""What the probe sees, and what tsq remembers of each card."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from tsq.core.units import GIB, MIB

LEASE_UNIT = 256 * MIB
SKIPPED = "it was not read"

# A "reset" lasts until the card reads well again, and "damaged" until a person enables it.
Symptom = Literal["lost", "reset", "damaged"]
Fault = Literal["lost", "quarantined"]
CardState = Literal["free", "leased", "busy", "disabled", "unknown", Fault]


class GpuProcess(NamedTuple):
    pid: int
    memory: int | None
    compute: bool = True
    uid: int | None = None  # None when the pid belongs to another namespace.
    user: str | None = None
    program: str | None = None
    runner: int | None = None  # The pid of the runner above it, in any queue.
    is_python: bool = False
    graphics: bool = False  # Desktops and trainers that render are both this and compute.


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
    fault: Symptom | None = None
    problem: str | None = None  # The fault in words; alone, why there is no reading.
    mend: str | None = None  # Where the usual one for its fault would not work.
    remarks: Sequence[str] = ()  # Xids and warnings that are no fault.
    under_windows: bool = False  # WSL2, where Windows' own use belongs to no listed process.
    energy: int | None = None  # In mJ, since the driver was loaded.
    links: Mapping[str, int] = {}  # How well it is connected to each other card; higher is better.

    @property
    def capacity(self) -> int:
        """Its memory, less what the driver keeps."""
        return (self.memory_used or 0) + (self.memory_free or 0)


class Scan(NamedTuple):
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
    fault: Fault | None = None
    reason: str | None = None
    since: float | None = None
    confirmed: bool = False
    healthy_since: float | None = None
    strikes: int = 0
    needs_enable: bool = False
    mend: str | None = None

    @property
    def label(self) -> str:
        return f"GPU {self.uuid[:12] if self.index is None else self.index}"

    @property
    def loss(self) -> str:
        return f"{self.label} was lost: {self.reason}"

    def is_big_enough(self, vram: int) -> bool:
        return not self.memory_total or vram <= labelled_size(self.memory_total)

    def answers_to(self, word: str) -> bool:
        return int(word) == self.index if word.isdigit() else self.uuid.startswith(word)

    def among(self, words: Sequence[str] | None) -> bool:
        return words is None or any(map(self.answers_to, words))

    def suits(self, words: Sequence[str] | None, kind: str) -> bool:
        """A job's `--gpu-ids` and `--gpu-type`."""
        return self.among(words) and (not kind or kind.casefold() in (self.name or "").casefold())


def lost_card(cards: Sequence[Card], uuids: Collection[str], *, confirmed: bool) -> Card | None:
    """One of these that is lost: by two probes, or else by one that nothing has contradicted."""
    lost = (card for card in cards if card.uuid in uuids and card.fault == "lost")
    return next(
        (card for card in lost if card.confirmed or not (confirmed or card.healthy_since)), None
    )


def labelled_size(total: int) -> int:
    """The size that a card is sold as, and that people ask for. ECC takes 1/16 of GDDR memory."""
    without_ecc = total * 16 / 15
    label = round(without_ecc / (4 * GIB)) * 4 * GIB
    return label if abs(without_ecc - label) <= label / 1000 else -(-total // GIB) * GIB


def lease_units(size: int) -> int:
    return -(-size // LEASE_UNIT)


def indices_are_safe(scan: Scan, cards: Sequence[Card]) -> bool:
    """Whether CUDA, counting in PCI order, is sure to number the cards as NVML does."""
    buses = [reading.bus or "" for reading in scan.cards]
    programs = [each.program or "" for reading in scan.cards for each in reading.processes]
    return (
        all(buses)
        and buses == sorted(buses)
        and not any(reading.problem or reading.mig for reading in scan.cards)
        and not any(card.fault == "lost" for card in cards)
        and not any(program.startswith("nvidia-cuda-mps") for program in programs)
    )
