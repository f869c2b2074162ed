"""Keeps a server from holding cards while its clients wait behind other work.

It starts only once a client could. That client's slot is then kept for it while the server loads.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.job.record import Record
from tsq.core.schedule.needs import Need
from tsq.core.schedule.scheduler import Waiting
from tsq.core.units import MINUTE
from tsq.daemon.lending import waiting_of
from tsq.daemon.scheduler_input import WaitingLines
from tsq.daemon.shared import Shared

# No server is taken to need longer than this to load.
_LONGEST_LOAD = 5 * MINUTE


class Review(NamedTuple):
    """What the clients of the servers mean for one pass of the scheduler."""

    too_early: set[int]  # The servers that wait, and are to go on waiting.
    # By its server, each client that waits only for that. It is in line, on paper, for its slots.
    first_clients: dict[int, Record]
    to_put_back: list[Record]  # The servers that run for nothing.


def slots_of(client: Record) -> Need:
    return Need(slots=client.task.slots_taken, group=client.task.group)


class EarlyServers:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._useless_since: dict[int, float] = {}

    def review(self, lines: WaitingLines, running: Sequence[Record]) -> Review:
        review = Review(too_early=set(), first_clients={}, to_put_back=[])
        waiting = [
            each.job for need in lines if need.is_server and need.gpus for each in lines[need]
        ]
        up = {job.id: job for job in running if job.task.ready and job.task.gpus and not job.stop}
        useless_before, self._useless_since = self._useless_since, {}
        graph, now = self._shared.index.graph, time.time()
        for server in (*waiting, *up):
            if not graph.clients(server, limit=1) or graph.clients(server, "state = 'running'", 1):
                continue
            first = graph.first_free_client(server)
            client = None if first is None else self._shared.index.job(first)
            if client and not self._is_behind_others(client, lines, running):
                if client.task.slots_taken and not (server in up and up[server].serves_on):
                    review.first_clients[server] = client
            elif server not in up:
                review.too_early.add(server)
            else:
                self._useless_since[server] = useless_before.get(server, now)
                if self._has_idled_too_long(up[server], now):
                    review.to_put_back.append(up[server])
        return review

    def _is_behind_others(
        self, client: Record, lines: WaitingLines, running: Sequence[Record]
    ) -> bool:
        """Return whether jobs that are ahead of the client in the queue take the slots it needs."""
        if not client.task.slots_taken:
            return False
        group, place = client.task.group, waiting_of(client)
        ahead: list[tuple[Waiting, int]] = [
            (Waiting((-job.priority, job.position), job.id, 0), job.task.slots_taken)
            for job in running
            if job.task.group == group and job.task.traits.uses_this_machine and not job.task.ready
        ]
        for need, jobs in lines.items():
            if need.group == group and need.traits.uses_this_machine and not need.is_server:
                ahead += ((job, need.slots) for job in jobs)
        taken = sum(slots for job, slots in ahead if job.rank < place.rank)
        return taken + client.task.slots_taken > self._shared.policy.slots_of(group)

    def _has_idled_too_long(self, server: Record, now: float) -> bool:
        """Return whether the server has been of no use for longer than it can take to load."""
        assert server.launch
        since = self._useless_since[server.id]
        self._shared.wakeups.wake_in(1)
        return now - since >= min(since - server.launch.at, _LONGEST_LOAD)
