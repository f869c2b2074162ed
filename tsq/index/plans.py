"""Works out what a command such as `kill` or `retry` does to each job that it selects.

A plan is an iterator of moves. If a job refuses, it raises only after it has been through every
job, so that the error names all that refused. The daemon then undoes the moves that it has applied.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tsq.core.errors import TsqError
from tsq.core.job import events
from tsq.core.job.changes import Change, Refusal
from tsq.core.job.record import Record, Stop
from tsq.core.job.step import Facts, step
from tsq.core.text import name_jobs
from tsq.index import likeness
from tsq.index.reader import Reader
from tsq.index.schema import IS_WAITING


class Move(NamedTuple):
    """A job as it was, and the change that a command makes to it."""

    before: Record
    change: Change
    alike: Sequence[int] = ()  # The other jobs that move in the same way.

    @property
    def ids(self) -> list[int]:
        return [self.before.id, *self.alike]


# A job, the event to put to it, and the ids of other jobs that would take it in the same way.
Case = tuple[Record, events.Event, Sequence[int]]


def _explain(refusal: Refusal, cases: Sequence[Case]) -> Exception:
    """Return the error to show for jobs that have all refused for the same reason."""
    ids = []
    for job, _, alike in cases:
        ids += [job.id, *alike]
    named = name_jobs(ids)
    job, event, _ = cases[0]
    if refusal is Refusal.UNFINISHED:
        mend = "use tsq kill first" if isinstance(event, events.Remove) else "wait, or use --failed"
        return TsqError(f"{named} did not end yet; {mend}")
    if refusal is Refusal.SUCCEEDED:
        return TsqError(f"{named} succeeded; use --failed for the others, or --force")
    if refusal is Refusal.RUNNING and job.stop:
        return TsqError(f"job {job.id} is still stopping; edit it once it has")
    if refusal is Refusal.RUNNING:
        traits = job.task.traits
        where = f"already with {traits.title}" if traits.has_own_queue else "running"
        return TsqError(
            f"job {job.id} is {where}, so only its limits, name, priority and messages can "
            "change; use tsq requeue --hold first"
        )
    if refusal is Refusal.IN_A_TERMINAL:
        return TsqError(f"{named} of tsq run cannot go back to the queue; use tsq kill")
    if refusal is Refusal.STOPPING:
        return TsqError(f"{named} had been told to stop already; use tsq retry afterwards")
    if refusal is Refusal.ENDED:
        return TsqError(f"job {job.id} has ended, so it cannot wait; retry it first")
    return RuntimeError(f"job {job.id} is {job.state}, and cannot take {event}")


def moves(cases: Iterable[Case], facts: Facts) -> Iterator[Move]:
    """Yield the move of each job that its event changes. If any job refuses, raise at the end."""
    refused: defaultdict[Refusal, list[Case]] = defaultdict(list)
    now = time.time()
    for job, event, alike in cases:
        change = step(job, event, facts, now)
        if isinstance(change, Refusal):
            refused[change].append((job, event, alike))
        elif not refused and (change.effects or change.job != job):
            yield Move(job, change, alike)
    if refused:
        first = min(refused, key=lambda refusal: refusal.value)
        raise _explain(first, refused[first])


class Planner:
    """Plans each command. The daemon applies a plan, and a client may preview one.

    A client passes a `view`, which brings a job up to date where the index lags behind.
    """

    def __init__(
        self, index: Reader, facts: Facts, view: Callable[[Record], Record] = lambda job: job
    ) -> None:
        self._index = index
        self._facts = facts
        self._view = view

    def _jobs(self, ids: Sequence[int]) -> Iterator[Record]:
        return map(self._view, self._index.jobs(ids))

    def _cases(self, ids: Sequence[int], event: events.Event) -> Iterator[Case]:
        groups = self._index.alike(ids, likeness.for_event(event)) if ids else ()
        return ((self._view(job), event, alike) for job, alike in groups)

    def each(self, ids: Sequence[int], event: events.Event) -> Iterator[Move]:
        """Plan to put one event to all of these jobs."""
        return moves(self._cases(ids, event), self._facts)

    def kill(self, ids: Sequence[int], grace: float | None) -> Iterator[Move]:
        return self.each(ids, events.AskToStop(Stop("cancelled by tsq kill", None, grace)))

    def requeue(self, ids: Sequence[int], grace: float | None, hold: bool) -> Iterator[Move]:
        """Plan to put back those of these jobs that run. The others are left as they are."""
        chosen = set(ids)
        running = [job.id for job in self._index.running() if job.id in chosen]
        if ids and not running:
            raise TsqError(f"requeue is for jobs that run, and not {name_jobs(ids)}; see tsq retry")
        stop = Stop("put back by tsq requeue", "requeued", grace, hold=hold)
        return self.each(running, events.AskToStop(stop))

    def remove(self, ids: Sequence[int]) -> Iterator[Move]:
        return self.each(ids, events.Remove())

    def servers_of(self, ids: set[int], force: bool) -> set[int]:
        """Return the servers that must run again if these jobs are retried.

        A job's server comes back with it, even one that succeeded, and so does that server's own.
        """
        clients = self._jobs(self._index.graph.clients_among(ids))
        retried = (job for job in clients if force or job.state != "succeeded")
        servers = {job.task.server for job in retried if job.task.server is not None}
        if not servers:
            return set()
        return servers | self.servers_of(servers, force=True)

    def retry(
        self, named: set[int], dependents: set[int], servers: set[int], force: bool
    ) -> Iterator[Move]:
        """Plan `tsq retry`.

        `named` are the jobs that were selected, `dependents` are those that come along with
        them, and `servers` are those that any of these need.
        """
        only_needed = servers - named if force else servers
        as_a_server = events.Retry(force=True, is_named=False, is_needed=True)
        cases = itertools.chain(
            self._cases(list(only_needed), as_a_server),
            self._cases(list(named - only_needed), events.Retry(force)),
            self._cases(list(dependents - named - servers), events.Retry(force, is_named=False)),
        )
        return moves(cases, self._facts)

    def check_parents(self, named: set[int], dependents: set[int], force: bool) -> None:
        """Refuse to retry a job that would only be skipped again, because of a failed parent."""
        for job, parent, kind, why in self._index.graph.failed_parents(named, with_succeeded=force):
            if kind == "needs":  # A server comes back with its client, unless it was removed.
                is_in_the_way = self._index.find(parent) is None
            else:
                is_in_the_way = not (force or parent in named or parent in dependents)
            if is_in_the_way:
                mend = "retry that job too, or use --force"
                raise TsqError(f"job {job} would be skipped, as {why}; {mend}")

    def waiting(self, ids: Sequence[int], command: str) -> list[int]:
        """Return those of these jobs that wait. Refuse the command if there is none."""
        waiting = self._index.among(ids, IS_WAITING)
        if waiting or not ids:
            return waiting
        deeds = sorted({_what_it_has_done(job) for job in self._index.jobs(ids)}, reverse=True)
        have = "has" if len(ids) == 1 else "have"
        done = " or ".join(deeds) if deeds else "gone"
        raise TsqError(
            f"{command} is for jobs that wait in this queue, and {name_jobs(ids)} {have} {done}"
        )

    def put_first(self, waiting: Sequence[int], first_position: int) -> Iterator[Move]:
        """Plan to give these jobs the top priority, and the positions from `first_position` on."""
        priority = self._index.top_priority()
        cases = (
            (job, events.Reorder(priority, position, "put first"), ())
            for position, job in enumerate(self._jobs(waiting), start=first_position)
        )
        return moves(cases, self._facts)


def _what_it_has_done(job: Record) -> str:
    if job.outcome:
        return "ended"
    traits = job.task.traits
    return f"gone to {traits.title}" if traits.has_own_queue else "started"
