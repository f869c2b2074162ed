"""Finds each job its slots, host memory and cards, within the limits, during one pass."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from tsq.core.fairness.turns import Holder, Neighbours
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement, waits
from tsq.core.schedule.board import Board, Found, Gathering, Offers, Reservation
from tsq.core.schedule.host import Host, Occupant
from tsq.core.schedule.needs import Group, Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.rivals import Rivals

# A job that has run for this many times `reserve_after` is not expected to end soon.
_PATIENCE = 2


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

        self._ram_wants = neighbours.ram_wants
        self._users_away = {holder.card: holder.user for holder in holders if holder.is_away}

        self.host = Host(running, policy, neighbours.ram_wants, now)
        self.board = Board(offers, holders, now)
        self.rivals = Rivals(neighbours, self.board, self._servers, self._site_limit)

    def room_for(self, need: Need) -> float:
        """Return how many such jobs could start if there were cards enough."""
        if self._barrier(need):
            return 0
        room = math.inf
        if need.max_parallel:
            room = need.max_parallel - self._running_by_batch[need.batch]
        if need.slots:
            room = min(room, self.host.free_slots(need.group, self.board.preemptible) / need.slots)
        if need.ram:
            room = min(room, self.host.free_ram(self.board.preemptible) / need.ram)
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
        by_site = self._most_by_site - len(in_use | self._cards_of_ordinary_siblings)
        return min(by_queue, by_site)

    @property
    def _most_by_site(self) -> float:
        """Return how many cards the site allows the ordinary jobs of all this user's queues."""
        return min(self.policy.site_max, self.policy.rules.guaranteed)

    def _barrier(self, need: Need) -> waits.Wait | None:
        """Return what would hold the job back however many cards and slots were free."""
        if need.group and self.policy.groups.get(need.group, Group()).paused:
            return waits.GroupPaused(need.group)
        if 0 < need.max_parallel <= self._running_by_batch[need.batch]:
            return waits.SweepLimit(need.max_parallel)
        if need.gpus and self.policy.gpu_trouble:
            return waits.GpuTrouble(self.policy.gpu_trouble)
        if not self.policy.rules.lets_last(need):
            return waits.TooLong(self.policy.rules.max_timeout)
        return None

    def _lack_on_host(self, need: Need, since: float, gone: Sequence[Holder]) -> waits.Wait | None:
        if not (need.slots or need.ram):
            return None
        binding = self.board.binding_reservations(need)
        no_slots = self.host.lack_of_slots(need, gone, binding)
        return no_slots or self.host.lack_of_ram(need, since, gone, binding)

    def place(self, need: Need, since: float, may_preempt: bool) -> Found | waits.Wait:
        """Return the cards that a job could have and who must go first, or why it must wait."""
        may_preempt = may_preempt and not need.preemptible
        could_go = self.board.preemptible if may_preempt else self.board.victims
        if why := self._barrier(need) or self._lack_on_host(need, since, could_go):
            return why

        def choose(offers: Offers, gone: Sequence[Holder]) -> list[Offer] | waits.Wait:
            cards = self._choose_cards(need, offers)
            if isinstance(cards, list) and could_go:
                return self._lack_on_host(need, since, gone) or cards
            return cards

        if need.gpus:
            self.rivals.play_until_my_turn()
        found = self.board.find(choose, may_preempt)
        if isinstance(found, waits.NoCards) and not need.preemptible:
            away = {self._users_away.get(card.uuid) for card, _ in found.obstacles}
            return found._replace(turn=self.rivals.whose_turn, away=sorted(filter(None, away)))
        return found

    def has_cards_for(self, need: Need) -> bool:
        """Return whether the job could have its cards, if need be by preempting."""
        if need.gpus:
            self.rivals.play_until_my_turn()
        found = self.board.find(lambda offers, _: self._choose_cards(need, offers), True)
        return isinstance(found, Found)

    def _choose_cards(self, need: Need, offers: Offers) -> list[Offer] | waits.Wait:
        if not need.gpus:
            return []
        candidates = (offer for offer in offers.values() if need.accepts(offer.card))
        obstacles = self.board.obstacles(need, candidates)
        if self.policy.rules.short_cards or self.policy.resting:
            obstacles = [
                (offer, self.policy.rule_against(need, offer.card) or why)
                for offer, why in obstacles
            ]
        fitting = [offer for offer, why in obstacles if not why]
        if len(fitting) < need.gpus:
            by_card = [(offer.card, why) for offer, why in obstacles]
            return waits.NoCards(need.gpus, would_share=bool(need.vram), obstacles=by_card)
        return self._choose_within_limits(need, fitting, offers)

    def _limits(self, need: Need, offers: Offers) -> dict[waits.Setting, placement.Limit]:
        """Return the limits on cards that bind the job, by the setting that gives each."""
        # Cards that are kept for this queue's overdue jobs count as in use already.
        kept: set[str] = set()
        for reservation in self.board.binding_reservations(need):
            if isinstance(reservation.owner, waits.Kept):
                kept |= reservation.cards
        limits: dict[waits.Setting, placement.Limit] = {
            "site max": placement.Limit(self._cards_of_user(offers) | kept, self.policy.site_max)
        }
        if not need.preemptible:
            in_use = self._cards_of_ordinary_jobs(offers) | kept
            of_user = in_use | self._cards_of_ordinary_siblings
            limits["guaranteed"] = placement.Limit(of_user, self.policy.rules.guaranteed)
            limits["max"] = placement.Limit(in_use, self.policy.max_cards)
        return limits

    def _choose_within_limits(
        self, need: Need, fitting: Sequence[Offer], offers: Offers
    ) -> list[Offer] | waits.CardLimit:
        """Choose among the cards that fit, or say which limit on cards leaves too few."""
        limits = self._limits(need, offers)
        rules = self.policy.rules
        # A short job leaves the other cards to those that may have no others.
        for_short_jobs = [offer for offer in fitting if offer.card.uuid in rules.short_cards]
        choices = (
            [for_short_jobs, fitting] if for_short_jobs and rules.is_short(need) else [fitting]
        )
        for choice in choices:
            chosen = placement.choose(need, choice, [*limits.values()], self.policy.keeps_order)
            if len(chosen) == need.gpus:
                return chosen
        for setting, limit in limits.items():
            if len(placement.choose(need, fitting, [limit])) < need.gpus:
                return waits.CardLimit(int(limit.most), setting)
        setting = min(limits, key=lambda each: limits[each].most)  # Only together are they short.
        return waits.CardLimit(int(limits[setting].most), setting)

    def take(self, job: int, need: Need, found: Found) -> bool:
        """Give the job what it needs. Return False if it must wait for preempted jobs to go."""
        has_room_on_host = not self.board.victims or self.host.has_room_now(need)
        self._running_by_batch[need.batch] += 1
        self.host.add(Occupant(need, self._now))
        if need.gpus:
            self.rivals.count_as_mine(need, found.cards)
        move_in = partial(placement.move_in, need, job=job, now=self._now)
        return self.board.give(found, move_in) and has_room_on_host

    def yield_ram(self) -> None:
        """Preempt the jobs whose host memory the ordinary jobs of other queues wait for."""
        for want in self._ram_wants:
            found = self.board.find(partial(self._room_for_ram, want.size), may_preempt=True)
            if isinstance(found, Found):
                self.board.give(found, promise=lambda offer: offer)

    def _room_for_ram(
        self, size: int, offers: Offers, gone: Sequence[Holder]
    ) -> list[Offer] | waits.Wait:
        return [] if size <= self.host.free_ram(gone) else waits.NoRam(size)

    def _gathering(self, need: Need) -> Gathering | None:
        """Return the cards that would be kept for the job, or None if none would."""
        if self._barrier(need) or not self._fits_beside_servers(need):
            return None
        cards = (uuid for uuid in self.board.offers if self.may_use(need, uuid))
        return self.board.soonest(need, cards, self._servers)

    def may_use(self, need: Need, uuid: str) -> bool:
        card = self.board.offers[uuid].card
        return need.accepts(card) and self.policy.rules.lets_use(need, uuid)

    def is_worth_clearing_cards(self, need: Need, since: float) -> bool:
        """Return whether the job's wait has cost more than keeping cards idle for it would.

        A person's time is always worth more.
        """
        if not need.gpus or need.is_for_a_person:
            return bool(need.gpus)
        gathering = self._gathering(need) if self.board.knows_an_end else None
        if gathering is None:
            return False
        cards = sum(placement.share_of(need, self.board.offers[uuid]) for uuid in gathering.cards)
        return cards * (self._now - since) >= gathering.idle_seconds

    def reserve(self, job: int, need: Need, cards_only: bool) -> str | None:
        """Keep for an overdue job the cards, slots and host memory that come free soonest.

        If that would be in vain, return the name of the user whose turn comes first.
        """
        gathering = self._gathering(need)
        if gathering is None:
            return None
        # Other users' queues work out what this one keeps, and they know only of `soonest`.
        is_unknown = gathering.idle_seconds == math.inf
        if is_unknown and need.gpus > 1 and not self._do_others_wait:
            gathering = self._cards_of_one_job(need) or gathering
        if overtaker := self.rivals.overtaker(gathering.cards):
            return overtaker.name
        reservation = Reservation(waits.Kept(job), gathering.cards, gathering.ready_at)
        if not cards_only:
            reservation = reservation._replace(
                ready_at=max(gathering.ready_at, self.host.free_at(need)),
                slots=need.slots,
                group=need.group,
                ram=need.ram,
            )
        self.board.reservations.append(reservation)
        return None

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
        by_site = self._most_by_site - len(self._cards_of_ordinary_siblings)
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
            accepted = (uuid for uuid in cards if self.may_use(need, uuid))
            if gathering := self.board.soonest(need, accepted, self._servers):
                return gathering
        return None
