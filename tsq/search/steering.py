"""Reads how a search's runs stand, and works out which to stop and what to try next."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tsq.attempt.curves import curves_of
from tsq.attempt.directory import Attempt
from tsq.attempt.metrics import last_values
from tsq.client.index import read_index
from tsq.client.status import current
from tsq.core.curves.curve import Curve
from tsq.core.job.record import Record
from tsq.core.job.states import FINAL, WAITING, State
from tsq.core.search.goal import Goal, goal_of
from tsq.core.search.stopping import Peer, why_to_stop
from tsq.core.task.given import original_cwd
from tsq.core.text import inert
from tsq.core.units import format_figure
from tsq.home.paths import Home
from tsq.index.reader import Reader
from tsq.index.schema import in_states
from tsq.protocol.messages import Chosen, EarlyStop

if TYPE_CHECKING:
    from tsq.search.tpe import Trial

_STARTED: tuple[State, ...] = ("running", *FINAL)
_MOST_PEERS = 200  # The newest.
# A failure with one of these causes says nothing about the job's parameters.
_OF_THE_MACHINE = ("launch", "gpu_lost", "server_lost", "runner_died", "reboot", "node_failure")


class _Search(NamedTuple):
    goal: Goal
    running: list[Record]
    peers: list[Record]  # All that have started, with those that run.


def _script_of(job: Record) -> tuple[str, list[str]]:
    """Return its directory, with its program and the word after that."""
    return original_cwd(job.task), job.task.command.split()[:2]


def _are_peers(job: Record, other: Record) -> bool:
    """Two projects may well both have a sweep that is named `sweep`."""
    is_kin = job.batch == other.batch or _script_of(job) == _script_of(other)
    return is_kin and goal_of(job.task) == goal_of(other.task)


class Steering:
    def __init__(self, home: Home) -> None:
        self._home = home
        # Only to spare reading them again: the curves of attempts that have ended.
        self._ended: dict[tuple[int, int, Goal], Curve | None] = {}

    def _curve(self, job: Record, goal: Goal) -> Curve | None:
        key = job.id, job.attempt, goal
        if key in self._ended:
            return self._ended[key]
        curves = curves_of(self._home, job)
        curve = curves.get(goal.name_among(curves) or "")
        if job.outcome:
            if len(self._ended) > 10 * _MOST_PEERS:
                self._ended.clear()
            self._ended[key] = curve
        return curve

    def _peers_of(self, index: Reader, job: Record) -> list[Record]:
        """Return the jobs of its add, and those of its name with the same goal and script."""
        name = job.sweep or job.name
        kin = index.names.latest_round(name) if name else []
        if job.id in kin:
            ids = index.among(kin, f"{in_states(_STARTED)} AND launch IS NOT NULL")
        else:
            ids = index.members(job.batch, _STARTED)
        newest = index.jobs(sorted(ids)[-_MOST_PEERS:])
        peers = (current(self._home, index, each) for each in newest)
        return [each for each in peers if each.launch and _are_peers(each, job)]

    def _beyond_the_target(self, search: _Search) -> Iterator[EarlyStop]:
        """Once a run has reached a sweep file's target, the jobs that wait are not needed."""
        goal, first = search.goal, search.running[0]
        target = (first.task.search or {}).get("target")
        if target is None:
            return
        for peer in search.peers:
            counts = peer.state == "succeeded" and peer.batch == first.batch
            value = self._last_value(peer, goal) if counts else None
            if value is not None and goal.merit(value) >= goal.merit(target):
                reason = f"job {peer.id} has reached the target, with {format_figure(value)}"
                with read_index(self._home) as index:
                    waiting = index.members(first.batch, WAITING)
                yield from (EarlyStop(job=job, attempt=None, reason=reason) for job in waiting)
                return

    def _behind(self, search: _Search) -> Iterator[EarlyStop]:
        judged = [job for job in search.running if job.task.stop_early]
        jobs = {job.id: job for job in (*judged, *search.peers)} if judged else {}
        curves = {number: self._curve(job, search.goal) for number, job in jobs.items()}
        for job in judged:
            others = [
                Peer(curve, jobs[number].state == "succeeded")
                for number, curve in curves.items()
                if curve and number != job.id
            ]
            progress, *_ = Attempt.of(self._home, job).live().progress or [None]
            hyperband = (job.task.search or {}).get("hyperband")
            own = curves[job.id]
            if own and (why := why_to_stop(search.goal, own, others, progress, hyperband)):
                yield {"job": job.id, "attempt": job.attempt, "reason": inert(why)}

    def stops(self) -> list[EarlyStop]:
        running = defaultdict[tuple[int, Goal], list[Record]](list)
        with read_index(self._home) as index:
            for job in index.running():
                if (goal := goal_of(job.task)) and not job.stop:
                    running[job.batch, goal].append(job)
            searches = [
                _Search(goal, jobs, self._peers_of(index, jobs[0]))
                for (_, goal), jobs in running.items()
            ]
        rules = self._behind, self._beyond_the_target
        return [stop for search in searches for rule in rules for stop in rule(search)]

    def _last_value(self, job: Record, goal: Goal) -> float | None:
        metrics, _ = last_values(self._home, job, Attempt.of(self._home, job).summary())
        name = goal.name_among(metrics)
        return None if name is None else metrics[name]

    def _trial(self, job: Record, goal: Goal) -> "Trial":
        from tsq.search.tpe import Trial

        params, outcome = job.shown_task.params, job.outcome
        if outcome is None:
            return Trial(params, "running")
        has_run_its_course = outcome.is_as_wanted or outcome.state == "failed"
        if not (job.launch and has_run_its_course) or outcome.cause in _OF_THE_MACHINE:
            return Trial(params, "unknown")
        value = self._last_value(job, goal) if outcome.is_as_wanted else None
        if value is None or not math.isfinite(value):
            return Trial(params, "failed")
        if outcome.state == "succeeded":
            return Trial(params, "complete", goal.merit(value))
        return Trial(params, "stopped", goal.merit(value), len(self._curve(job, goal) or ()))

    def choices(self, wanted: Sequence[int]) -> list[Chosen]:
        """Choose the parameters of those of these jobs that still lack them."""
        with read_index(self._home) as index:
            by_batch = defaultdict[int, list[Record]](list)
            for job in index.jobs(wanted):
                if job.task.is_undecided and job.state == "queued":
                    by_batch[job.batch].append(job)
            members = {
                batch: [current(self._home, index, job) for job in index.jobs(index.members(batch))]
                for batch in by_batch
            }
        return [
            each for batch in by_batch for each in self._choose(by_batch[batch], members[batch])
        ]

    def _choose(self, jobs: Sequence[Record], members: Sequence[Record]) -> Iterator[Chosen]:
        from tsq.search import tpe  # Stopping runs needs no Optuna.

        search, goal = jobs[0].task.search, goal_of(jobs[0].task)
        assert search and goal
        trials = [self._trial(job, goal) for job in members if not job.task.is_undecided]
        for job in jobs:
            params = tpe.choose(search["space"], search["seed"], trials)
            trials.append(tpe.Trial(params, "running"))
            yield {"job": job.id, "params": params}
