"""Forecasts when jobs start and end, by running the scheduler forward over estimated lengths."""

import bisect
import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Holder, Neighbours
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule.estimates import Estimate, Span
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.machine import Resident, with_tenants
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import share_of
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.scheduler import ALONE, Start, Waiting, schedule


class WaitingJob(NamedTuple):
    """A job that waits."""

    place: Waiting
    need: Need
    batch: int
    takes: Estimate
    parents: Collection[int] = ()  # It never starts if one of them is not in the forecast.
    not_before: float = 0
    server: int | None = None  # The server that it needs.


class RunningJob(NamedTuple):
    """A job that runs. A server has no end of its own: it goes when its last client does."""

    resident: Resident
    ends_at: float
    is_limit: bool = False  # `ends_at` rests on a time limit, so it may well end sooner.
    server: int | None = None  # The server that it needs.


class _Future:
    """A simulated machine, whose clock jumps from one event to the next."""

    def __init__(self, idle: Sequence[Offer], policy: Policy, now: float) -> None:
        self._policy = policy
        self._now = now
        self._idle = {offer.card.uuid: offer for offer in idle}
        self._offers = dict(self._idle)
        self._residents: dict[int, Resident] = {}
        self._coming: dict[int, WaitingJob] = {}
        self._lines = defaultdict[Need, list[Waiting]](list)
        self._unfinished_parents: dict[int, set[int]] = {}
        self._children = defaultdict[int, list[int]](list)
        self._clients = defaultdict[int, set[int]](set)  # By server.
        # A heap of (moment, job). At that moment the job ends, or its delay does.
        self._events: list[tuple[float, int]] = []
        # Once a job has ended at its time limit, every later start rests on that limit.
        self._rests_on_a_limit = False
        self.spans: dict[int, Span] = {}

    def add_running(self, going: RunningJob) -> None:
        job = going.resident.job
        self._residents[job] = going.resident
        self.spans[job] = Span(going.resident.started_at, going.ends_at, going.is_limit)
        self._update_cards(going.resident)
        if going.server is not None:
            self._clients[going.server].add(job)
        if going.ends_at < math.inf:
            heapq.heappush(self._events, (going.ends_at, job))

    def add_waiting(self, coming: WaitingJob) -> None:
        job = coming.place.job
        self._coming[job] = coming
        self._unfinished_parents[job] = set(coming.parents)
        for parent in coming.parents:
            self._children[parent].append(job)
        if coming.server is not None:
            self._clients[coming.server].add(job)
        self._line_up(job, coming.place.since)

    def run(self) -> None:
        """Play out every event, and fill in `spans`."""
        self._start_what_fits()
        while self._events:
            self._now = self._next_event_at()
            while self._events and self._next_event_at() <= self._now:
                _, job = heapq.heappop(self._events)
                if job in self._residents:
                    self._end(job)
                elif job not in self.spans:  # It has not started, so its delay is over.
                    self._line_up(job, self._now)
            self._start_what_fits()

    def _next_event_at(self) -> float:
        moment, _ = self._events[0]
        return moment

    def _line_up(self, job: int, since: float) -> None:
        """Put the job in its line, unless a parent or a delay still holds it back."""
        if self._unfinished_parents[job]:
            return
        coming = self._coming[job]
        if coming.not_before > self._now:
            heapq.heappush(self._events, (coming.not_before, job))
        else:
            bisect.insort(self._lines[coming.need], coming.place._replace(since=since))

    def _update_cards(self, moved: Resident) -> None:
        """Work out again the cards of a job that has just started or ended."""
        for uuid in self._idle.keys() & (moved.cards or ()):
            self._offers[uuid] = with_tenants(self._idle[uuid], self._residents.values())

    def _occupants(self) -> list[Occupant]:
        occupants = []
        for job, resident in self._residents.items():
            server = job if job in self._clients else None
            occupants.append(Occupant(resident.need, resident.started_at, resident.batch, server))
        return occupants

    def _holders(self) -> list[Holder]:
        """Describe the jobs on the cards as a notice would, with when each should end."""
        holders = []
        for job, resident in self._residents.items():
            for uuid in self._idle.keys() & (resident.cards or ()):
                share = share_of(resident.need, self._idle[uuid])
                end = self.spans[job].end
                holders.append(Holder(0, job, uuid, share, is_ours=True, likely_end=end))
        return holders

    def _start_what_fits(self) -> None:
        """Run the scheduler until every line is held up. One pass starts only so many jobs."""
        while self._lines:
            offers = list(self._offers.values())
            # Only with several lines can one job pass another, so that cards may be kept.
            known = Neighbours(holders=self._holders()) if len(self._lines) > 1 else ALONE
            plan = schedule(self._lines, self._occupants(), offers, self._policy, self._now, known)
            for start in plan.starts:
                self._start(start)
            are_all_held_up = self._lines.keys() <= plan.reasons.keys()
            if are_all_held_up or not plan.starts:
                return

    def _start(self, start: Start) -> None:
        line = self._lines[start.need]
        del line[0]
        if not line:
            del self._lines[start.need]
        coming = self._coming[start.job]
        cards = [offer.card.uuid for offer in start.offers]
        resident = Resident(start.job, start.need, cards, started_at=self._now, batch=coming.batch)
        ends_at = self._now + coming.takes.seconds
        is_limit = self._rests_on_a_limit or coming.takes.is_limit
        self.add_running(RunningJob(resident, ends_at, is_limit))

    def _end(self, job: int) -> None:
        span = self.spans[job]
        if span.is_limit:
            self._rests_on_a_limit = True
        self.spans[job] = span._replace(end=self._now)
        self._update_cards(self._residents.pop(job))
        for child in self._children[job]:
            self._unfinished_parents[child].remove(job)
            self._line_up(child, self._now)
        for server, clients in self._clients.items():
            if job in clients:
                clients.remove(job)
                if not clients and server in self._residents:
                    self._end(server)


def forecast(
    going: Sequence[RunningJob],
    coming: Sequence[WaitingJob],
    idle: Sequence[Offer],
    policy: Policy,
    now: float,
) -> dict[int, Span]:
    """Return when each job starts and ends, by id. A job that would not start is left out."""
    future = _Future(idle, policy, now)
    for running in going:
        future.add_running(running)
    for waiting in coming:
        future.add_waiting(waiting)
    future.run()
    return future.spans
