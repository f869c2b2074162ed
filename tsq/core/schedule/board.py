"""The cards during one pass of the scheduler: what is on them, promised, or kept."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Holder
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement, waits
from tsq.core.schedule.needs import Need

Offers = Mapping[str, Offer]
Attempt = Callable[[Offers], list[Offer] | waits.Wait]


class Found(NamedTuple):
    cards: list[Offer]
    victims: list[Holder]  # The preemptible jobs that must go first.


class Reservation(NamedTuple):
    owner: waits.Kept | waits.KeptForUser
    cards: frozenset[str]
    ready_at: float  # Infinite when a job in its way has no time limit.
    slots: int = 0
    group: str = ""
    ram: int = 0


def _cleared(offer: Offer, holders: Sequence[Holder], gone: Collection[object]) -> Offer:
    leaving = [each for each in holders if each.key in gone]
    if not leaving or not offer.usable:
        return offer
    ours = {each.job for each in leaving if each.is_ours}
    offer = offer._replace(tenants=[each for each in offer.tenants if each.job not in ours])
    theirs = [each for each in holders if not each.is_ours]
    if theirs and all(each.key in gone for each in theirs):
        offer = offer._replace(foreign=None)
    if offer.room is None:
        return offer
    total = offer.card.memory_total or 0
    freed = int(total * sum(each.share for each in leaving if not each.is_ours))
    spare = min(offer.capacity, offer.room_without_tenants + freed)
    room = offer.room + int(total * sum(each.share for each in leaving))
    return offer._replace(
        room=min(room, spare) if offer.tenants else spare, room_without_tenants=spare
    )


class Board:
    def __init__(self, offers: Sequence[Offer], holders: Sequence[Holder], now: float) -> None:
        self._now = now
        self._before = {offer.card.uuid: offer for offer in offers}
        self.offers = dict(self._before)
        self._holders = defaultdict[str, list[Holder]](list)
        for each in holders:
            self._holders[each.card].append(each)
        self._promises = defaultdict[str, list[Callable[[Offer], Offer]]](list)
        # Those that are going anyway, and then the newest, which has the least to lose.
        self._preemptible = sorted(
            {each.key: each for each in holders if each.is_preemptible}.values(),
            key=lambda each: (not each.is_stopping, -(each.started_at or 0), each.key),
        )
        self.victims: list[Holder] = []
        self.reservations: list[Reservation] = []

    @property
    def has_preemptible(self) -> bool:
        return bool(self._preemptible)

    def _without(self, victims: Sequence[Holder]) -> dict[str, Offer]:
        gone, offers = {each.key for each in (*self.victims, *victims)}, {}
        for uuid, offer in self._before.items():
            offer = _cleared(offer, self._holders[uuid], gone)
            for promise in self._promises[uuid]:
                offer = promise(offer)
            offers[uuid] = offer
        return offers

    def find(self, attempt: Attempt, may_preempt: bool) -> Found | waits.Wait:
        """With no more preempted than it takes."""
        if isinstance(placed := attempt(self.offers), list):
            return Found(placed, [])
        victims = [each for each in self._preemptible if may_preempt and each not in self.victims]
        if not (victims and isinstance(cards := attempt(self._without(victims)), list)):
            return placed
        for spared in victims[::-1]:
            fewer = [each for each in victims if each != spared]
            if isinstance(others := attempt(self._without(fewer)), list):
                victims, cards = fewer, others
        return Found(cards, victims)

    def give(self, found: Found, promise: Callable[[Offer], Offer]) -> bool:
        """Returns whether the cards are free already."""
        uuids = [offer.card.uuid for offer in found.cards]
        if found.victims:
            self.victims += found.victims
            self.offers = self._without(())
        for uuid in uuids:
            self._promises[uuid].append(promise)
            self.offers[uuid] = promise(self.offers[uuid])
        gone = {each.key for each in self.victims}
        is_draining = any(each.key in gone for uuid in uuids for each in self._holders[uuid])
        return not (found.victims or is_draining)

    def binding(self, need: Need) -> list[Reservation]:
        """The reservations that this job might not end in time for."""
        ends_at = need.ends_at(self._now)
        return [each for each in self.reservations if not ends_at <= each.ready_at < math.inf]

    def obstacles(
        self, need: Need, offers: Iterable[Offer]
    ) -> list[tuple[Offer, waits.Obstacle | None]]:
        """A preemptible job may use cards that are being gathered, since it will give them up."""
        binding = () if need.preemptible else self.binding(need)
        kept = {uuid: each.owner for each in binding for uuid in each.cards}
        return [
            (each, placement.obstacle(need, each) or kept.get(each.card.uuid)) for each in offers
        ]

    def _free_at(
        self, need: Need, offer: Offer, lasting: Collection[int]
    ) -> tuple[float, float] | None:
        """When the card will have room, and how much must go first. None if that may be never."""
        if placement.obstacle(need, offer) is None:
            return self._now, 0
        staying = [each for each in self._holders[offer.card.uuid] if not each.is_preemptible]
        theirs = [each for each in staying if not each.is_ours]
        if any(each.is_lasting for each in theirs) or any(
            each.job in lasting for each in offer.tenants
        ):
            return None
        if not placement.fits_once_tenants_leave(
            need, placement.unleased(offer) if theirs else offer
        ):
            return None
        ends = [*(each.ends_at for each in offer.tenants), *(each.ends_at for each in theirs)]
        in_use = sum(each.share for each in staying) or len(offer.tenants)
        return max(max(ends, default=math.inf), self._now), in_use

    def soonest(
        self, need: Need, cards: Iterable[str], servers: Collection[int]
    ) -> tuple[frozenset[str], float] | None:
        """What to keep for an overdue job, of what is kept for no other, and when it will be free.

        Nothing that a server holds is counted on, as its clients may need what would be kept.
        """
        offers = self._without(self._preemptible) if self._preemptible else self.offers
        kept = {uuid for each in self.reservations for uuid in each.cards}
        found = sorted(
            (free_at, uuid)
            for uuid in cards
            if uuid not in kept and (free_at := self._free_at(need, offers[uuid], servers))
        )[: need.gpus]
        if len(found) < need.gpus:
            return None
        ready_at = max((at for (at, _), _ in found), default=self._now)
        return frozenset(uuid for _, uuid in found), ready_at
