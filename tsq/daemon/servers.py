"""Keeps servers and the jobs that need them from waiting for each other for ever."""

from collections.abc import Collection, Sequence

from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Record, Task
from tsq.core.schedule.machine import Resident, fit_together
from tsq.core.schedule.needs import Need
from tsq.core.text import count, name_jobs
from tsq.daemon.fleet import Fleet
from tsq.daemon.shared import Shared

_CLIENT = -1


def _resident(job: Record) -> Resident:
    cards = job.launch.gpu_uuids if job.launch and not job.outcome else None
    return Resident(job.id, Need.of(job.task, job.batch), cards)


class Servers:
    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared, self._index, self._fleet = shared, shared.index, fleet

    def named(self, words: Sequence[str]) -> Record:
        if len(ids := self._index.select(words)) != 1:
            raise UsageError(f"--needs takes one server, and that is {name_jobs(ids)}")
        server = self._index.job(ids[0])
        if not server.task.ready:
            raise TsqError(f"job {server.id} is no server; add it with --ready, or use --after")
        if server.outcome or server.stop:
            raise TsqError(
                f"the server, job {server.id}, {'has ended' if server.outcome else 'is ending'}; "
                f"tsq retry --force {server.id} starts it again"
            )
        return server

    def _leave_room(self, servers: Sequence[Resident], client: Need) -> bool:
        idle = self._fleet.idle_offers()
        if not idle:  # The cards are not known yet.
            servers = [each._replace(need=each.need._replace(gpus=0)) for each in servers]
            client = client._replace(gpus=0)
        return fit_together([*servers, Resident(_CLIENT, client)], idle, self._shared.policy)

    def check_room(self, server: Record, client: Need) -> None:
        if self._leave_room([_resident(server)], client):
            return
        slots, wanted = self._shared.policy.slots, server.task.slots_taken + client.slots
        if wanted > slots:
            why = (
                f"they take {count(wanted, 'slot')} of {slots}; run tsq slots {wanted}, or use -N 0"
            )
        else:
            why = "it leaves no room on the GPUs; give both a --vram, or use fewer or other cards"
        raise TsqError(
            f"the server, job {server.id}, and its client could never run at once: {why}"
        )

    def check_edit(self, job: Record, task: Task) -> None:
        if task.server is not None and (server := self._index.find(task.server)):
            self.check_room(server, Need.of(task, job.batch))
        for client in self._index.needs_of_clients(job.id) if task.ready else ():
            self.check_room(job._replace(task=task), client)

    def check_order(self, server: int, parents: Collection[int]) -> None:
        """A client may wait for other clients, but for nothing that waits for the server's end."""
        others = self._index.descendants([server], through_servers=False)
        if not {server, *others}.isdisjoint(parents):
            raise TsqError(f"that would wait for job {server} to end, and also need it to run")

    def in_the_way(self, job: Record, cards: Sequence[str]) -> list[int]:
        """The running servers beside which this one would leave some client no room."""
        running = [each for each in self._index.running() if each.task.ready and not each.stop]
        servers = [*map(_resident, running), _resident(job)._replace(cards=cards)]
        clients = {need for each in servers for need in self._index.needs_of_clients(each.job)}
        if running and not all(self._leave_room(servers, need) for need in clients):
            return [each.id for each in running]
        return []
