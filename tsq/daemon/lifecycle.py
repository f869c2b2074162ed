"""Stores the changes that `step` decides, and performs their effects."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import assert_never

from tsq.attempt.directory import Attempt, limits_of
from tsq.core.backends import BackendName
from tsq.core.job import changes, events
from tsq.core.job.record import Record, Stop
from tsq.core.job.step import Facts, server_loss
from tsq.core.text import count
from tsq.daemon.backends.base import Backend
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.hooks import Hooks
from tsq.daemon.shared import Shared
from tsq.home import contexts
from tsq.index.facts import Fact
from tsq.index.plans import Move, Planner, moves
from tsq.index.schema import IS_UNFINISHED

_SKIPS_PER_CYCLE = 2000
# The servers that were to have clients, all of which `--once` left out.
_SPARED = Fact("spared_servers", list[int], [])


class _Followups:
    """What is done once for all the jobs of one command."""

    def __init__(self) -> None:
        self.parents: dict[int, Record] = {}  # Whose dependents are to be told.
        self.to_check: list[int] = []
        self.to_forgive: list[int] = []
        self.contexts: set[str] = set()
        self.servers_lost: list[Record] = []
        self.servers_put_back: list[Record] = []
        self.servers_to_review: set[int] = set()
        self.sweeps_to_hold: dict[int, int] = {}  # How many have failed, by batch.


class Lifecycle:
    def __init__(
        self, shared: Shared, fleet: Fleet, hooks: Hooks, backends: Mapping[BackendName, Backend]
    ) -> None:
        self._shared, self._index = shared, shared.index
        self._fleet, self._hooks, self._backends = fleet, hooks, backends

    @property
    def facts(self) -> Facts:
        """What `step` must know of the machine. To it, a card outside `allow` is disabled."""
        allows = self._shared.settings.allows
        cards = self._fleet.cards
        return Facts([card if allows(card) else card._replace(disabled=True) for card in cards])

    def move(self, job: Record, event: events.Event) -> Record:
        """Apply one event to one job, and return the job as it has become."""
        planned = list(moves([(job, event, ())], self.facts))
        self.apply(planned)
        return planned[0].change.job if planned else job

    def apply(self, planned: Iterable[Move]) -> list[int]:
        """Store these moves, perform their effects, and return the ids of the jobs that moved."""
        moved, later = [], _Followups()
        for move in planned:
            moved += move.ids
            before, change, alike = move
            # Before their rows are overwritten.
            if alike and any(isinstance(each, changes.Archive) for each in change.effects):
                self._index.archive_rows(alike)
            self._index.save(before, change.job, alike)
            self._log(before, change.job)
            for effect in change.effects:
                self._perform(effect, move, later)
        dependencies = self._index.dependencies
        dependencies.settle(later.parents.values())
        dependencies.forgive(later.to_forgive)
        dependencies.recheck(later.to_check)
        for name in later.contexts:
            self._shared.on_commit(partial(self._drop_context, name))
        for server in later.servers_lost:
            self._stop_clients(server, is_put_back=False)
        for server in later.servers_put_back:
            self._stop_clients(server, is_put_back=True)
        finished_servers = list(filter(self._has_served_all, later.servers_to_review))
        self._move_each(finished_servers, events.Dismiss())
        for batch, failures in later.sweeps_to_hold.items():
            self._hold_sweep(batch, failures)
        return moved

    def _move_each(self, ids: Sequence[int], event: events.Event) -> None:
        if ids:
            self.apply(Planner(self._index, self.facts).each(ids, event))

    def _has_served_all(self, server: int) -> bool:
        """Return whether the server has had clients, and all of them have ended."""
        graph = self._index.graph
        has_unfinished = graph.clients(server, limit=1)
        if has_unfinished:
            return False
        if graph.clients(server, "outcome IS NOT NULL", limit=1):
            return True
        record = self._index.find(server) if server in self._index.fact(_SPARED) else None
        return record is not None and record.serves_on is not None

    def spare_server(self, server: int) -> None:
        """Treat a server as if a client came and went as soon as it is ready.

        It is not stopped sooner, since the next add of a loop may yet give it a real one.
        """
        spared = self._index.among([*self._index.fact(_SPARED), server], IS_UNFINISHED)
        self._index.set_fact(_SPARED, sorted(set(spared)))
        if spared and self._has_served_all(server) and self._index.job(server).serves_on:
            self._move_each([server], events.Dismiss())

    def _stop_clients(self, server: Record, is_put_back: bool) -> None:
        def stop_for(client: Record) -> Stop:
            if is_put_back and not client.task.waiter:
                return Stop(f"its server, job {server.id}, was put back", "requeued")
            return Stop(server_loss(server), "server_lost")

        clients = self._index.jobs(self._index.graph.clients(server.id, "state = 'running'"))
        stops = [(job, events.AskToStop(stop_for(job)), ()) for job in clients if not job.stop]
        self.apply(moves(stops, self.facts))

    def _hold_sweep(self, batch: int, failures: int) -> None:
        if ids := self._index.members(batch, ["queued"]):
            why = f"{count(failures, 'job')} of its sweep failed (--max-failures)"
            self._move_each(ids, events.SetHeld(True, why))
            self._hooks.sweep_held(self._index.job(ids[0]))

    def _perform(self, effect: changes.Effect, move: Move, later: _Followups) -> None:
        # Where an effect concerns one job alone, `index.likeness` has left no job alike.
        before, job = move.before, move.change.job
        match effect:
            case changes.Note(text):
                self._index.add_events(move.ids, text)
            case changes.Archive(number, launch, outcome):
                self._index.archive(job.id, number, launch, outcome)
            case changes.CountRun(outcome):
                self._fleet.count_run(before, outcome)
            case changes.Rest(cards):
                if seconds := self._fleet.rests.note_preemption(cards):
                    self.move(job, events.Postpone(time.time() + seconds, why=None))
            case changes.AnnounceCutSave(outcome):
                self._hooks.save_cut_short(before, outcome)
            case changes.RunHooks():
                self._hooks.job_ended(job)
            case changes.SettleDependents():
                later.parents[job.id] = job
                if move.alike:
                    others = self._index.jobs(self._index.graph.parents_among(move.alike))
                    later.parents |= {other.id: other for other in others}
            case changes.CheckParents(forgive):
                later.to_check += move.ids
                if forgive:
                    later.to_forgive += move.ids
            case changes.UnskipDependents(reason):
                dependents = sorted(self._index.graph.descendants([job.id]))
                self._move_each(dependents, events.Unskip(reason))
            case changes.TellClients(is_over):
                self._index.dependencies.tell_clients(job)
                is_put_back = before.stop is not None and before.stop.then == "requeue"
                if is_over and is_put_back and not job.outcome:
                    later.servers_put_back.append(job)
                elif is_over:
                    later.servers_lost.append(job)
                if job.id in (spared := self._index.fact(_SPARED)):
                    later.servers_to_review.add(job.id)
                    if job.outcome:  # If it is retried, it is wanted again.
                        self._index.set_fact(_SPARED, [each for each in spared if each != job.id])
            case changes.ReviewServer(server):
                later.servers_to_review.add(server)
            case changes.CountFailure():
                if (failures := self._index.count_failure(job)) >= job.task.max_failures:
                    later.sweeps_to_hold[job.batch] = failures
            case changes.ForgetFailures(of_sweep):
                self._index.forget_failures(move.ids, job.batch if of_sweep else None)
            case changes.SendStop():
                self._shared.on_commit(partial(self._backends[job.task.backend].stop, job))
            case changes.SendLimits():
                if job.launch and job.launch.gpu_uuids:
                    self._fleet.accounts.count_change(before, job)
                self._shared.on_commit(partial(self._send_limits, job))
            case changes.DiscardAttempt(number):
                self._shared.on_commit(partial(self._discard, job.id, number))
            case changes.DeleteFiles():  # Its directory may be large, so the client deletes that.
                later.contexts |= self._index.delete(move.ids)
            case _:
                assert_never(effect)

    def _log(self, before: Record, job: Record) -> None:
        if job.launch and job.outcome and job.state != before.state:
            why = f": {job.outcome.reason}" if job.outcome.reason else ""
            self._shared.log_on_commit("job %d %s%s", job.id, job.state, why)
        elif job.retried > before.retried:
            self._shared.log_on_commit("job %d did not succeed, and will be retried", job.id)

    def _send_limits(self, job: Record) -> None:
        attempt = Attempt.of(self._shared.home, job)
        if (spec := attempt.spec()) and limits_of(attempt.edited(spec.task)) != limits_of(job.task):
            attempt.write_limits(job.task)

    def _discard(self, job: int, number: int) -> None:
        record = self._index.find(job)
        if record is None or record.attempt < number:  # It may have started again in this cycle.
            Attempt(self._shared.home, job, number).discard_if_unused()

    def _drop_context(self, name: str) -> None:
        if not self._index.uses_context(name):
            contexts.remove(self._shared.home, name)

    def skip_what_cannot_run(self) -> None:
        budget = _SKIPS_PER_CYCLE
        while reasons := self._index.dependencies.to_skip(budget):
            jobs = self._index.jobs(list(reasons))
            self.apply(moves(((job, events.Skip(reasons[job.id]), ()) for job in jobs), self.facts))
            budget -= len(reasons)
        if not budget:
            self._shared.wakeups.wake_in(0)

    def resend_limits(self) -> None:
        """Tell the runners of any edit that was committed just before a crash."""
        for job in self._index.running():
            self._shared.on_commit(partial(self._send_limits, job))
