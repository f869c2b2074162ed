"""Decides which waiting jobs start now, and why the others do not."""

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement, waits
from tsq.core.schedule.needs import Need

# Bounds one pass, so that requests are answered between passes.
MAX_STARTS = 32


class Waiting(NamedTuple):
    rank: tuple[int, int]  # Lowest first: the priority negated, then the place in the queue.
    job: int
    since: float

    @property
    def is_urgent(self) -> bool:
        return self.rank[1] < 0


class Occupant(NamedTuple):
    """A job that is running."""

    need: Need
    started_at: float
    batch: int | None = None  # Its sweep may have got its limit since it started.
    server: int | None = None  # Its id if it is one. It stays until other jobs have run.


class Policy(NamedTuple):
    slots: int
    reserve_after: float
    max_cards: float = math.inf
    max_submitted: float = math.inf
    gpu_trouble: str | None = None


class Start(NamedTuple):
    job: int
    need: Need
    offers: Sequence[Offer]


class Plan(NamedTuple):
    starts: list[Start]
    reasons: dict[Need, waits.Wait]


class _Reservation(NamedTuple):
    job: int
    cards: frozenset[str]
    slots: int
    ready_at: float  # Infinite when a job in its way has no time limit.


class _Pool:
    """The machine, as it fills up during one pass."""

    def __init__(
        self, running: Sequence[Occupant], offers: Sequence[Offer], policy: Policy, now: float
    ) -> None:
        self._policy, self._now = policy, now
        self._offers = {offer.card.uuid: offer for offer in offers}
        self._local = [each for each in running if each.need.is_local]
        self._submitted = len(running) - len(self._local)
        self._by_batch = Counter(each.batch or each.need.batch for each in running)
        self._reservations: list[_Reservation] = []
        self._servers = {each.server: each.need for each in running if each.server is not None}

    @property
    def _free_slots(self) -> int:
        return self._policy.slots - sum(each.need.slots for each in self._local)

    def _candidates(self, need: Need) -> list[Offer]:
        return [offer for offer in self._offers.values() if offer.card.among(need.gpu_ids)]

    def _sweep_is_full(self, need: Need) -> bool:
        return 0 < need.max_parallel <= self._by_batch[need.batch]

    def _binding_reservations(self, need: Need) -> list[_Reservation]:
        """Those that this job might not end in time for."""
        ends_at = need.ends_at(self._now)
        return [each for each in self._reservations if not ends_at <= each.ready_at < math.inf]

    def place(self, need: Need) -> list[Offer] | waits.Wait:
        """The job's cards, or why it must wait."""
        if self._sweep_is_full(need):
            return waits.SweepLimit(need.max_parallel)
        if not need.is_local:
            full = self._submitted >= self._policy.max_submitted
            return waits.SubmissionLimit(self._submitted) if full else []
        kept = self._binding_reservations(need)
        if need.slots and need.slots > self._free_slots:
            taken = self._policy.slots - self._free_slots
            return waits.NoSlots(need.slots, taken, self._policy.slots)
        if need.slots and need.slots > self._free_slots - sum(each.slots for each in kept):
            first = next(each.job for each in kept if each.slots)
            return waits.SlotsKept(first)
        return self._place_on_cards(need, kept) if need.gpus else []

    def _place_on_cards(self, need: Need, kept: Sequence[_Reservation]) -> list[Offer] | waits.Wait:
        if self._policy.gpu_trouble:
            return waits.GpuTrouble(self._policy.gpu_trouble)
        kept_for = {uuid: each.job for each in kept for uuid in each.cards}
        obstacles = []
        for offer in self._candidates(need):
            why = placement.obstacle(need, offer)
            if not why and offer.card.uuid in kept_for:
                why = waits.Kept(kept_for[offer.card.uuid])
            obstacles.append((offer, why))
        fitting = [offer for offer, why in obstacles if not why]
        if len(fitting) < need.gpus:
            cards = [(offer.card, why) for offer, why in obstacles]
            return waits.NoCards(need.gpus, bool(need.vram), cards)
        held = kept_for.keys() | {uuid for uuid, offer in self._offers.items() if offer.tenants}
        chosen = placement.choose(need, fitting, held, self._policy.max_cards - len(held))
        if len(chosen) < need.gpus:
            return waits.CardLimit(int(self._policy.max_cards))
        return chosen

    def take(self, start: Start) -> None:
        self._by_batch[start.need.batch] += 1
        if not start.need.is_local:
            self._submitted += 1
            return
        self._local.append(Occupant(start.need, self._now))
        for offer in start.offers:
            moved_in = placement.move_in(start.need, offer, start.job, self._now)
            self._offers[offer.card.uuid] = moved_in

    def reserve(self, job: int, need: Need) -> None:
        """Keep for an overdue job what comes free soonest, of what is kept for no other.

        Nothing that a server holds is counted on, as its clients may need what would be kept.
        """
        lasting = [
            o for o in self._offers.values() if any(t.job in self._servers for t in o.tenants)
        ]
        if (
            not need.is_local
            or self._sweep_is_full(need)
            or need.slots > self._policy.slots - sum(each.slots for each in self._servers.values())
            or need.gpus > self._policy.max_cards - len(lasting)
            or (need.gpus and self._policy.gpu_trouble)
        ):
            return
        soonest = sorted(
            (self._card_free_at(need, offer), len(offer.tenants), offer.card.uuid)
            for offer in self._candidates(need)
            if placement.fits_once_tenants_leave(need, offer)
            and offer not in lasting
            and not any(offer.card.uuid in each.cards for each in self._reservations)
        )[: need.gpus]
        if len(soonest) == need.gpus:
            ready_at = max([self._slots_free_at(need), *(at for at, _, _ in soonest)])
            cards = frozenset(uuid for _, _, uuid in soonest)
            self._reservations.append(_Reservation(job, cards, need.slots, ready_at))

    def _card_free_at(self, need: Need, offer: Offer) -> float:
        if placement.obstacle(need, offer) is None:
            return self._now
        return max((tenant.ends_at for tenant in offer.tenants), default=self._now)

    def _slots_free_at(self, need: Need) -> float:
        free, moment = self._free_slots, self._now
        ends = sorted((each.need.ends_at(each.started_at), each.need.slots) for each in self._local)
        for ends_at, slots in ends:
            if not need.slots or free >= need.slots:
                break
            free, moment = free + slots, ends_at
        return moment


