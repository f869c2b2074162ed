"""Finds who uses more of a card than their share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Holder
from tsq.core.gpu.cards import LEASE_UNIT, GpuProcess, Reading, lease_units


def is_over(used: int, share: int) -> bool:
    """Return whether this is more than the lease for such a share covers."""
    return used > lease_units(share) * LEASE_UNIT


class Use(NamedTuple):
    """What one of this queue's jobs uses of a shared card."""

    job: int
    used: int
    share: int
    may_go: bool  # Its share is tsq's own guess, and it can be put back.


def to_put_back(uses: Sequence[Use], reading: Reading, leased_to_others: int) -> list[Use]:
    """Return the jobs that must go so that all others on the card can have what they were promised.

    `uses` has the oldest job first, and the newest go first.
    """
    used_by_others = (reading.memory_used or 0) - sum(use.used for use in uses)
    needed = max(used_by_others, leased_to_others) + sum(max(use.used, use.share) for use in uses)
    going: list[Use] = []
    for use in reversed(uses):
        has_neighbours = leased_to_others > 0 or len(uses) - len(going) > 1
        is_crowded = has_neighbours and needed > reading.capacity
        if is_crowded and use.may_go and is_over(use.used, use.share):
            going.append(use)
            needed -= use.used
    return going


def of_other_users(
    reading: Reading, holders: Sequence[Holder], uid: int
) -> Mapping[int, tuple[int, int]]:
    """Return what each other user who is over their share of a card uses, and that share.

    Which of a user's jobs a process belongs to can be seen only by that user's daemon.
    """
    shares, used = Counter[int](), Counter[int | None]()
    for holder in holders:
        shares[holder.uid] += (
            round(holder.share * lease_units(reading.memory_total or 0)) * LEASE_UNIT
        )
    for process in reading.processes:
        used[process.uid] += process.memory or 0
    return {
        other: (used[other], share)
        for other, share in shares.items()
        if other != uid and used[other] > share + LEASE_UNIT
    }


def squatter(reading: Reading, promised: int, least: int) -> GpuProcess | None:
    """Return a process outside tsq without which a job would have had what it was promised.

    The reading is one from after the job's end. A process must use more than `least` to count.
    """
    outside = [
        process
        for process in reading.processes
        if process.compute and process.uid is not None and process.runner is None
    ]
    largest = max(outside, key=lambda process: process.memory or 0, default=None)
    is_short = (reading.memory_free or 0) < min(promised, reading.capacity) - least
    return largest if largest and is_short and (largest.memory or 0) > least else None
