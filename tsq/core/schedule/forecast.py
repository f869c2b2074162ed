"""Runs the scheduler forward, over jobs whose lengths are estimates."""

import bisect
import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule.estimates import Estimate, Span
from tsq.core.schedule.machine import Resident, with_tenants
from tsq.core.schedule.needs import Need
from tsq.core.schedule.pool import Occupant, Policy
from tsq.core.schedule.scheduler import Start, Waiting, schedule


class Coming(NamedTuple):
    """A job that waits."""

    place: Waiting
    need: Need
    batch: int
    takes: Estimate
    parents: Collection[int] = ()  # It never starts if one of them is not in the forecast.
    not_before: float = 0
    server: int | None = None


class Going(NamedTuple):
    """A job that runs. A server has no end of its own: it goes when its last client does."""

    resident: Resident
    ends_at: float
    is_limit: bool = False
    server: int | None = None


class _Future:
    def __init__(self, idle: Sequence[Offer], policy: Policy, now: float) -> None:
        self._idle = {offer.card.uuid: offer for offer in idle}
        self._offers, self._policy, self._now = dict(self._idle), policy, now
        self._residents: dict[int, Resident] = {}
        self._coming: dict[int, Coming] = {}
        self._lines = defaultdict[Need, list[Waiting]](list)
        self._awaits: dict[int, set[int]] = {}
        self._children = defaultdict[int, list[int]](list)
        self._clients = defaultdict[int, set[int]](set)
        self._events: list[tuple[float, int]] = []  # A job ends, or its delay does.
        self._is_limit = False
        self.spans: dict[int, Span] = {}

    def settle(self, going: Going) -> None:
        job = going.resident.job
        self._residents[job] = going.resident
        self.spans[job] = Span(going.resident.started_at, going.ends_at, going.is_limit)
        self._update_cards(going.resident)
        if going.server is not None:
            self._clients[going.server].add(job)
        if going.ends_at < math.inf:
            heapq.heappush(self._events, (going.ends_at, job))

    def expect(self, coming: Coming) -> None:
        job = coming.place.job
        self._coming[job], self._awaits[job] = coming, set(coming.parents)
        for parent in coming.parents:
            self._children[parent].append(job)
        if coming.server is not None:
            self._clients[coming.server].add(job)
        self._line_up(job, coming.place.since)

    def _line_up(self, job: int, since: float) -> None:
        coming = self._coming[job]
        if self._awaits[job]:
            return
        if coming.not_before > self._now:
            heapq.heappush(self._events, (coming.not_before, job))
        else:
            bisect.insort(self._lines[coming.need], coming.place._replace(since=since))

    def _update_cards(self, moved: Resident) -> None:
        for uuid in self._idle.keys() & (moved.cards or ()):
            self._offers[uuid] = with_tenants(self._idle[uuid], self._residents.values())

    def _start(self, start: Start) -> None:
        coming, line = self._coming[start.job], self._lines[start.need]
        del line[0]
        if not line:
            del self._lines[start.need]
        cards = [offer.card.uuid for offer in start.offers]
        resident = Resident(start.job, start.need, cards, self._now, coming.batch)
        is_limit = self._is_limit or coming.takes.is_limit
        self.settle(Going(resident, self._now + coming.takes.seconds, is_limit))

    def _end(self, job: int) -> None:
        self._is_limit |= self.spans[job].is_limit
        self.spans[job] = self.spans[job]._replace(end=self._now)
        self._update_cards(self._residents.pop(job))
        for child in self._children[job]:
            self._awaits[child].remove(job)
            self._line_up(child, self._now)
        for server, clients in self._clients.items():
            if job in clients:
                clients.remove(job)
                if not clients and server in self._residents:
                    self._end(server)

    def _start_what_fits(self) -> None:
        while self._lines:
            running = [
                Occupant(
                    each.need, each.started_at, each.batch, job if job in self._clients else None
                )
                for job, each in self._residents.items()
            ]
            offers = list(self._offers.values())
            plan = schedule(self._lines, running, offers, self._policy, self._now)
            for start in plan.starts:
                self._start(start)
            if self._lines.keys() <= plan.reasons.keys() or not plan.starts:
                return

    def run(self) -> None:
        self._start_what_fits()
        while self._events:
            self._now = self._events[0][0]
            while self._events and self._events[0][0] <= self._now:
                if (job := heapq.heappop(self._events)[1]) in self._residents:
                    self._end(job)
                elif job not in self.spans:
                    self._line_up(job, self._now)
            self._start_what_fits()


def forecast(
    going: Sequence[Going],
    coming: Sequence[Coming],
    idle: Sequence[Offer],
    policy: Policy,
    now: float,
) -> dict[int, Span]:
    """When each job starts and ends. One that would not start is left out."""
    future = _Future(idle, policy, now)
    for each in going:
        future.settle(each)
    for job in coming:
        future.expect(job)
    future.run()
    return future.spans
