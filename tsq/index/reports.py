"""Gathers what a report needs from the index."""

import time
from collections.abc import Callable, Iterable

from tsq.core.job.record import Record, Running, cards_held
from tsq.core.job.states import State
from tsq.core.results import report
from tsq.core.units import HOUR
from tsq.index.reader import Reader


def groups_of(
    index: Reader,
    jobs: Iterable[Record],
    state_of: Callable[[Record], State] = lambda job: job.state,
) -> list[report.Group]:
    memory, now = {card.uuid: card.memory_total for card in index.cards()}, time.time()

    def row(job: Record) -> tuple[Record, State, float, float | None]:
        state, has_earlier = state_of(job), job.attempt > bool(job.launch)
        earlier = index.earlier_attempts(job.id) if has_earlier else ()
        runs = [(launch, ending.seconds or 0) for _, launch, ending in earlier]
        if job.launch and state != "queued":
            seconds = job.outcome.seconds if job.outcome else now - job.launch.at
            runs.append((job.launch, seconds or 0))
        hours = (cards_held(each.task or job.task, each, memory) * s / HOUR for each, s in runs)
        usages = [ending.usage for _, _, ending in earlier]
        if isinstance(job.phase, Running) and job.phase.gpu_use:
            usages.append(job.phase.gpu_use.figures)
        usages += [job.outcome.usage] if job.outcome else []
        energies = [joules for each in usages if (joules := each.get("energy")) is not None]
        return job, state, sum(hours), sum(energies) if energies else None

    return report.groups(map(row, jobs))
