"""`--once`: finds the jobs that the queue has already."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tsq.attempt.directory import Attempt
from tsq.core.job.record import Record, Task
from tsq.core.sweep.stages import Stages
from tsq.core.task.identity import identity, variables_read_by
from tsq.daemon.requests.naming import goes_on
from tsq.daemon.shared import Shared
from tsq.home import contexts


class Wanted(NamedTuple):
    """A job that an add asks for."""

    task: Task
    followed: int | None  # The job that `--after-each` made it for.
    place: int  # Of its command, among those of the add.


class _Key(NamedTuple):
    """Is equal for jobs that give the same result."""

    task: str
    variables: tuple[str | None, ...]  # The values of the inherited ones that its line reads.
    parents: frozenset[int]
    server: "_Key | None"  # The same evaluation of another model is another job.


class _Parents(NamedTuple):
    ids: frozenset[int]
    last_started_at: float  # It is infinite if one of them has yet to start.


class _Comparer:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._index = shared, shared.index
        # A whole sweep may have the same gates, or the same server.
        self._parents_behind = functools.cache(self._read_parents)
        self._context = functools.lru_cache(functools.partial(contexts.load, shared.home))
        self._server = functools.cache(self._index.find)
        self._key_of_server = functools.cache(self._read_key_of_server)

    def _read_parents(self, gates: tuple[int, ...]) -> _Parents:
        ids = self._index.graph.parents_behind(gates)
        starts = [
            parent.launch.at if parent.launch else math.inf
            for parent in self._index.jobs(ids)
            if parent.launch or not parent.outcome
        ]
        return _Parents(frozenset(ids), max(starts, default=0))

    def _parents_of(self, job: Record) -> _Parents:
        return self._parents_behind(self._index.graph.gates_before(job.id))

    def _read_key_of_server(self, number: int | None) -> _Key | None:
        server = None if number is None else self._server(number)
        return self.key_of_job(server) if server else None

    def key(self, task: Task, inherited: Mapping[str, str], parents: frozenset[int]) -> _Key:
        variables = tuple(map(inherited.get, variables_read_by(task)))
        return _Key(identity(task), variables, parents, self._key_of_server(task.server))

    def key_of_job(self, job: Record) -> _Key:
        task = job.shown_task
        context = self._context(task.context) if variables_read_by(task) else None
        return self.key(task, context.env if context else {}, self._parents_of(job).ids)

    def is_outdated(self, job: Record) -> bool:
        """Return whether a parent of the job, or of its server, was retried after the job began."""
        if not job.launch:
            return False
        server = None if job.task.server is None else self._server(job.task.server)
        parents = [self._parents_of(each) for each in (job, server) if each]
        return any(each.last_started_at > job.launch.at for each in parents)

    def gives_a_result(self, job: Record) -> bool:
        if job.state == "running" and not job.stop:
            result = Attempt.of(self._shared.home, job).result()
            if result and result.state == "succeeded":
                return True
        is_dismissed = job.stop is not None and job.stop.is_done
        return job.state == "succeeded" or is_dismissed or goes_on(self._shared, job)


def ids_under_once(
    shared: Shared,
    wanted: Sequence[Wanted],
    inherited: Mapping[str, str],
    parents: Collection[int],
    stages: Stages,
    first: int,
) -> list[int]:
    """Return an id for each job: that of an equal one which the queue has, or else a new one.

    All of them inherit these variables and wait for `parents`, and the new ids begin with `first`.
    """
    index, comparer = shared.index, _Comparer(shared)
    known = {}
    to_be_skipped = index.dependencies.to_skip()
    for job in index.jobs(index.with_commands(each.task.argv for each in wanted)):
        is_usable = job.id not in to_be_skipped and comparer.gives_a_result(job)
        if is_usable and not comparer.is_outdated(job):
            known[comparer.key_of_job(job)] = job.id

    @functools.cache
    def all_parents(followed: int | None, before_a_wait: frozenset[int]) -> frozenset[int]:
        return before_a_wait.union(parents, [] if followed is None else [followed])

    ids = []
    next_id = first
    for task, followed, place in wanted:
        key = comparer.key(task, inherited, all_parents(followed, stages.parents_of_next(place)))
        if key not in known:
            known[key] = next_id
            next_id += 1
        ids.append(known[key])
        stages.note_next(known[key])
    return ids
