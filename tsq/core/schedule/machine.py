"""The machine with nothing on it, for questions about what would fit, and when."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import LEASE_UNIT, Card, lease_units
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement
from tsq.core.schedule.needs import Need
from tsq.core.schedule.pool import Occupant, Policy
from tsq.core.schedule.scheduler import Waiting, schedule


class Resident(NamedTuple):
    job: int
    need: Need
    cards: Sequence[str] | None = None  # None until it is placed.
    started_at: float = 0
    batch: int | None = None


def idle_offer(card: Card, capacity: int | None = None) -> Offer:
    """`capacity` is what the driver leaves of its memory, where that is known."""
    capacity = capacity or card.memory_total or 0
    room = lease_units(capacity) * LEASE_UNIT if capacity else None
    return Offer(card, "free", room=room, room_without_tenants=capacity, capacity=capacity)


def with_tenants(idle: Offer, residents: Iterable[Resident]) -> Offer:
    offer = idle
    for each in residents:
        if idle.card.uuid in (each.cards or ()):
            offer = placement.move_in(each.need, offer, each.job, each.started_at)
    return offer


def fit_together(residents: Sequence[Resident], idle: Sequence[Offer], policy: Policy) -> bool:
    """Whether all could run at once, if the scheduler placed in turn those that have no place."""
    groups = {name: each._replace(paused=False) for name, each in policy.groups.items()}
    policy = policy._replace(reserve_after=math.inf, groups=groups)
    placed = [each for each in residents if each.cards is not None]
    for each in residents:
        if each.cards is not None:
            continue
        lines: Mapping[Need, list[Waiting]] = {each.need: [Waiting((0, 0), each.job, 0)]}
        running = [Occupant(other.need._replace(batch=None), 0) for other in placed]
        offers = [with_tenants(offer, placed) for offer in idle]
        plan = schedule(lines, running, offers, policy, 0)
        if not plan.starts:
            return False
        placed.append(each._replace(cards=[offer.card.uuid for offer in plan.starts[0].offers]))
    return True
