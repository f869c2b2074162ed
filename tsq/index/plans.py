"""What each command does to each job that it selects.

A plan raises only after it has been through every job, so that the refusal names all that it was
given. The daemon then undoes what it has applied.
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
    before: Record
    change: Change
    alike: Sequence[int] = ()  # The other jobs that move in the same way.

    @property
    def ids(self) -> list[int]:
        return [self.before.id, *self.alike]


Meeting = tuple[Record, events.Event, Sequence[int]]  # A job, its event, and the jobs like it.


def _explain(refusal: Refusal, meetings: Sequence[Meeting]) -> Exception:
    named = name_jobs(each for job, _, alike in meetings for each in (job.id, *alike))
    job, event, _ = meetings[0]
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


def moves(meetings: Iterable[Meeting], facts: Facts) -> Iterator[Move]:
    refused, now = defaultdict[Refusal, list[Meeting]](list), time.time()
    for job, event, alike in meetings:
        if isinstance(change := step(job, event, facts, now), Refusal):
            refused[change].append((job, event, alike))
        elif not refused and (change.effects or change.job != job):
            yield Move(job, change, alike)
    if refused:
        first = min(refused, key=lambda refusal: refusal.value)
        raise _explain(first, refused[first])


class Planner:
    def __init__(
        self, index: Reader, facts: Facts, view: Callable[[Record], Record] = lambda job: job
    ) -> None:
        """`view` is for a client, which must look ahead of the index."""
        self._index, self._facts, self._view = index, facts, view

    def _jobs(self, ids: Sequence[int]) -> Iterator[Record]:
        return map(self._view, self._index.jobs(ids))

    def _meet(self, ids: Sequence[int], event: events.Event) -> Iterator[Meeting]:
        groups = self._index.alike(ids, likeness.for_event(event)) if ids else ()
        return ((self._view(job), event, alike) for job, alike in groups)

    def each(self, ids: Sequence[int], event: events.Event) -> Iterator[Move]:
        return moves(self._meet(ids, event), self._facts)

    def kill(self, ids: Sequence[int], grace: float | None) -> Iterator[Move]:
        return self.each(ids, events.AskToStop(Stop("cancelled by tsq kill", None, grace)))

    def requeue(self, ids: Sequence[int], grace: float | None, hold: bool) -> Iterator[Move]:
        """Of a sweep, the members that do not run are left as they are."""
        chosen = set(ids)
        running = [job.id for job in self._index.running() if job.id in chosen]
        if ids and not running:
            raise TsqError(f"requeue is for jobs that run, and not {name_jobs(ids)}; see tsq retry")
        stop = Stop("put back by tsq requeue", "requeued", grace, hold=hold)
        return self.each(running, events.AskToStop(stop))

    def remove(self, ids: Sequence[int]) -> Iterator[Move]:
        return self.each(ids, events.Remove())

    def servers_of(self, ids: set[int], force: bool) -> set[int]:
        """A job's server comes back with it, even one that succeeded, and so does that server's."""
        clients = self._jobs(self._index.graph.clients_among(ids))
        again = (job for job in clients if force or job.state != "succeeded")
        servers = {job.task.server for job in again if job.task.server is not None}
        return servers and servers | self.servers_of(servers, force=True)

    def retry(
        self, named: set[int], others: set[int], servers: set[int], force: bool
    ) -> Iterator[Move]:
        brought_back = servers - named if force else servers
        meetings = itertools.chain(
            self._meet([*brought_back], events.Retry(force=True, is_named=False, is_needed=True)),
            self._meet([*named - brought_back], events.Retry(force)),
            self._meet([*others - named - servers], events.Retry(force, is_named=False)),
        )
        return moves(meetings, self._facts)

    def check_parents(self, named: set[int], others: set[int], force: bool) -> None:
        """Refuses to retry a job that would only be skipped again."""
        for job, parent, kind, why in self._index.graph.failed_parents(named, with_succeeded=force):
            comes_back = (
                self._index.find(parent)
                if kind == "needs"
                else force or parent in named or parent in others
            )
            if not comes_back:
                mend = "retry that job too, or use --force"
                raise TsqError(f"job {job} would be skipped, as {why}; {mend}")

    def waiting(self, ids: Sequence[int], command: str) -> list[int]:
        """Return those of these jobs that wait. Refuse the command if there is none."""
        waiting = self._index.among(ids, IS_WAITING)
        if waiting or not ids:
            return waiting
        done = sorted({_what_it_has_done(job) for job in self._index.jobs(ids)}, reverse=True)
        raise TsqError(
            f"{command} is for jobs that wait in this queue, and {name_jobs(ids)} "
            f"{'has' if len(ids) == 1 else 'have'} {' or '.join(done) or 'gone'}"
        )

    def put_first(self, waiting: Sequence[int], first_position: int) -> Iterator[Move]:
        top = self._index.top_priority()
        places = enumerate(self._jobs(waiting), start=first_position)
        meetings = ((job, events.Reorder(top, place, "put first"), ()) for place, job in places)
        return moves(meetings, self._facts)


def _what_it_has_done(job: Record) -> str:
    if job.outcome:
        return "ended"
    traits = job.task.traits
    return f"gone to {traits.title}" if traits.has_own_queue else "started"
