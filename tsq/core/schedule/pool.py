"""Tracks this queue's slots, host memory and cards as one pass of the scheduler fills them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tsq.core.fairness.turns import Neighbours
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement, waits
from tsq.core.schedule.board import Board, Found, Gathering, Offers, Reservation
from tsq.core.schedule.needs import Group, Need
from tsq.core.schedule.rivals import Rivals

# A job that has run for this many times `reserve_after` is not expected to end soon.
_PATIENCE = 2


class Occupant(NamedTuple):
    """A job that is running."""

    need: Need
    started_at: float
    batch: int | None = None  # Its need lacks this if its sweep got a limit after it started.
    server: int | None = None  # Its own id, if it is a server. It stays until its clients have run.

    @property
    def ends_at(self) -> float:
        return self.need.ends_at(self.started_at)


class Policy(NamedTuple):
    """The settings and limits that the scheduler keeps to."""

    slots: int
    reserve_after: float  # A job that has waited for so many seconds is overdue.
    max_cards: float = math.inf
    max_submitted: float = math.inf
    gpu_trouble: str | None = None  # Why no job may have a card now.
    site_max: float = math.inf  # For all of the user's queues, and preemptible jobs too.
    groups: Mapping[str, Group] = {}
    ram: float = math.inf  # What this queue's jobs may have between them.
    keeps_order: bool = False  # The user has chosen the order in which cards are taken.

    def slots_of(self, group: str) -> int:
        """Return how many slots a group has. The group "" has the queue's own."""
        if not group:
            return self.slots
        return self.groups.get(group, Group()).slots


def _job_kept_for(reservation: Reservation) -> int:
    """Return the job for which slots or host memory are kept. Other users keep only cards."""
    assert isinstance(reservation.owner, waits.Kept)
    return reservation.owner.job


