"""Tracks the cards during one pass of the scheduler: what is on them, promised, or kept."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Holder
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement, waits
from tsq.core.schedule.needs import Need

Offers = Mapping[str, Offer]  # By UUID.
# Picks a job's cards, or says why it must wait. It is told which jobs are taken to have gone.
Chooser = Callable[[Offers, Sequence[Holder]], list[Offer] | waits.Wait]
Promise = Callable[[Offer], Offer]  # Returns a card as it will be with one more job on it.


class Found(NamedTuple):
    """The cards that were found for a job."""

    cards: list[Offer]
    victims: list[Holder]  # The preemptible jobs that must go first.


class Gathering(NamedTuple):
    """The cards that an overdue job could have soonest, and when all of them will be free."""

    cards: frozenset[str]
    ready_at: float  # Infinite when a job in its way has no time limit.
    idle_seconds: float  # The cards' time that keeping them should waste. Infinite if unknown.


class Reservation(NamedTuple):
    """What is kept for an overdue job. Others may use it only if they end by `ready_at`."""

    owner: waits.Kept | waits.KeptForUser
    cards: frozenset[str]
    ready_at: float  # Infinite when a job in its way has no time limit.
    slots: int = 0
    group: str = ""
    ram: int = 0


class _Vacancy(NamedTuple):
    """When a card will have room for a job. The best sorts first."""

    expected_at: float
    at: float  # At the latest.
    in_use: float  # How much of the card must be given up first.
    uuid: str


def _cleared(offer: Offer, holders: Sequence[Holder], gone: Collection[object]) -> Offer:
    """Return the card as it will be without those of its holders whose keys are in `gone`."""
    leaving = [holder for holder in holders if holder.key in gone]
    if not leaving or not offer.usable:
        return offer

    our_jobs_leaving = {holder.job for holder in leaving if holder.is_ours}
    tenants = [tenant for tenant in offer.tenants if tenant.job not in our_jobs_leaving]
    offer = offer._replace(tenants=tenants)
    theirs = [holder for holder in holders if not holder.is_ours]
    if theirs and all(holder.key in gone for holder in theirs):
        offer = offer._replace(foreign=None)
    if offer.room is None:
        return offer

    memory = offer.card.memory_total or 0
    freed_by_others = int(memory * sum(holder.share for holder in leaving if not holder.is_ours))
    room_without_tenants = min(offer.capacity, offer.room_without_tenants + freed_by_others)
    room = room_without_tenants
    if tenants:
        freed = int(memory * sum(holder.share for holder in leaving))
        room = min(offer.room + freed, room_without_tenants)
    return offer._replace(room=room, room_without_tenants=room_without_tenants)


def _preemption_order(holder: Holder) -> tuple[object, ...]:
    """Put first the jobs that are going anyway, and then the newest, which lose the least."""
    would_stay = not holder.is_stopping
    newest_first = -(holder.started_at or 0)
    return would_stay, newest_first, holder.key


class Board:
    """The machine's cards, as this queue's jobs and other users' are placed on them on paper."""

    def __init__(self, offers: Sequence[Offer], holders: Sequence[Holder], now: float) -> None:
        self._now = now
        self._offers_at_start = {offer.card.uuid: offer for offer in offers}
        self.offers = dict(self._offers_at_start)
        self._holders = defaultdict[str, list[Holder]](list)
        for holder in holders:
            self._holders[holder.card].append(holder)
        self._promises = defaultdict[str, list[Promise]](list)
        # A job on several cards has a holder on each, and is preempted only once.
        one_for_each_job = {holder.key: holder for holder in holders if holder.is_preemptible}
        self.preemptible = sorted(one_for_each_job.values(), key=_preemption_order)
        self.knows_an_end = any(holder.expected_end(now) < math.inf for holder in holders)
        self.victims: list[Holder] = []
        self.reservations: list[Reservation] = []

    def _offers_without(self, more_victims: Sequence[Holder]) -> dict[str, Offer]:
        """Return the cards as they would be without the victims so far, and these too."""
        gone = {victim.key for victim in (*self.victims, *more_victims)}
        offers = {}
        for uuid, offer in self._offers_at_start.items():
            offer = _cleared(offer, self._holders[uuid], gone)
            for promise in self._promises[uuid]:
                offer = promise(offer)
            offers[uuid] = offer
        return offers

    def find(self, choose: Chooser, may_preempt: bool) -> Found | waits.Wait:
        """Find cards for a job, preempting no more than it takes, or say why it must wait."""
        answer = choose(self.offers, self.victims)
        if isinstance(answer, list):
            return Found(answer, victims=[])
        if not may_preempt:
            return answer
        return self._find_by_preempting(choose) or answer

    def _find_by_preempting(self, choose: Chooser) -> Found | None:
        """Suppose that every preemptible job goes, then spare each one that need not."""
        victims = [holder for holder in self.preemptible if holder not in self.victims]
        if not victims:
            return None
        cards = choose(self._offers_without(victims), [*self.victims, *victims])
        if not isinstance(cards, list):
            return None
        found = Found(cards, victims)
        for spared in reversed(victims):
            fewer = [victim for victim in found.victims if victim != spared]
            cards = choose(self._offers_without(fewer), [*self.victims, *fewer])
            if isinstance(cards, list):
                found = Found(cards, fewer)
        return found

    def give(self, found: Found, promise: Promise) -> bool:
        """Give these cards to a job. Return False if it must wait for preempted jobs to go."""
        uuids = [offer.card.uuid for offer in found.cards]
        if found.victims:
            self.victims += found.victims
            self.offers = self._offers_without(())
        for uuid in uuids:
            self._promises[uuid].append(promise)
            self.offers[uuid] = promise(self.offers[uuid])
        if found.victims:
            return False
        # The victims of a job that was placed earlier may still be on these cards.
        gone = {victim.key for victim in self.victims}
        return not any(holder.key in gone for uuid in uuids for holder in self._holders[uuid])

    def binding_reservations(self, need: Need) -> list[Reservation]:
        """Return the reservations that this job might delay, and so must respect.

        If a card is kept for 15:00, a job that is sure to end by 14:30 may use it meanwhile.
        """
        ends_at = need.ends_at(self._now)
        return [kept for kept in self.reservations if not ends_at <= kept.ready_at < math.inf]

    def obstacles(
        self, need: Need, offers: Iterable[Offer]
    ) -> list[tuple[Offer, waits.Obstacle | None]]:
        """Pair each card with what keeps this job off it, if anything does."""
        kept_for = {}
        # A preemptible job may use cards that are being gathered, since it will give them up.
        if not need.preemptible:
            for reservation in self.binding_reservations(need):
                for uuid in reservation.cards:
                    kept_for[uuid] = reservation.owner
        return [
            (offer, placement.obstacle(need, offer) or kept_for.get(offer.card.uuid))
            for offer in offers
        ]

    def _vacancy(self, need: Need, offer: Offer, servers: Collection[int]) -> _Vacancy | None:
        """Return when this card will have room for the job, or None if that may be never."""
        uuid = offer.card.uuid
        if placement.obstacle(need, offer) is None:
            return _Vacancy(self._now, self._now, in_use=0, uuid=uuid)

        staying = [holder for holder in self._holders[uuid] if not holder.is_preemptible]
        theirs = [holder for holder in staying if not holder.is_ours]
        if any(holder.is_lasting for holder in theirs):
            return None
        if any(tenant.job in servers for tenant in offer.tenants):
            return None
        without_theirs = placement.unleased(offer) if theirs else offer
        if not placement.fits_once_tenants_leave(need, without_theirs):
            return None

        ends = [tenant.ends_at for tenant in offer.tenants]
        ends += [holder.ends_at for holder in theirs]
        last_end = max(ends, default=math.inf)
        in_use = sum(holder.share for holder in staying) or len(offer.tenants)
        at = max(last_end, self._now)
        return _Vacancy(min(at, self._room_expected_at(need, offer, staying)), at, in_use, uuid)

    def _room_expected_at(self, need: Need, offer: Offer, holders: Sequence[Holder]) -> float:
        """Return when enough of a card's jobs should have ended to leave room for this one."""
        gone = set()
        for holder in sorted(holders, key=lambda holder: holder.expected_end(self._now)):
            if holder.expected_end(self._now) == math.inf:
                break
            gone.add(holder.key)
            emptier = _cleared(offer, holders, gone)._replace(utilization=None)
            if placement.obstacle(need, emptier) is None:
                return holder.expected_end(self._now)
        return math.inf

    def _idle_seconds(self, cards: Collection[str], until: float) -> float:
        """Return how much of these cards' time is wasted if no job starts on them until then."""
        if until == math.inf:
            return math.inf
        idle = len(cards) * (until - self._now)
        for holder in self.ordinary_holders(cards):
            idle -= holder.share * (min(holder.expected_end(self._now), until) - self._now)
        return idle

    def ordinary_holders(self, cards: Iterable[str]) -> list[Holder]:
        holders = (holder for uuid in cards for holder in self._holders[uuid])
        return [holder for holder in holders if not holder.is_preemptible]

    def soonest(
        self, need: Need, cards: Iterable[str], servers: Collection[int]
    ) -> Gathering | None:
        """Choose which of these cards to keep for an overdue job. Return None if too few will do.

        A card that is kept for another job is left out. So is one that a server holds, since the
        server's clients may need what would be kept.
        """
        offers = self._offers_without(self.preemptible) if self.preemptible else self.offers
        kept = {uuid for reservation in self.reservations for uuid in reservation.cards}
        vacancies = []
        for uuid in cards:
            if uuid in kept:
                continue
            if vacancy := self._vacancy(need, offers[uuid], servers):
                vacancies.append(vacancy)
        if len(vacancies) < need.gpus:
            return None
        best = sorted(vacancies)[: need.gpus]
        ready_at = max((vacancy.at for vacancy in best), default=self._now)
        expected_at = max((vacancy.expected_at for vacancy in best), default=self._now)
        uuids = frozenset(vacancy.uuid for vacancy in best)
        return Gathering(uuids, ready_at, self._idle_seconds(uuids, expected_at))
