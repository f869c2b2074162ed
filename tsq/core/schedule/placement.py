"""Chooses the cards for one job, or says why it cannot have any."""

import math
from collections.abc import Sequence, Set
from typing import NamedTuple

from tsq.core.gpu.cards import LEASE_UNIT, lease_units
from tsq.core.gpu.occupancy import Offer, Tenant
from tsq.core.schedule import topology, waits
from tsq.core.schedule.needs import Need

_FULLY_BUSY = 95  # Percent.


class Limit(NamedTuple):
    """A cap on how many cards a queue or a user may hold."""

    counted: Set[str]  # The cards that count towards it already.
    most: float


def shares(need: Need, offer: Offer) -> bool:
    """Return whether the job would take only a part of this card."""
    return offer.room is not None and 0 < need.vram <= offer.capacity


def _is_saturated(offer: Offer) -> bool:
    is_occupied = bool(offer.tenants or offer.foreign)
    return is_occupied and (offer.utilization or 0) >= _FULLY_BUSY


def obstacle(need: Need, offer: Offer) -> waits.Obstacle | None:
    """Return why this job cannot go on this card now, or None if it can."""
    if not offer.usable:
        return waits.Unusable(offer.state, offer.reason)
    if not offer.card.is_big_enough(need.vram):
        return waits.TooSmall()

    would_share = shares(need, offer)
    if would_share:
        room = (offer.room or 0) if offer.tenants else offer.room_without_tenants
        if room >= need.vram:
            # Nobody asked for a job with `--vram auto` to share, so it must not crowd others.
            if need.family and _is_saturated(offer):
                return waits.Saturated()
            return None

    if offer.tenants:
        return waits.Tenanted([tenant.job for tenant in offer.tenants])
    if would_share:
        return waits.Taken(offer.foreign, spare=offer.room_without_tenants)
    if offer.sole_user == need.holder:
        return None  # A process keeps its CUDA context after a lease, and may ask for another.
    if offer.foreign:
        return waits.Taken(offer.foreign)
    return None


def fits_once_tenants_leave(need: Need, offer: Offer) -> bool:
    """Return whether the job could go on this card if this queue had no job on it."""
    return obstacle(need, offer._replace(tenants=())) is None


def unleased(offer: Offer) -> Offer:
    """Return the card as it will be once other queues' jobs have left it."""
    return offer._replace(foreign=None, room_without_tenants=offer.capacity)


def _tightest_first(need: Need, offers: Sequence[Offer]) -> list[Offer]:
    """Order the cards for a job with `--vram`.

    Those that it can share come first, with the least room first. Those that it would have to take
    whole follow, with the largest first. But a MIG instance is made for jobs of just its size.
    """
    to_share = []
    to_take_whole = []
    for offer in offers:
        if shares(need, offer) or offer.card.parent:
            to_share.append(offer)
        else:
            to_take_whole.append(offer)
    to_share.sort(key=lambda offer: offer.capacity if offer.card.parent else offer.room or 0)
    to_take_whole.sort(key=lambda offer: -offer.capacity)
    return to_share + to_take_whole


def choose(
    need: Need,
    offers: Sequence[Offer],
    limits: Sequence[Limit] = (),
    keeps_order: bool = True,
) -> list[Offer]:
    """Return the best of these cards, which all fit the job. The limits may leave too few.

    Shared jobs go where they leave least room, which keeps whole cards for those that need them.
    With `keeps_order`, the cards' own order counts in place of the links between them.
    """
    if not keeps_order:
        offers = topology.best_first(offers, need.gpus)
    if need.vram and (keeps_order or need.gpus == 1):
        offers = _tightest_first(need, offers)
    finite_limits = [limit for limit in limits if limit.most < math.inf]
    chosen: dict[str, Offer] = {}
    for offer in offers:
        uuid = offer.card.uuid
        if all(len({*limit.counted, *chosen, uuid}) <= limit.most for limit in finite_limits):
            chosen[uuid] = offer
    return list(chosen.values())[: need.gpus]


def share_of(need: Need, offer: Offer) -> float:
    """Return the part of this card that the job would hold, where 1 is all of it."""
    total = lease_units(offer.card.memory_total or 0)
    if total and shares(need, offer):
        return lease_units(need.vram) / total
    return 1


def promise(need: Need, offer: Offer, user: str) -> Offer:
    """Return the card as it will be once another user's job is on it."""
    taken = lease_units(need.vram) * LEASE_UNIT if shares(need, offer) else offer.capacity
    return offer._replace(
        foreign=f"goes to {user}",
        sole_user=None,
        room=None if offer.room is None else max(0, offer.room - taken),
        room_without_tenants=max(0, offer.room_without_tenants - taken),
    )


def move_in(need: Need, offer: Offer, job: int, now: float) -> Offer:
    """Return the card as it will be once this queue's job is on it."""
    vram = need.vram if shares(need, offer) else 0
    if offer.room is None:
        room = None
    elif vram:
        room = max(0, offer.room - lease_units(vram) * LEASE_UNIT)
    else:
        room = 0  # The job takes the card whole.
    tenant = Tenant(job, vram, need.ends_at(now), started_at=now)
    return offer._replace(state="leased", tenants=(*offer.tenants, tenant), room=room)
