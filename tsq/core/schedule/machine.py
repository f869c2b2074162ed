"""Models the machine with only chosen jobs on it, to tell what would fit, and when."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import LEASE_UNIT, Card, lease_units
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.scheduler import Waiting, schedule


class Resident(NamedTuple):
    """A job that runs on the machine, or is supposed to for the sake of a question."""

    job: int
    need: Need
    cards: Sequence[str] | None = None  # None until it is placed.
    started_at: float = 0
    batch: int | None = None


def idle_offer(card: Card, capacity: int | None = None) -> Offer:
    """Return what a card would offer if it were well and nothing ran on it.

    `capacity` is what the driver leaves of its memory, where that is known.
    """
    capacity = capacity or card.memory_total or 0
    room = lease_units(capacity) * LEASE_UNIT if capacity else None
    return Offer(card, "free", room=room, room_without_tenants=capacity, capacity=capacity)


def with_tenants(idle: Offer, residents: Iterable[Resident]) -> Offer:
    """Return what is left of an idle card once the jobs that were placed on it move in."""
    offer = idle
    for resident in residents:
        if resident.cards and idle.card.uuid in resident.cards:
            offer = placement.move_in(resident.need, offer, resident.job, resident.started_at)
    return offer


def fit_together(residents: Sequence[Resident], idle: Sequence[Offer], policy: Policy) -> bool:
    """Return whether all these jobs could run at once on an otherwise idle machine.

    The scheduler places those that have no cards yet, one after the other.
    """
    groups = {name: group._replace(paused=False) for name, group in policy.groups.items()}
    policy = policy._replace(reserve_after=math.inf, groups=groups)
    placed = [resident for resident in residents if resident.cards is not None]
    unplaced = [resident for resident in residents if resident.cards is None]
    for resident in unplaced:
        lines = {resident.need: [Waiting(rank=(0, 0), job=resident.job, since=0)]}
        running = [Occupant(other.need._replace(batch=None), started_at=0) for other in placed]
        offers = [with_tenants(offer, placed) for offer in idle]
        plan = schedule(lines, running, offers, policy, now=0)
        if not plan.starts:
            return False
        cards = [offer.card.uuid for offer in plan.starts[0].offers]
        placed.append(resident._replace(cards=cards))
    return True
