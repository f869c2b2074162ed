"""Decides which waiting jobs start now, and why the others do not."""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Neighbours, RamWant, Want
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import waits
from tsq.core.schedule.board import Found
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import fits_once_tenants_leave
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.pool import Pool

# Keeps each cycle of the daemon short, so that requests are answered in between.
MAX_STARTS = 32
ALONE = Neighbours()


class Waiting(NamedTuple):
    """A job's place in its line. The first to go sorts first."""

    rank: tuple[int, int]  # Lowest first: the priority negated, then the place in the queue.
    job: int
    since: float

    @property
    def priority(self) -> int:
        negated_priority, _ = self.rank
        return -negated_priority

    @property
    def is_urgent(self) -> bool:
        _, position = self.rank
        return position < 0


class Start(NamedTuple):
    """A job that is to start now, with the cards that it gets."""

    job: int
    need: Need
    offers: Sequence[Offer]


class Plan(NamedTuple):
    """What one pass of the scheduler has decided."""

    starts: list[Start]
    reasons: dict[Need, waits.Wait]  # Why each line that was held up waits.
    preempt: list[int]  # This queue's jobs that are in the way of an ordinary one.
    offered: set[int]  # The other users for whom cards were left.
    ram_want: RamWant | None = None  # The first ordinary job that lacks only host memory.


class _Head(NamedTuple):
    """The front of a line."""

    first: Waiting
    need: Need
    rest: Iterator[Waiting]


def _has_waited_long(job: Waiting, policy: Policy, now: float) -> bool:
    return now - job.since >= policy.reserve_after


def _widest_overdue(heads: Sequence[_Head], policy: Policy, now: float) -> _Head:
    """Return the head that gets first refusal of the free cards. It is usually the front one.

    Cards freed together are costly to gather again, so an overdue wide job may take them before
    narrower jobs split them up. It never passes a higher priority, an urgent job, or a job that
    has waited `reserve_after` longer; so only so many can pass any one job.
    """
    front = heads[0]
    if front.first.is_urgent:
        return front
    priority = front.first.priority
    cutoff = min(now - policy.reserve_after, front.first.since + policy.reserve_after)
    peers = [
        head for head in heads if head.first.since <= cutoff and head.first.priority == priority
    ]

    def widest_first(head: _Head) -> tuple[int, Waiting]:
        width = max(head.need.gpus, 1)
        return -width, head.first

    return min([front, *peers], key=widest_first)


class _Pass:
    """One pass of the scheduler over the waiting lines."""

    def __init__(self, pool: Pool, now: float) -> None:
        self._pool = pool
        self._policy = pool.policy
        self._now = now
        self._heads: list[_Head] = []  # In rank order.
        self.starts: list[Start] = []
        self.reasons: dict[Need, waits.Wait] = {}
        self.ram_want: RamWant | None = None

    def go_through(self, lines: Mapping[Need, Iterable[Waiting]]) -> None:
        """Start jobs in rank order. A job that must wait holds up only its own line."""
        for need, jobs in lines.items():
            self._add_head(need, iter(jobs))
        if not self._heads:
            return
        widest = _widest_overdue(self._heads, self._policy, self._now)
        if widest is not self._heads[0]:
            # Other queues know only of the rank order, so nothing is preempted out of it.
            self._try_to_place(widest, may_preempt=False)
        while self._heads and len(self.starts) < MAX_STARTS:
            if why := self._try_to_place(self._heads[0], may_preempt=True):
                self._hold_up(self._heads.pop(0), why)

    def _add_head(self, need: Need, line: Iterator[Waiting]) -> None:
        """Put the next job of this line among the heads, if it has one."""
        if first := next(line, None):
            bisect.insort(self._heads, _Head(first, need, line))

    def _try_to_place(self, head: _Head, may_preempt: bool) -> waits.Wait | None:
        """Place the job and move its line up, or else return why it must wait."""
        found = self._pool.place(head.need, head.first.since, may_preempt)
        if not isinstance(found, Found):
            return found
        self._heads.remove(head)
        can_start_now = self._pool.take(head.first.job, head.need, found)
        if can_start_now:
            self.starts.append(Start(head.first.job, head.need, found.cards))
        else:
            self.reasons[head.need] = waits.Preempting()
            self._note_ram_want(head)
        self._add_head(head.need, head.rest)
        return None

    def _note_ram_want(self, head: _Head) -> None:
        if head.need.ram and not head.need.preemptible and not self.ram_want:
            self.ram_want = RamWant("", head.need.ram, self._pool.host.ram_turn(head.first.since))

    def _hold_up(self, head: _Head, why: waits.Wait) -> None:
        """Note why a line waits, and keep room for its first job if that is overdue."""
        if not head.need.preemptible:
            if isinstance(why, waits.NoRam) and self._pool.has_cards_for(head.need):
                self._note_ram_want(head)
            overtaker = self._keep_room(head, lacks_cards=isinstance(why, waits.NoCards))
            if overtaker and isinstance(why, waits.NoCards):
                why = why._replace(turn=f"{overtaker}'s")
        self.reasons.setdefault(head.need, why)

    def _keep_room(self, head: _Head, lacks_cards: bool) -> str | None:
        """Return what `Pool.reserve` does, if the job is overdue."""
        if _has_waited_long(head.first, self._policy, self._now):
            return self._pool.reserve(head.first.job, head.need, cards_only=False)
        if lacks_cards and self._pool.is_worth_clearing_cards(head.need, head.first.since):
            return self._pool.reserve(head.first.job, head.need, cards_only=True)
        return None


