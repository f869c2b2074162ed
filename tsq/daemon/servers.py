"""Keeps servers and the jobs that need them from waiting for each other for ever."""

from collections.abc import Collection, Iterable, Sequence

from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Record, Task
from tsq.core.schedule.machine import Resident, fit_together
from tsq.core.schedule.needs import Need
from tsq.core.schedule.waits import group_flag
from tsq.core.text import count, name_jobs
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.shared import Shared
from tsq.index.schema import IS_UNFINISHED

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
        return server

    def _leave_room(self, servers: Sequence[Resident], client: Need) -> bool:
        if not client.traits.uses_this_machine:
            return True
        idle, client = self._fleet.idle_offers(), client._replace(max_parallel=0)
        if not idle:  # The cards are not known yet.
            servers = [each._replace(need=each.need._replace(gpus=0)) for each in servers]
            client = client._replace(gpus=0)
        return fit_together([*servers, Resident(_CLIENT, client)], idle, self._shared.policy)

    def _check_room(self, server: Record, client: Need) -> None:
        if self._leave_room([_resident(server)], client):
            return
        slots, wanted = self._shared.policy.slots_of(client.group), client.slots
        wanted += server.task.slots_taken * (server.task.group == client.group)
        if wanted > slots:
            mend = f"run tsq slots {wanted}{group_flag(client.group)}, or use -N 0"
            why = f"they take {count(wanted, 'slot')} of {slots}; {mend}"
        elif server.task.ram + client.ram > self._shared.policy.ram:
            why = "their --ram together is more than this machine has"
        else:
            why = "it leaves no room on the GPUs; give both a --vram, or use fewer or other cards"
        raise TsqError(
            f"the server, job {server.id}, and its client could never run at once: {why}"
        )

    def check_client(self, task: Task, parents: Collection[int]) -> None:
        """A client may wait for other clients, but for nothing that waits for the server's end."""
        assert task.server is not None
        if not (server := self._index.find(task.server)):
            return
        others = self._index.graph.descendants([server.id], through_servers=False)
        if not {server.id, *others}.isdisjoint(parents):
            raise TsqError(f"that would wait for job {server.id} to end, and also need it to run")
        self._check_room(server, Need.of(task, 0))
        earlier = self._index.among(
            [*parents, *self._index.graph.open_ancestors(parents)], IS_UNFINISHED
        )
        if server.state == "running" and (job := self._crowded_out([_resident(server)], earlier)):
            raise TsqError(
                f"that would wait for job {job}, which has no room while the server runs; "
                f"add the server with --hold, and release it after its clients"
            )

    def check_edit(self, job: Record, task: Task, parents: Collection[int]) -> None:
        if task.server is not None:
            self.check_client(task, parents)
        for client in self._index.needs_of(self._index.graph.clients(job.id)) if task.ready else ():
            self._check_room(job._replace(task=task), client)

    def _crowded_out(self, servers: Sequence[Resident], ids: Iterable[int]) -> int | None:
        """One of these jobs that could not run beside those servers."""
        needs = self._index.needs_of({*ids} - {each.job for each in servers})
        return next((j for need, j in needs.items() if not self._leave_room(servers, need)), None)

    def in_the_way_of(self, job: Record, cards: Sequence[str]) -> int | None:
        """A job that this server would leave no room, while a server waits for it."""
        running = [each for each in self._index.running() if each.task.ready and not each.stop]
        servers = [*map(_resident, running), _resident(job)._replace(cards=cards)]
        clients = [client for each in servers for client in self._index.graph.clients(each.job)]
        return self._crowded_out(servers, [*clients, *self._index.graph.open_ancestors(clients)])


def check_is_up(server: Record) -> None:
    if server.outcome or (server.stop and server.stop.then != "requeue"):
        how = "has ended;" if server.outcome else "is ending; after that,"
        raise TsqError(
            f"the server, job {server.id}, {how} tsq retry --force {server.id} starts it again"
        )
