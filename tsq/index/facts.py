"""The single values that the index keeps beside the jobs, each with its type and its default.

These are the ones that several modules or a client read. A fact that one part of the daemon keeps
to itself is declared there. The keys and the field names are part of the index's format.
"""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from tsq.core.gpu.cards import Card
from tsq.core.schedule.needs import Group
from tsq.core.schedule.peaks import Peaks
from tsq.core.units import HOUR

Value = TypeVar("Value")


class Fact(Generic[Value]):
    def __init__(self, key: str, kind: type[Value], default: Value) -> None:
        self.key = key
        self.kind = kind
        self.default = default


class Machine(NamedTuple):
    """What a client's forecast must know, and cannot see for itself."""

    # The memory that each usable card offers, by UUID. None until the cards have been offered.
    cards: dict[str, int] | None = None
    max_cards: int | None = None
    reserve_after: float = HOUR
    ram: float = math.inf
    guaranteed: int | None = None
    max_timeout: float | None = None
    short_cards: Sequence[str] = ()
    short_timeout: float = 0


# It only rises, so an id is never used twice.
NEXT_ID = Fact("next_id", int, 1)
# The position of the job that `urgent` last put first. Ordinary positions are ids.
FRONT = Fact("front", int, 0)

SLOTS = Fact("slots", int, 1)
PAUSED = Fact("paused", bool, False)
# The groups that were set up. Any other is as `Group()`.
GROUPS = Fact("groups", dict[str, Group], {})

CARDS = Fact("cards", list[Card], [])
MACHINE = Fact("machine", Machine, Machine())
# The GPU memory that each family of `--vram auto` jobs has been seen to use.
PEAKS = Fact("peaks", dict[str, Peaks], {})

# Why each line waits, by the key of its need.
REASONS = Fact("reasons", dict[str, str], {})
# The keys of the lines that wait only for a last look at the cards.
STARTING = Fact("starting", list[str], [])

# The job of each `tsq run`, by the name of the lock that it holds while it waits.
WAITERS = Fact("waiters", dict[str, int], {})