class _Head(NamedTuple):
    first: Waiting
    need: Need
    rest: Iterator[Waiting]


def _widest_overdue(heads: Sequence[_Head], policy: Policy, now: float) -> _Head:
    """The job that gets first refusal of the free cards.

    Cards freed together are costly to gather again, so an overdue wide job may take them before
    narrower jobs split them up. It never passes a higher priority, an urgent job, or a job that
    has waited `reserve_after` longer; so only so many can pass any one job.
    """
    front = heads[0].first
    cutoff = min(now - policy.reserve_after, front.since + policy.reserve_after)
    peers = [
        head
        for head in heads
        if head.first.rank[0] == front.rank[0]
        and head.first.since <= cutoff
        and not front.is_urgent
    ]
    return min([heads[0], *peers], key=lambda head: (-max(head.need.gpus, 1), head.first))


def schedule(
    lines: Mapping[Need, Iterable[Waiting]],
    running: Sequence[Occupant],
    offers: Sequence[Offer],
    policy: Policy,
    now: float,
) -> Plan:
    """Go through the jobs in rank order. A job that must wait holds up only its own line."""
    pool, plan = _Pool(running, offers, policy, now), Plan([], {})
    heads: list[_Head] = []

    def advance(need: Need, line: Iterator[Waiting]) -> None:
        if first := next(line, None):
            bisect.insort(heads, _Head(first, need, line))

    def start(head: _Head, cards: list[Offer]) -> None:
        heads.remove(head)
        plan.starts.append(Start(head.first.job, head.need, cards))
        pool.take(plan.starts[-1])
        advance(head.need, head.rest)

    for need, jobs in lines.items():
        advance(need, iter(jobs))
    if heads:
        widest = _widest_overdue(heads, policy, now)
        if isinstance(placed := pool.place(widest.need), list):
            start(widest, placed)
    while heads and len(plan.starts) < MAX_STARTS:
        head = heads[0]
        if isinstance(placed := pool.place(head.need), list):
            start(head, placed)
            continue
        del heads[0]
        plan.reasons[head.need] = placed
        if now - head.first.since >= policy.reserve_after:
            pool.reserve(head.first.job, head.need)
    return plan
