"""Keeps a server from holding cards while its clients wait behind other work.

It starts only once a client could. That client's slot is then kept for it while the server loads.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.job.record import Record
from tsq.core.schedule.needs import Need
from tsq.core.units import MINUTE
from tsq.daemon.lending import Loan, waiting_of
from tsq.daemon.scheduler_input import WaitingLines
from tsq.daemon.shared import Shared

# No server is taken to need longer than this to load.
_LONGEST_LOAD = 5 * MINUTE
# Its clients may be many, so they are not gone through each time that one follows another.
_BETWEEN_CLIENTS = 1


class Review(NamedTuple):
    """What the clients of the servers mean for one pass of the scheduler."""

    too_early: set[int]  # The servers that wait, and are to go on waiting.
    # By its server, each client that waits only for that. It is in line, on paper, for its slots.
    first_clients: dict[int, Record]
    to_put_back: list[Record]  # The servers that run for nothing.


class _Prospect(NamedTuple):
    must_wait: bool  # The server has clients, and none could start.
    client: Record | None = None  # The first that could, if it needs a slot.


def slots_of(client: Record) -> Need:
    return Need(slots=client.task.slots_taken, group=client.task.group)


class EarlyServers:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        # Both by server.
        self._at_work_at: dict[int, float] = {}
        self._useless_since: dict[int, float] = {}

    def review(self, lines: WaitingLines, running: Sequence[Record], loan: Loan) -> Review:
        review = Review(too_early=set(), first_clients={}, to_put_back=[])
        for need, jobs in lines.items():
            for _, server, since in jobs if need.is_server and need.gpus else ():
                # Jobs that have passed the server do not count, or a stream would starve it.
                earlier = [job for job in running if job.launch and job.launch.at < since]
                prospect = self._prospect(server, lines, running, earlier, loan)
                if prospect.must_wait:
                    review.too_early.add(server)
                elif prospect.client:
                    review.first_clients[server] = prospect.client
        self._review_running(review, lines, running, loan)
        return review

    def _review_running(
        self, review: Review, lines: WaitingLines, running: Sequence[Record], loan: Loan
    ) -> None:
        now = time.time()
        at_work = {job.task.server for job in running}
        at_work_before, self._at_work_at = self._at_work_at, {}
        useless_before, self._useless_since = self._useless_since, {}
        for server in running:
            if not (server.task.ready and server.task.gpus and server.launch) or server.stop:
                continue
            at_work_at = now if server.id in at_work else at_work_before.get(server.id, 0)
            self._at_work_at[server.id] = at_work_at
            if now < at_work_at + _BETWEEN_CLIENTS:
                self._shared.wakeups.wake_in(_BETWEEN_CLIENTS)
                continue
            prospect = self._prospect(server.id, lines, running, running, loan)
            is_loading = not server.serves_on and now < server.launch.at + _LONGEST_LOAD
            if prospect.must_wait:
                self._useless_since[server.id] = useless_before.get(server.id, now)
                if self._has_idled_too_long(server, now):
                    review.to_put_back.append(server)
            elif prospect.client and is_loading:
                review.first_clients[server.id] = prospect.client

    def _prospect(
        self,
        server: int,
        lines: WaitingLines,
        running: Sequence[Record],
        in_the_way: Sequence[Record],
        loan: Loan,
    ) -> _Prospect:
        """Look at a server's clients. The running jobs `in_the_way` count whatever their rank."""
        index = self._shared.index
        first = index.graph.first_free_client(server)
        if first is None:
            return _Prospect(must_wait=bool(index.graph.clients(server, limit=1)))
        client = index.job(first)
        if not client.task.slots_taken or client.id in loan.awaited:
            return _Prospect(must_wait=False)
        group, rank = client.task.group, waiting_of(client).rank
        taken = client.task.slots_taken
        for job in running:
            is_ahead = (-job.priority, job.position) < rank or job in in_the_way
            gives_way = job.task.ready or job.task.preemptible or job.id in loan.awaited
            is_here = job.task.group == group and job.task.traits.uses_this_machine
            if is_ahead and is_here and not gives_way:
                taken += job.task.slots_taken
        for need, jobs in lines.items():
            if need.group == group and need.traits.uses_this_machine and not need.is_server:
                ahead = [job for job in jobs if job.rank < rank and job.job not in loan.awaited]
                taken += need.slots * len(ahead)
        return _Prospect(taken > self._shared.policy.slots_of(group), client)

    def _has_idled_too_long(self, server: Record, now: float) -> bool:
        """Return whether the server has been of no use for longer than it can take to load."""
        assert server.launch
        since = self._useless_since[server.id]
        self._shared.wakeups.wake_in(1)
        return now - since >= min(since - server.launch.at, _LONGEST_LOAD)
