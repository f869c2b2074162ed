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

# In place of the id of a client, which may not have been added yet.
_NO_ID = -1


def _resident(job: Record) -> Resident:
    """Describe a job by its need, and by its cards if it is running."""
    cards = job.launch.gpu_uuids if job.launch and not job.outcome else None
    return Resident(job.id, Need.of(job.task, job.batch), cards)


class Servers:
    """Checks that each server (`--ready`) leaves room for its clients (`--needs`)."""

    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared = shared
        self._index = shared.index
        self._fleet = fleet

    def named(self, words: Sequence[str]) -> Record:
        """Return the one server that the words of `--needs` select, or refuse them."""
        ids = self._index.select(words)
        if len(ids) != 1:
            raise UsageError(
                f"--needs takes one server, and that is {name_jobs(ids) if ids else 'none'}"
            )
        server = self._index.job(ids[0])
        if not server.task.ready:
            raise TsqError(f"job {server.id} is no server; add it with --ready, or use --after")
        return server

    def _leave_room(self, servers: Sequence[Resident], client: Need) -> bool:
        """Return whether a client could run beside these servers on an otherwise idle machine."""
        if not client.traits.uses_this_machine:
            return True
        client = client._replace(max_parallel=0)
        idle_offers = self._fleet.idle_offers()
        if not idle_offers:  # The cards are not known yet, so only slots and memory can be checked.
            servers = [server._replace(need=server.need._replace(gpus=0)) for server in servers]
            client = client._replace(gpus=0)
        return fit_together([*servers, Resident(_NO_ID, client)], idle_offers, self._shared.policy)

    def _check_room(self, server: Record, client: Need) -> None:
        """Refuse a client that could never run beside its server, and say what is short."""
        if self._leave_room([_resident(server)], client):
            return
        slots = self._shared.policy.slots_of(client.group)
        wanted = client.slots
        if server.task.group == client.group:
            wanted += server.task.slots_taken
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
        """Refuse a client of a server if it could never start.

        It may wait for other clients, but for nothing that waits for the server's end, and for
        nothing that has no room while the server runs.
        """
        assert task.server is not None
        server = self._index.find(task.server)
        if server is None:
            return
        after_the_server = self._index.graph.descendants(
            [server.id], kinds=("after", "after_each", "after_any")
        )
        if not {server.id, *after_the_server}.isdisjoint(parents):
            raise TsqError(f"that would wait for job {server.id} to end, and also need it to run")
        self._check_room(server, Need.of(task, batch=0))
        if server.state != "running":
            return
        ancestors = [*parents, *self._index.graph.open_ancestors(parents)]
        must_run_first = self._index.among(ancestors, IS_UNFINISHED)
        if job := self._crowded_out([_resident(server)], must_run_first):
            raise TsqError(
                f"that would wait for job {job}, which has no room while the server runs; "
                f"add the server with --hold, and release it after its clients"
            )

    def check_edit(self, job: Record, task: Task, parents: Collection[int]) -> None:
        """Refuse a new task for a server or a client if the two could no longer run together."""
        if task.server is not None:
            self.check_client(task, parents)
        if task.ready:
            edited_server = job._replace(task=task)
            for need in self._index.needs_of(self._index.graph.clients(job.id)):
                self._check_room(edited_server, need)

    def _crowded_out(self, servers: Sequence[Resident], ids: Iterable[int]) -> int | None:
        """Return one of these jobs that could not run beside the servers, or None if all could."""
        others = set(ids) - {server.job for server in servers}
        for need, job in self._index.needs_of(others).items():
            if not self._leave_room(servers, need):
                return job
        return None

    def in_the_way_of(self, job: Record, cards: Sequence[str]) -> int | None:
        """Return a job that would have no room if the server `job` started on these cards.

        Only the clients of servers count, and the jobs that those clients wait for. A server stays
        until its clients have run, so such a job would never get its room.
        """
        servers = [
            _resident(other)
            for other in self._index.running()
            if other.task.ready and not other.stop
        ]
        servers.append(_resident(job)._replace(cards=cards))
        clients: list[int] = []
        for server in servers:
            clients += self._index.graph.clients(server.job)
        return self._crowded_out(servers, [*clients, *self._index.graph.open_ancestors(clients)])


def check_is_up(server: Record) -> None:
    """Refuse a server that has ended, or that is being stopped for good."""
    is_ending = server.stop is not None and server.stop.then != "requeue"
    if server.outcome or is_ending:
        how = "has ended;" if server.outcome else "is ending; after that,"
        raise TsqError(
            f"the server, job {server.id}, {how} tsq retry --force {server.id} starts it again"
        )