class Pool:
    """This queue's part of the machine.

    The scheduler asks `place` where a job could go. Then it calls `take` to put it there, or
    `reserve` if the job cannot go anywhere and is overdue.
    """

    def __init__(
        self,
        running: Sequence[Occupant],
        offers: Sequence[Offer],
        policy: Policy,
        neighbours: Neighbours,
        now: float,
    ) -> None:
        self.policy = policy
        self._now = now
        self._running = list(running)
        self._running_by_batch = Counter(job.batch or job.need.batch for job in running)
        self._servers = {job.server: job.need for job in running if job.server is not None}

        holders = neighbours.holders
        self._preemptible_jobs = {
            holder.job for holder in holders if holder.is_ours and holder.is_preemptible
        }
        # Siblings are the jobs of this user's other queues.
        uid = neighbours.me.uid
        siblings = [holder for holder in holders if holder.uid == uid and not holder.is_ours]
        self._cards_of_siblings = {holder.card for holder in siblings}
        self._cards_of_ordinary_siblings = {
            holder.card for holder in siblings if not holder.is_preemptible
        }
        self._do_others_wait = any(user.wants for user in neighbours.others)

        self.board = Board(offers, holders, now)
        self.rivals = Rivals(neighbours, self.board, self._servers, self._site_limit)

    def _free_slots(self, group: str) -> int:
        taken = sum(job.need.slots for job in self._running if job.need.group == group)
        return self.policy.slots_of(group) - taken

    def _free_ram(self) -> float:
        return self.policy.ram - sum(job.need.ram for job in self._running)

    def room_for(self, need: Need) -> float:
        """Return how many such jobs could start if there were cards enough."""
        if self._barrier(need):
            return 0
        room = math.inf
        if need.max_parallel:
            room = need.max_parallel - self._running_by_batch[need.batch]
        if need.slots:
            room = min(room, self._free_slots(need.group) / need.slots)
        if need.ram:
            room = min(room, self._free_ram() / need.ram)
        return room

    def _cards_of_ordinary_jobs(self, offers: Offers) -> set[str]:
        """Return the cards that count towards this queue's limit. Preemptible jobs' do not."""
        return {
            uuid
            for uuid, offer in offers.items()
            for tenant in offer.tenants
            if tenant.job not in self._preemptible_jobs
        }

    def _cards_of_user(self, offers: Offers) -> set[str]:
        """Return the cards that count towards the site's limit: all that this user holds."""
        return {uuid for uuid, offer in offers.items() if offer.tenants} | self._cards_of_siblings

    def _site_limit(self, offers: Offers) -> placement.Limit:
        return placement.Limit(self._cards_of_user(offers), self.policy.site_max)

    @property
    def spare_cards(self) -> float:
        """Return how many more cards ordinary jobs may take. Preemptible ones would give way."""
        in_use = self._cards_of_ordinary_jobs(self.board.offers)
        by_queue = self.policy.max_cards - len(in_use)
        by_site = self.policy.site_max - len(in_use | self._cards_of_ordinary_siblings)
        return min(by_queue, by_site)

    def _barrier(self, need: Need) -> waits.Wait | None:
        """Return what would hold the job back however many cards and slots were free."""
        if need.group and self.policy.groups.get(need.group, Group()).paused:
            return waits.GroupPaused(need.group)
        if 0 < need.max_parallel <= self._running_by_batch[need.batch]:
            return waits.SweepLimit(need.max_parallel)
        if need.gpus and self.policy.gpu_trouble:
            return waits.GpuTrouble(self.policy.gpu_trouble)
        return None

    def _lack_of_slots(self, need: Need) -> waits.Wait | None:
        if not need.slots:
            return None
        free = self._free_slots(need.group)
        if need.slots > free:
            total = self.policy.slots_of(need.group)
            return waits.NoSlots(need.slots, taken=total - free, total=total, group=need.group)
        binding = self.board.binding_reservations(need)
        reservations = [kept for kept in binding if kept.slots and kept.group == need.group]
        if need.slots > free - sum(kept.slots for kept in reservations):
            return waits.SlotsKept(_job_kept_for(reservations[0]))
        return None

    def _lack_of_ram(self, need: Need) -> waits.Wait | None:
        if not need.ram:
            return None
        free = self._free_ram()
        if need.ram > free:
            return waits.NoRam(need.ram)
        reservations = [kept for kept in self.board.binding_reservations(need) if kept.ram]
        if need.ram > free - sum(kept.ram for kept in reservations):
            return waits.NoRam(need.ram, kept_for=_job_kept_for(reservations[0]))
        return None

    def place(self, need: Need, may_preempt: bool) -> Found | waits.Wait:
        """Return the cards that the job could have, or why it must wait."""
        why = self._barrier(need) or self._lack_of_slots(need) or self._lack_of_ram(need)
        if why:
            return why
        if not need.gpus:
            return Found(cards=[], victims=[])

        self.rivals.play_until_my_turn()
        choose = partial(self._choose_cards, need)
        if need.preemptible:
            return self.board.find(choose, may_preempt=False)
        found = self.board.find(choose, may_preempt)
        if isinstance(found, waits.NoCards):
            return found._replace(turn=self.rivals.whose_turn)
        return found

    def _choose_cards(self, need: Need, offers: Offers) -> list[Offer] | waits.Wait:
        candidates = (offer for offer in offers.values() if need.accepts(offer.card))
        obstacles = self.board.obstacles(need, candidates)
        fitting = [offer for offer, why in obstacles if not why]
        if len(fitting) < need.gpus:
            by_card = [(offer.card, why) for offer, why in obstacles]
            return waits.NoCards(need.gpus, would_share=bool(need.vram), obstacles=by_card)
        return self._choose_within_limits(need, fitting, offers)

    def _choose_within_limits(
        self, need: Need, fitting: Sequence[Offer], offers: Offers
    ) -> list[Offer] | waits.CardLimit:
        """Choose among the cards that fit, or say which limit on cards leaves too few."""
        # Cards that are kept for this queue's overdue jobs count as in use already.
        kept: set[str] = set()
        for reservation in self.board.binding_reservations(need):
            if isinstance(reservation.owner, waits.Kept):
                kept |= reservation.cards
        site_limit = placement.Limit(self._cards_of_user(offers) | kept, self.policy.site_max)
        limits = [site_limit]
        if not need.preemptible:
            in_use = self._cards_of_ordinary_jobs(offers)
            limits.append(placement.Limit(in_use | kept, self.policy.max_cards))

        chosen = placement.choose(need, fitting, limits, self.policy.keeps_order)
        if len(chosen) == need.gpus:
            return chosen
        if len(placement.choose(need, fitting, [site_limit])) < need.gpus:
            return waits.CardLimit(int(self.policy.site_max), is_the_sites=True)
        return waits.CardLimit(int(self.policy.max_cards))

    def take(self, job: int, need: Need, found: Found) -> bool:
        """Give the job what it needs. Return False if it must wait for preempted jobs to go."""
        self._running_by_batch[need.batch] += 1
        self._running.append(Occupant(need, self._now))
        if not need.gpus:
            return True
        self.rivals.count_as_mine(sum(placement.share_of(need, offer) for offer in found.cards))
        return self.board.give(found, partial(placement.move_in, need, job=job, now=self._now))

    def reserve(self, job: int, need: Need) -> None:
        """Keep for an overdue job the cards, slots and host memory that come free soonest."""
        if self._barrier(need) or not self._fits_beside_servers(need):
            return
        cards = (uuid for uuid, offer in self.board.offers.items() if need.accepts(offer.card))
        gathering = self.board.soonest(need, cards, self._servers)
        if gathering is None:
            return
        # Other users' queues work out what this one keeps, and they know only of `soonest`.
        if gathering.ready_at == math.inf and need.gpus > 1 and not self._do_others_wait:
            gathering = self._cards_of_one_job(need) or gathering
        reservation = Reservation(
            owner=waits.Kept(job),
            cards=gathering.cards,
            ready_at=max(gathering.ready_at, self._slots_and_ram_free_at(need)),
            slots=need.slots,
            group=need.group,
            ram=need.ram,
        )
        self.board.reservations.append(reservation)

    def _fits_beside_servers(self, need: Need) -> bool:
        """Return whether the limits would let the job start once only servers are left.

        A server stays until its clients have run. To keep their room for a job that needs the
        server gone would be a deadlock.
        """
        servers = self._servers.values()
        slots_of_servers = sum(server.slots for server in servers if server.group == need.group)
        if need.slots > self.policy.slots_of(need.group) - slots_of_servers:
            return False
        if need.ram > self.policy.ram - sum(server.ram for server in servers):
            return False
        cards_of_servers = {
            uuid
            for uuid, offer in self.board.offers.items()
            for tenant in offer.tenants
            if tenant.job in self._servers
        }
        by_site = self.policy.site_max - len(self._cards_of_ordinary_siblings)
        most_cards = min(self.policy.max_cards, by_site)
        return need.gpus <= most_cards - len(cards_of_servers)

    def _cards_of_one_job(self, need: Need) -> Gathering | None:
        """Find cards that will come free together, so that none idles while the rest are gathered.

        A job that has run for long may run for much longer, and is not counted on. Nor is
        one that shares its cards, since a younger one of those can always come.
        """
        oldest_start = self._now - _PATIENCE * self.policy.reserve_after
        cards_by_job = defaultdict[int, list[str]](list)
        for uuid, offer in self.board.offers.items():
            for tenant in offer.tenants:
                if not tenant.vram and tenant.started_at > oldest_start:
                    cards_by_job[tenant.job].append(uuid)
        for cards in sorted(cards_by_job.values(), key=len):
            accepted = (uuid for uuid in cards if need.accepts(self.board.offers[uuid].card))
            if gathering := self.board.soonest(need, accepted, self._servers):
                return gathering
        return None

    def _slots_and_ram_free_at(self, need: Need) -> float:
        """Return when the running jobs' time limits will have freed enough of both for the job."""
        moment = self._now
        if not need.slots and not need.ram:
            return moment
        slots = self._free_slots(need.group)
        ram = self._free_ram()
        for job in sorted(self._running, key=lambda job: job.ends_at):
            has_slots = not need.slots or slots >= need.slots
            has_ram = not need.ram or ram >= need.ram
            if has_slots and has_ram:
                break
            moment = job.ends_at
            ram += job.need.ram
            if job.need.group == need.group:
                slots += job.need.slots
        return moment
