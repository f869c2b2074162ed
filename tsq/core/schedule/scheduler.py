"""Decides which waiting jobs start now, and why the others do not."""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Neighbours, Want
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import waits
from tsq.core.schedule.board import Found
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import fits_once_tenants_leave
from tsq.core.schedule.pool import Occupant, Policy, Pool

# Bounds one pass, so that requests are answered between passes.
MAX_STARTS = 32
ALONE = Neighbours()


class Waiting(NamedTuple):
    rank: tuple[int, int]  # Lowest first: the priority negated, then the place in the queue.
    job: int
    since: float

    @property
    def is_urgent(self) -> bool:
        return self.rank[1] < 0


class Start(NamedTuple):
    job: int
    need: Need
    offers: Sequence[Offer]


class Plan(NamedTuple):
    starts: list[Start]
    reasons: dict[Need, waits.Wait]
    preempt: list[int]  # This queue's jobs that are in the way of an ordinary one.
    offered: set[int]  # The other users for whom cards were left.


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


class _Pass:
    def __init__(self, pool: Pool, now: float) -> None:
        self._pool, self._policy, self._now = pool, pool.policy, now
        self._heads: list[_Head] = []
        self.starts: list[Start] = []
        self.reasons: dict[Need, waits.Wait] = {}

    def _advance(self, need: Need, line: Iterator[Waiting]) -> None:
        if first := next(line, None):
            bisect.insort(self._heads, _Head(first, need, line))

    def _try(self, head: _Head, may_preempt: bool = True) -> waits.Wait | None:
        if not isinstance(found := self._pool.place(head.need, may_preempt), Found):
            return found
        self._heads.remove(head)
        if self._pool.take(head.first.job, head.need, found):
            self.starts.append(Start(head.first.job, head.need, found.cards))
        else:
            self.reasons[head.need] = waits.Preempting()
        self._advance(head.need, head.rest)
        return None

    def go_through(self, lines: Mapping[Need, Iterable[Waiting]]) -> None:
        """In rank order. A job that must wait holds up only its own line."""
        heads = self._heads
        for need, jobs in lines.items():
            self._advance(need, iter(jobs))
        if heads and (widest := _widest_overdue(heads, self._policy, self._now)) is not heads[0]:
            self._try(widest, may_preempt=False)  # Other queues know only of the rank order.
        while heads and len(self.starts) < MAX_STARTS:
            if why := self._try(head := heads[0]):
                del heads[0]
                self.reasons.setdefault(head.need, why)
                is_overdue = self._now - head.first.since >= self._policy.reserve_after
                if is_overdue and not head.need.preemptible:
                    self._pool.reserve(head.first.job, head.need)


def schedule(
    lines: Mapping[Need, Iterable[Waiting]],
    running: Sequence[Occupant],
    offers: Sequence[Offer],
    policy: Policy,
    now: float,
    neighbours: Neighbours = ALONE,
) -> Plan:
    pool = Pool(running, offers, policy, neighbours, now)
    this = _Pass(pool, now)
    this.go_through({need: jobs for need, jobs in lines.items() if not need.preemptible})
    last = {need: jobs for need, jobs in lines.items() if need.preemptible}
    if (last or pool.board.has_preemptible) and len(this.starts) < MAX_STARTS:
        pool.rivals.go_all()
        this.go_through(last)
    preempt = [each.job for each in pool.board.victims if each.is_ours]
    return Plan(this.starts, this.reasons, preempt, pool.rivals.offered)


def wants(
    lines: Mapping[Need, Sequence[Waiting]], pool: Pool, usable: Sequence[Offer], now: float
) -> dict[Need, Want]:
    """What to tell other queues, in rank order: the lines that nothing but cards holds back.

    `usable` are the cards as they would be with no other queue's job on them.
    """
    found, spare = {}, pool.spare_cards
    for first, need in sorted((jobs[0], need) for need, jobs in lines.items() if jobs):
        if not 0 < need.gpus <= spare or need.preemptible:
            continue
        candidates = (each for each in usable if need.accepts(each.card))
        cards = [each.card.uuid for each in candidates if fits_once_tenants_leave(need, each)]
        if (most := int(min(len(lines[need]), pool.room_for(need)))) > 0 and len(
            cards
        ) >= need.gpus:
            is_overdue = now - first.since >= pool.policy.reserve_after
            found[need] = Want(
                need.gpus,
                need.vram,
                cards,
                first.since,
                is_overdue,
                most,
                need.seconds,
                bool(need.family),
            )
    return found