def schedule(
    lines: Mapping[Need, Iterable[Waiting]],
    running: Sequence[Occupant],
    offers: Sequence[Offer],
    policy: Policy,
    now: float,
    neighbours: Neighbours = ALONE,
) -> Plan:
    """Decide which jobs start now, and on which cards. Each line must be in rank order.

    Ordinary jobs go first, taking turns with other users'. Preemptible jobs get what is left.
    """
    ordinary = {need: jobs for need, jobs in lines.items() if not need.preemptible}
    preemptible = {need: jobs for need, jobs in lines.items() if need.preemptible}
    pool = Pool(running, offers, policy, neighbours, now)
    this_pass = _Pass(pool, now)
    this_pass.go_through(ordinary)
    # Even if no preemptible job waits, one that runs may be in another user's way.
    if (preemptible or pool.board.preemptible) and len(this_pass.starts) < MAX_STARTS:
        pool.rivals.play_all()
        pool.yield_ram()
        this_pass.go_through(preemptible)
    return Plan(
        starts=this_pass.starts,
        reasons=this_pass.reasons,
        preempt=[victim.job for victim in pool.board.victims if victim.is_ours],
        offered=pool.rivals.offered,
        ram_want=this_pass.ram_want,
    )


def wants(
    lines: Mapping[Need, Sequence[Waiting]], pool: Pool, usable: Sequence[Offer], now: float
) -> dict[Need, Want]:
    """Return what to tell other queues: the lines that only cards hold back, in rank order.

    `usable` are the cards as they would be with no other queue's job on them.
    """
    found = {}
    spare_cards = pool.spare_cards
    heads = sorted((jobs[0], need) for need, jobs in lines.items() if jobs)
    for first, need in heads:
        if need.preemptible or not 0 < need.gpus <= spare_cards:
            continue
        cards = [
            offer.card.uuid
            for offer in usable
            if need.accepts(offer.card) and fits_once_tenants_leave(need, offer)
        ]
        rules = pool.policy.rules
        cards = [uuid for uuid in cards if rules.lets_use(need, uuid)]
        cards.sort(key=lambda uuid: uuid not in rules.short_cards)
        could_start = int(min(len(lines[need]), pool.room_for(need)))
        if could_start > 0 and len(cards) >= need.gpus:
            is_overdue = _has_waited_long(first, pool.policy, now)
            found[need] = Want(
                gpus=need.gpus,
                vram=need.vram,
                cards=cards,
                since=first.since,
                is_overdue=is_overdue or pool.is_worth_clearing_cards(need, first.since),
                jobs=could_start,
                seconds=need.seconds,
                is_auto=bool(need.family),
            )
    return found
