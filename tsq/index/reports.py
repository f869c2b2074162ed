"""Gathers what a report needs from the index."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tsq.core.job.record import Launch, Outcome, Record, Running, cards_held
from tsq.core.job.states import State
from tsq.core.results import report
from tsq.core.units import HOUR
from tsq.index.reader import Reader


class _Attempt(NamedTuple):
    """What one attempt of a job has used, so far if it still runs."""

    launch: Launch | None  # None if it has had no cards.
    seconds: float
    joules: float | None
    outcome: Outcome | None = None


def _attempts(index: Reader, job: Record, state: State, now: float) -> list[_Attempt]:
    """Return all of a job's attempts. `state` is the one that the report shows for it."""
    attempts = []
    attempts_in_row = 1 if job.launch else 0
    if job.attempt > attempts_in_row:
        for _, launch, outcome in index.earlier_attempts(job.id):
            attempts.append(
                _Attempt(launch, outcome.seconds or 0, outcome.usage.get("energy"), outcome)
            )
    # A job that waits in Slurm's queue has been launched, but has no cards yet.
    counted_launch = None if state == "queued" else job.launch
    if job.outcome:
        joules = job.outcome.usage.get("energy")
        attempts.append(_Attempt(counted_launch, job.outcome.seconds or 0, joules, job.outcome))
    elif isinstance(job.phase, Running):
        joules = job.phase.gpu_use.energy if job.phase.gpu_use else None
        attempts.append(_Attempt(counted_launch, now - job.phase.launch.at, joules))
    return attempts


def _gpu_hours(job: Record, attempt: _Attempt, memory_by_card: Mapping[str, int | None]) -> float:
    if attempt.launch is None:
        return 0
    cards = cards_held(attempt.launch.task or job.task, attempt.launch, memory_by_card)
    return cards * attempt.seconds / HOUR


def groups_of(
    index: Reader,
    jobs: Iterable[Record],
    state_of: Callable[[Record], State] = lambda job: job.state,
) -> list[report.Group]:
    """Sum up these jobs by sweep or name, with the GPU hours and the energy of all attempts."""
    memory_by_card = {card.uuid: card.memory_total for card in index.cards()}
    now = time.time()

    def entry_of(job: Record) -> report.Entry:
        state = state_of(job)
        attempts = _attempts(index, job, state, now)
        energies = [each.joules for each in attempts if each.joules is not None]
        outcomes = [each.outcome for each in attempts if each.outcome]
        return report.Entry(
            job,
            state,
            gpu_hours=sum(_gpu_hours(job, each, memory_by_card) for each in attempts),
            joules=sum(energies) if energies else None,
            preemptions=sum(each.cause == "preempted" for each in outcomes),
            has_a_cut_save=any(each.is_save_cut_short for each in outcomes),
            seconds=sum(each.seconds for each in attempts),
        )

    return report.groups(map(entry_of, jobs))
