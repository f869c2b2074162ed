"""What became of some jobs, by sweep or name. A sweep's message and `tsq report` both say it so."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tsq.core.job.record import Outcome, Record
from tsq.core.job.states import FINAL, RETRYABLE, State
from tsq.core.text import assignments, inert, name_some_jobs
from tsq.core.units import format_energy

_ORDER: tuple[State, ...] = (*FINAL, "running", "queued", "held")
_REASONS_SHOWN = 5
_WIDEST_NAME = 24
# Sizes, addresses and steps differ between jobs that failed in one way. An exit code is no such.
_FIGURE = re.compile(r"(?<!code )(?<![\w.])(?:0x[0-9a-f]+|\d[\d.]*)")


class Failure(NamedTuple):
    reason: str  # That of the first.
    ids: list[int]
    params: Mapping[str, str]


class Group(NamedTuple):
    name: str | None
    ids: list[int]
    states: dict[State, int]
    failures: list[Failure]  # The commonest first.
    gpu_hours: float
    energy: float | None  # In joules, of the attempts that had whole cards.

    @property
    def tally(self) -> str:
        return ", ".join(f"{jobs:,} {state}" for state, jobs in self.states.items())


def _reason(outcome: Outcome) -> str:
    return "CUDA out of memory" if outcome.cause == "cuda_oom" else outcome.reason or outcome.state


def groups(jobs: Iterable[tuple[Record, State, float, float | None]]) -> list[Group]:
    """From each job with the state that it shows, its GPU hours and its energy, oldest first."""
    ids, hours = defaultdict[str | None, list[int]](list), defaultdict[str | None, float](float)
    states = defaultdict[str | None, Counter[State]](Counter)
    failures = defaultdict[str | None, dict[str, Failure]](dict)
    energy: dict[str | None, float] = {}
    for job, state, used, joules in jobs:
        name = job.sweep or job.name
        ids[name].append(job.id)
        states[name][state] += 1
        hours[name] += used
        if joules is not None:
            energy[name] = energy.get(name, 0) + joules
        if job.outcome and state in RETRYABLE:
            first = Failure(_reason(job.outcome), [], job.shown_task.params)
            failures[name].setdefault(_FIGURE.sub("", first.reason), first).ids.append(job.id)
    return [
        Group(
            name,
            ids[name],
            {state: states[name][state] for state in _ORDER if states[name][state]},
            sorted(failures[name].values(), key=lambda each: -len(each.ids)),
            hours[name],
            energy.get(name),
        )
        for name in ids
    ]


def lines(found: Sequence[Group]) -> Iterator[str]:
    names = [inert(each.name or "(no name)") for each in found]
    width = min(max(map(len, names), default=0), _WIDEST_NAME)
    indent = " " * (width + 4)
    for name, group in zip(names, found, strict=True):
        yield f"{name:<{width}}  {group.tally}"
        for reason, ids, params in group.failures[:_REASONS_SHOWN]:
            which = f" ({assignments(params)})" if params and len(ids) == 1 else ""
            yield inert(f"{indent}{len(ids):,} x {reason}: {name_some_jobs(ids, 8)}{which}")
        if rest := [job for each in group.failures[_REASONS_SHOWN:] for job in each.ids]:
            yield f"{indent}{len(rest):,} for other reasons: {name_some_jobs(rest, 8)}"
    if (hours := sum(each.gpu_hours for each in found)) >= 0.005:
        yield f"GPU hours: {hours:,.{2 if hours < 10 else 1}f}"
    if joules := total_energy(found):
        yield f"GPU energy, of jobs with whole cards: {format_energy(joules)}"


def total_energy(found: Sequence[Group]) -> float | None:
    known = [each.energy for each in found if each.energy is not None]
    return sum(known) if known else None
