"""This queue's part of the machine, as it fills up during one pass of the scheduler."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tsq.core.fairness.turns import Neighbours
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement, waits
from tsq.core.schedule.board import Board, Found, Offers, Reservation
from tsq.core.schedule.needs import Group, Need
from tsq.core.schedule.rivals import Rivals

_PATIENCE = 2  # Times `reserve_after`.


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
    site_max: float = math.inf  # For all of the user's queues, and preemptible jobs too.
    groups: Mapping[str, Group] = {}
    ram: float = math.inf  # What this queue's jobs may have between them.
    keeps_order: bool = False  # That of the cards is the user's choice.

    def slots_of(self, group: str) -> int:
        return self.groups.get(group, Group()).slots if group else self.slots


class Pool:
    def __init__(
        self,
        running: Sequence[Occupant],
        offers: Sequence[Offer],
        policy: Policy,
        neighbours: Neighbours,
        now: float,
    ) -> None:
        self.policy, self._now = policy, now
        self._running = list(running)
        self._by_batch = Counter(each.batch or each.need.batch for each in running)
        self._servers = {each.server: each.need for each in running if each.server is not None}
        holders, me = neighbours.holders, neighbours.me.uid
        self._preemptible = {each.job for each in holders if each.is_ours and each.is_preemptible}
        siblings = [each for each in holders if each.uid == me and not each.is_ours]
        self._of_other_queues = {each.card for each in siblings}
        self._lasting_of_others = {each.card for each in siblings if not each.is_preemptible}
        # Other queues work out what this one keeps, and know only of gathering.
        self._is_alone = not any(each.wants for each in neighbours.others)
        self.board = Board(offers, holders, now)
        self.rivals = Rivals(neighbours, self.board, self._servers, self._site_limit)

    def _free_slots(self, group: str) -> int:
        taken = sum(each.need.slots for each in self._running if each.need.group == group)
        return self.policy.slots_of(group) - taken

    @property
    def _free_ram(self) -> float:
        return self.policy.ram - sum(each.need.ram for each in self._running)

    def room_for(self, need: Need) -> float:
        """How many such jobs could start, were there cards enough."""
        if self._limit(need):
            return 0
        by_sweep = need.max_parallel - self._by_batch[need.batch] if need.max_parallel else math.inf
        by_slots = self._free_slots(need.group) / need.slots if need.slots else math.inf
        return min(by_sweep, by_slots, self._free_ram / need.ram if need.ram else math.inf)

    def _held(self, offers: Offers) -> tuple[set[str], set[str]]:
        """The cards that count towards this queue's limit, and towards the site's."""
        tenants = {uuid: {each.job for each in offer.tenants} for uuid, offer in offers.items()}
        ordinary = {uuid for uuid, jobs in tenants.items() if jobs - self._preemptible}
        return ordinary, {uuid for uuid, jobs in tenants.items() if jobs} | self._of_other_queues

    def _site_limit(self, offers: Offers) -> placement.Limit:
        return self._held(offers)[1], self.policy.site_max

    @property
    def spare_cards(self) -> float:
        """For ordinary jobs, to which preemptible ones would give way."""
        held, _ = self._held(self.board.offers)
        by_site = self.policy.site_max - len(held | self._lasting_of_others)
        return min(self.policy.max_cards - len(held), by_site)

    def _limit(self, need: Need) -> waits.Wait | None:
        """What would hold the job back however many cards were free."""
        if need.group and self.policy.groups.get(need.group, Group()).paused:
            return waits.GroupPaused(need.group)
        if 0 < need.max_parallel <= self._by_batch[need.batch]:
            return waits.SweepLimit(need.max_parallel)
        if need.gpus and self.policy.gpu_trouble:
            return waits.GpuTrouble(self.policy.gpu_trouble)
        return None

    def _lack_of_slots(self, need: Need) -> waits.Wait | None:
        free, total = self._free_slots(need.group), self.policy.slots_of(need.group)
        if need.slots > free:
            return waits.NoSlots(need.slots, total - free, total, need.group)
        kept = [
            each for each in self.board.binding(need) if each.slots and each.group == need.group
        ]
        if need.slots > free - sum(each.slots for each in kept):
            assert isinstance(kept[0].owner, waits.Kept)
            return waits.SlotsKept(kept[0].owner.job)
        return None

    def _lack_of_ram(self, need: Need) -> waits.Wait | None:
        if need.ram > self._free_ram:
            return waits.NoRam(need.ram)
        kept = [each for each in self.board.binding(need) if each.ram]
        if need.ram > self._free_ram - sum(each.ram for each in kept):
            assert isinstance(kept[0].owner, waits.Kept)
            return waits.NoRam(need.ram, kept[0].owner.job)
        return None

    def place(self, need: Need, may_preempt: bool) -> Found | waits.Wait:
        """The job's cards, or why it must wait."""
        if why := self._limit(need) or (need.slots and self._lack_of_slots(need)):
            return why
        if need.ram and (why := self._lack_of_ram(need)):
            return why
        if not need.gpus:
            return Found([], [])
        self.rivals.go_first()
        found = self.board.find(partial(self._on_cards, need), may_preempt and not need.preemptible)
        if isinstance(found, waits.NoCards) and not need.preemptible:
            return found._replace(turn=self.rivals.whose_turn)
        return found

    def _on_cards(self, need: Need, offers: Offers) -> list[Offer] | waits.Wait:
        candidates = (offer for offer in offers.values() if need.accepts(offer.card))
        obstacles = self.board.obstacles(need, candidates)
        fitting = [offer for offer, why in obstacles if not why]
        if len(fitting) < need.gpus:
            cards = [(offer.card, why) for offer, why in obstacles]
            return waits.NoCards(need.gpus, bool(need.vram), cards)
        ours = (each for each in self.board.binding(need) if isinstance(each.owner, waits.Kept))
        kept, (held, by_user) = {uuid for each in ours for uuid in each.cards}, self._held(offers)
        limits: list[placement.Limit] = [(by_user | kept, self.policy.site_max)]
        limits += [] if need.preemptible else [(held | kept, self.policy.max_cards)]
        if (
            len(chosen := placement.choose(need, fitting, limits, self.policy.keeps_order))
            == need.gpus
        ):
            return chosen
        is_the_sites = len(placement.choose(need, fitting, limits[:1])) < need.gpus
        return waits.CardLimit(int(limits[0 if is_the_sites else 1][1]), is_the_sites)

    def take(self, job: int, need: Need, found: Found) -> bool:
        """Returns whether it can start now, and need not wait for preempted jobs to go."""
        self._by_batch[need.batch] += 1
        self._running.append(Occupant(need, self._now))
        if not need.gpus:
            return True
        self.rivals.count(sum(placement.share_of(need, offer) for offer in found.cards))
        return self.board.give(found, partial(placement.move_in, need, job=job, now=self._now))

    def reserve(self, job: int, need: Need) -> None:
        """Keep for an overdue job what comes free soonest."""
        offers = self.board.offers
        served = [o for o in offers.values() if any(t.job in self._servers for t in o.tenants)]
        serving = sum(each.slots for each in self._servers.values() if each.group == need.group)
        most_cards = min(self.policy.max_cards, self.policy.site_max - len(self._lasting_of_others))
        if (
            self._limit(need)
            or need.slots > self.policy.slots_of(need.group) - serving
            or need.ram > self.policy.ram - sum(each.ram for each in self._servers.values())
            or need.gpus > most_cards - len(served)
        ):
            return
        cards = (uuid for uuid, offer in offers.items() if need.accepts(offer.card))
        if found := self.board.soonest(need, cards, self._servers):
            if found[1] == math.inf and need.gpus > 1 and self._is_alone:
                found = self._of_one_job(need) or found
            ready_at = max(found[1], self._room_free_at(need))
            kept = Reservation(
                waits.Kept(job), found[0], ready_at, need.slots, need.group, need.ram
            )
            self.board.reservations.append(kept)

    def _of_one_job(self, need: Need) -> tuple[frozenset[str], float] | None:
        """Cards that will come free together, so that none idles while the rest are gathered.

        A job that has run for long may run for much longer, and is not counted on. Nor is
        one that shares its cards, since a younger one of those can always come.
        """
        since = self._now - _PATIENCE * self.policy.reserve_after
        held = defaultdict[int, list[str]](list)
        for uuid, offer in self.board.offers.items():
            for tenant in offer.tenants:
                if not tenant.vram and tenant.started_at > since:
                    held[tenant.job].append(uuid)
        for cards in sorted(held.values(), key=len):
            fitting = (uuid for uuid in cards if need.accepts(self.board.offers[uuid].card))
            if found := self.board.soonest(need, fitting, self._servers):
                return found
        return None

    def _room_free_at(self, need: Need) -> float:
        """Its slots and its host memory."""
        slots, ram, moment = self._free_slots(need.group), self._free_ram, self._now
        for each in sorted(self._running, key=lambda each: each.need.ends_at(each.started_at)):
            if (not need.slots or slots >= need.slots) and (not need.ram or ram >= need.ram):
                break
            slots += each.need.slots * (each.need.group == need.group)
            ram, moment = ram + each.need.ram, each.need.ends_at(each.started_at)
        return moment
