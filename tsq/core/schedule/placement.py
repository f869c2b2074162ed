"""Chooses the cards for one job, or says why it cannot have any."""

import math
from collections.abc import Sequence, Set

from tsq.core.gpu.cards import LEASE_UNIT, lease_units
from tsq.core.gpu.occupancy import Offer, Tenant
from tsq.core.schedule import topology, waits
from tsq.core.schedule.needs import Need

Limit = tuple[Set[str], float]  # The cards that count towards it, and how many may.
_FULLY_BUSY = 95  # Percent.


def shares(need: Need, offer: Offer) -> bool:
    return offer.room is not None and 0 < need.vram <= offer.capacity


def obstacle(need: Need, offer: Offer) -> waits.Obstacle | None:
    """Why this job cannot go on this card now."""
    if not offer.usable:
        return waits.Unusable(offer.state, offer.reason)
    if not offer.card.is_big_enough(need.vram):
        return waits.TooSmall()
    room = None
    if shares(need, offer):
        room = (offer.room or 0) if offer.tenants else offer.room_without_tenants
        if room >= need.vram:
            is_saturated = (offer.tenants or offer.foreign) and (
                offer.utilization or 0
            ) >= _FULLY_BUSY
            return waits.Saturated() if need.family and is_saturated else None
    if offer.tenants:
        return waits.Tenanted([each.job for each in offer.tenants])
    if room is None and offer.sole_user == need.holder:
        return None  # A process keeps its CUDA context after a lease, and may ask for another.
    return waits.Taken(offer.foreign, room) if offer.foreign or room is not None else None


def fits_once_tenants_leave(need: Need, offer: Offer) -> bool:
    return obstacle(need, offer._replace(tenants=())) is None


def unleased(offer: Offer) -> Offer:
    """A card that other queues' jobs are on, once they have gone."""
    return offer._replace(foreign=None, room_without_tenants=offer.capacity)


def _misfit(need: Need, offer: Offer) -> tuple[bool, int]:
    """A card that must be taken whole comes last, and then the roomiest of them first."""
    return (False, offer.room or 0) if shares(need, offer) else (True, -offer.capacity)


def choose(
    need: Need,
    offers: Sequence[Offer],
    limits: Sequence[Limit] = (),
    keeps_order: bool = True,
) -> list[Offer]:
    """The best cards of those that fit.

    Shared jobs go where they leave least room, which keeps whole cards for those that need them.
    """
    if not keeps_order:
        offers = topology.best_first(offers, need.gpus)
    if need.vram and (keeps_order or need.gpus == 1):
        offers = sorted(offers, key=lambda each: _misfit(need, each))
    chosen: dict[str, Offer] = {}
    for offer in offers:
        uuid = offer.card.uuid
        if all(len({*held, *chosen, uuid}) <= most for held, most in limits if most < math.inf):
            chosen[uuid] = offer
    return list(chosen.values())[: need.gpus]


def share_of(need: Need, offer: Offer) -> float:
    total = lease_units(offer.card.memory_total or 0)
    return lease_units(need.vram) / total if total and shares(need, offer) else 1


def promise(need: Need, offer: Offer, user: str) -> Offer:
    """As it will be once another user's job is on it."""
    taken = lease_units(need.vram) * LEASE_UNIT if shares(need, offer) else offer.capacity
    return offer._replace(
        foreign=f"goes to {user}",
        sole_user=None,
        room=offer.room and max(0, offer.room - taken),
        room_without_tenants=max(0, offer.room_without_tenants - taken),
    )


def move_in(need: Need, offer: Offer, job: int, now: float) -> Offer:
    vram = need.vram if shares(need, offer) else 0
    room = offer.room and max(0, offer.room - lease_units(vram) * LEASE_UNIT if vram else 0)
    tenants = (*offer.tenants, Tenant(job, vram, need.ends_at(now), started_at=now))
    return offer._replace(state="leased", tenants=tenants, room=room)
