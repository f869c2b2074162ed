"""The records of cards: what the probe sees of each one, and what tsq remembers about it.

A MIG instance has such records too, and is scheduled as a card. It has its own card's index.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from tsq.core.units import GIB, MIB

# A card's memory is leased in pieces of this size.
LEASE_UNIT = 256 * MIB
# This is the `problem` of a reading when the probe was told to leave that card alone.
SKIPPED = "it was not read"

_UUID_CHARACTERS_SHOWN = 12

# What one reading shows to be wrong. A "reset" lasts until the card reads well again, and
# "damaged" until a person enables the card.
Symptom = Literal["lost", "reset", "damaged"]
# Why a card is set aside. No job starts on it, and if it is lost, its jobs are stopped too.
Fault = Literal["lost", "quarantined"]
CardState = Literal["free", "leased", "busy", "disabled", "partitioned", "unknown", Fault]


# A utilization in percent. Monitoring tools and a desktop keep an idle card just above zero.
IDLE_BELOW = 2


class GpuProcess(NamedTuple):
    """A process that NVML lists on a card."""

    pid: int
    memory: int | None
    compute: bool = True
    uid: int | None = None  # None when the pid belongs to another namespace.
    user: str | None = None
    program: str | None = None
    runner: int | None = None  # The pid of the runner above it, in any queue.
    is_python: bool = False
    graphics: bool = False  # Desktops, and trainers that render, have both this and `compute`.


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
    exclusive: bool = False  # Its compute mode allows only one process.
    mig: bool | None = False  # It is partitioned. Its instances have readings of their own.
    prohibited: bool = False  # Its compute mode allows none.
    denied: bool = False  # The driver counts it, but this user or container may not open it.
    fault: Symptom | None = None
    problem: str | None = None  # The fault in words, or without a fault why there is no reading.
    mend: str | None = None  # Advice, where the usual advice for its fault would not work.
    remarks: Sequence[str] = ()  # Xids and warnings that are no fault.
    under_windows: bool = False  # In WSL2, where Windows' own use belongs to no listed process.
    energy: int | None = None  # In millijoules, since the driver was loaded.
    links: Mapping[str, int] = {}  # How well it is connected to each other card; higher is better.
    has_failed_remap: bool = False  # Once in its life, it could not replace a bad row of memory.
    parent: str | None = None  # For a MIG instance, the UUID of its card.
    instance: int | None = None  # And its number on that card.

    @property
    def capacity(self) -> int:
        """The card's memory, less what the driver keeps for itself."""
        return (self.memory_used or 0) + (self.memory_free or 0)


class Scan(NamedTuple):
    """The readings of all cards at one moment, or the error that kept them from being read."""

    cards: Sequence[Reading] = ()
    error: str | None = None
    no_driver: bool = False


class Card(NamedTuple):
    """What the index keeps about a card."""

    uuid: str
    index: int | None  # type: ignore[assignment]  # None once the driver no longer lists it.
    bus: str | None = None
    name: str | None = None
    memory_total: int | None = None
    disabled: bool = False
    fault: Fault | None = None
    reason: str | None = None
    since: float | None = None  # When its last fault began.
    confirmed: bool = False  # Two scans in a row have found it lost.
    healthy_since: float | None = None  # When it began to read well, while it is still set aside.
    strikes: int = 0  # How many faults it has had, each within a day of the one before.
    needs_enable: bool = False  # It stays set aside until a person enables it.
    mend: str | None = None
    remap_is_forgiven: bool = False  # A person has enabled it despite a failed row remap.
    is_partitioned: bool = False
    disabled_instances: Sequence[str] = ()  # Their UUIDs recur when they are made again.
    parent: str | None = None  # For a MIG instance, the UUID of its card.
    instance: int | None = None  # And its number on that card.

    @property
    def label(self) -> str:
        """Its name in messages, such as "GPU 0", or "GPU 0:1" for a MIG instance."""
        if self.index is None:
            return f"GPU {self.uuid[:_UUID_CHARACTERS_SHOWN]}"
        return f"GPU {number_of(self.index, self.instance)}"

    @property
    def loss(self) -> str:
        """The message for a job that was on this card when it was lost."""
        return f"{self.label} was lost: {self.reason}"

    def is_big_enough(self, vram: int) -> bool:
        """Tell whether a job with this `--vram` could ever run here. An unknown size will do."""
        return not self.memory_total or vram <= labelled_size(self.memory_total)

    def answers_to(self, word: str) -> bool:
        """Tell whether a word is this card's number, or the start of its UUID.

        What names a partitioned card names each of its instances too.
        """
        if word.isdigit():
            return int(word) == self.index
        if self.index is not None and word == number_of(self.index, self.instance):
            return True
        return self.uuid.startswith(word) or (self.parent or "").startswith(word)

    def takes_jobs_of(self, gpus: int) -> bool:
        """CUDA gives a process only one MIG instance, and NCCL cannot join them."""
        return not self.is_partitioned and (self.parent is None or gpus <= 1)

    def among(self, words: Sequence[str] | None) -> bool:
        """Tell whether one of these words names this card. None stands for all cards."""
        return words is None or any(map(self.answers_to, words))

    def suits(self, words: Sequence[str] | None, kind: str) -> bool:
        """Tell whether a job may use this card, given its `--gpu-ids` and its `--gpu-type`."""
        is_of_that_type = not kind or kind.casefold() in (self.name or "").casefold()
        return is_of_that_type and self.among(words)


def number_of(index: int, instance: int | None) -> str:
    """Write a card as "0", and a MIG instance as "0:1", as NVIDIA's container toolkit does."""
    return str(index) if instance is None else f"{index}:{instance}"


def is_known_to_cuda(uuid: str) -> bool:
    """A Jetson's UUID has neither prefix, and its CUDA knows the card only by its index."""
    return uuid.startswith(("GPU-", "MIG-"))


def lost_card(cards: Sequence[Card], uuids: Collection[str], *, confirmed: bool) -> Card | None:
    """Return the first card with one of these UUIDs that is lost.

    With `confirmed`, two scans in a row must have found it so. Otherwise one is enough, unless the
    card has read well since.
    """
    for card in cards:
        if card.uuid in uuids and card.fault == "lost":
            if card.confirmed:
                return card
            if not confirmed and not card.healthy_since:
                return card
    return None


def labelled_size(total: int) -> int:
    """Return the size that a card with this much memory is sold as, and that people ask for.

    ECC takes a sixteenth of GDDR memory, so a card of 48G may show only 45G. If adding that back
    gives a multiple of 4G, that is the label. Any other size is rounded up to a whole gigabyte.
    """
    without_ecc = total * 16 / 15
    label = round(without_ecc / (4 * GIB)) * 4 * GIB
    if abs(without_ecc - label) <= label / 1000:
        return label
    return (total + GIB - 1) // GIB * GIB


def lease_units(size: int) -> int:
    """Return how many units of a lease it takes to cover so many bytes."""
    return (size + LEASE_UNIT - 1) // LEASE_UNIT


def indices_are_safe(scan: Scan, cards: Sequence[Card]) -> bool:
    """Tell whether CUDA, counting in PCI order, is sure to number the cards as NVML does."""
    buses = [reading.bus or "" for reading in scan.cards]
    return (
        all(buses)
        and buses == sorted(buses)
        and not any(reading.problem or reading.mig for reading in scan.cards)
        and not any(card.fault == "lost" for card in cards)
        and not any(_runs_mps(reading) for reading in scan.cards)
    )


def _runs_mps(reading: Reading) -> bool:
    return any((each.program or "").startswith("nvidia-cuda-mps") for each in reading.processes)
