"""Sums up what became of some jobs, by sweep or by name, for `tsq report` and a sweep's message."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tsq.core.job.record import Outcome, Record
from tsq.core.job.states import FAILURES, FINAL, State
from tsq.core.text import assignments, count, inert, name_some_jobs
from tsq.core.units import format_duration, format_energy, format_figure

_ORDER_OF_STATES = (*FINAL, "stopped", "running", "queued", "held")
_REASONS_SHOWN = 5
_ID_RANGES_SHOWN = 8
_WIDEST_NAME = 24
_FEWEST_HOURS_SHOWN = 0.005  # Less would read as 0.00.
# Sizes, addresses and steps differ between jobs that failed in the same way, so reasons are
# compared without them. The number in "exited with code 2" does tell failures apart.
_INCIDENTAL_NUMBER = re.compile(r"(?<!code )(?<![\w.])(?:0x[0-9a-f]+|\d[\d.]*)")


class Failure(NamedTuple):
    """The jobs that failed in one way. The reason and the parameters are the first job's."""

    reason: str
    ids: list[int]
    params: Mapping[str, str]


class Entry(NamedTuple):
    """One job, with what all its attempts add up to."""

    job: Record
    state: State  # As the report shows it.
    gpu_hours: float
    joules: float | None
    preemptions: int
    has_a_cut_save: bool
    seconds: float  # Of all its attempts.


class Best(NamedTuple):
    """The job that has done best by its sweep's goal."""

    id: int
    params: Mapping[str, str]
    metric: str
    value: float


class Saving(NamedTuple):
    """What the runs that were stopped early would have taken more, going by those that were not."""

    gpu_hours: float
    seconds: float
    part: float  # Of what the whole sweep would have taken.


class Group(NamedTuple):
    """What became of the jobs of one sweep, or of one name."""

    name: str | None
    ids: list[int]
    states: dict[str, int]  # With "stopped" for those that `--stop-early` has ended.
    failures: list[Failure]  # The commonest comes first.
    gpu_hours: float
    energy: float | None  # In joules, of the attempts that had whole cards.
    preemptions: int
    saves_cut_short: list[int]  # The jobs of which one was.
    saved: Saving | None
    best: Best | None = None
    goal_not_seen: str | None = None  # In words, if no job that has succeeded gave its metric.

    @property
    def tally(self) -> str:
        """The number of jobs in each state, as in "8 succeeded, 2 failed"."""
        return ", ".join(f"{jobs:,} {state}" for state, jobs in self.states.items())


class _Totals:
    """Adds up the jobs of one group, so that the jobs themselves need not be kept."""

    def __init__(self) -> None:
        self._ids: list[int] = []
        self._states: Counter[str] = Counter()
        self._failures: dict[str, Failure] = {}
        self._gpu_hours = 0.0
        self._energy: float | None = None
        self._preemptions = 0
        self._saves_cut_short: list[int] = []
        # The GPU hours and the seconds of each job that has run, by the state that it is in.
        self._costs = defaultdict[str, list[tuple[float, float]]](list)

    def add(self, entry: Entry) -> None:
        job, state, gpu_hours, joules, preemptions, has_a_cut_save, seconds = entry
        shown = "stopped" if job.outcome and job.outcome.cause == "stopped_early" else state
        if job.attempt:
            self._costs[shown].append((gpu_hours, seconds))
        self._preemptions += preemptions
        if has_a_cut_save:
            self._saves_cut_short.append(job.id)
        self._ids.append(job.id)
        self._states[shown] += 1
        self._gpu_hours += gpu_hours
        if joules is not None:
            self._energy = (self._energy or 0) + joules
        if job.outcome and state in FAILURES:
            reason = _reason(job.outcome)
            gist = _INCIDENTAL_NUMBER.sub("", reason)
            if gist not in self._failures:
                self._failures[gist] = Failure(reason, [], job.shown_task.params)
            self._failures[gist].ids.append(job.id)

    def _saving(self) -> Saving | None:
        whole, stopped = self._costs["succeeded"], self._costs["stopped"]
        if not (whole and stopped):
            return None
        usual = [sum(each) / len(whole) for each in zip(*whole, strict=True)]
        spent = [sum(each) for each in zip(*stopped, strict=True)]
        hours, seconds = (max(0, len(stopped) * a - b) for a, b in zip(usual, spent, strict=True))
        taken = sum(seconds for costs in self._costs.values() for _, seconds in costs)
        return Saving(hours, seconds, seconds / (seconds + taken or 1))

    def as_group(self, name: str | None) -> Group:
        states = {state: self._states[state] for state in _ORDER_OF_STATES if self._states[state]}
        failures = sorted(self._failures.values(), key=lambda each: len(each.ids), reverse=True)
        return Group(
            name,
            self._ids,
            states,
            failures,
            self._gpu_hours,
            self._energy,
            self._preemptions,
            self._saves_cut_short,
            self._saving(),
        )


def _reason(outcome: Outcome) -> str:
    if outcome.cause == "cuda_oom":
        return "CUDA out of memory"  # Each framework has its own words for it.
    return outcome.reason or outcome.state


def groups(entries: Iterable[Entry]) -> list[Group]:
    """Sum up jobs by sweep or name. Give the oldest first."""
    by_name: defaultdict[str | None, _Totals] = defaultdict(_Totals)
    for entry in entries:
        by_name[entry.job.sweep or entry.job.name].add(entry)
    return [totals.as_group(name) for name, totals in by_name.items()]


def lines(found: Sequence[Group]) -> Iterator[str]:
    """Yield the report as text: each group with its failures, and then what they all used."""
    names = [inert(group.name or "(no name)") for group in found]
    width = min(max(map(len, names), default=0), _WIDEST_NAME)
    indent = " " * (width + 4)
    for name, group in zip(names, found, strict=True):
        preemptions = f"; {count(group.preemptions, 'preemption')}" if group.preemptions else ""
        yield f"{name:<{width}}  {group.tally}{preemptions}"
        yield from (indent + inert(line) for line in _search_lines(group))
        if group.saves_cut_short:
            jobs = name_some_jobs(group.saves_cut_short, _ID_RANGES_SHOWN)
            yield f"{indent}a save was cut short: {jobs}"
        for line in _failure_lines(group.failures):
            yield indent + line
    hours = sum(group.gpu_hours for group in found)
    if hours >= _FEWEST_HOURS_SHOWN:
        decimals = 2 if hours < 10 else 1
        yield f"GPU hours: {hours:,.{decimals}f}"
    if joules := total_energy(found):
        yield f"GPU energy, of jobs with whole cards: {format_energy(joules)}"


def _search_lines(group: Group) -> Iterator[str]:
    if best := group.best:
        params = f" ({assignments(best.params)})" if best.params else ""
        yield f"best {best.metric} {format_figure(best.value)}: job {best.id}{params}"
    if group.goal_not_seen:
        yield group.goal_not_seen
    if saved := group.saved:
        has_hours = saved.gpu_hours >= _FEWEST_HOURS_SHOWN
        amount = (
            f"{saved.gpu_hours:,.2f} GPU hours" if has_hours else format_duration(saved.seconds)
        )
        yield f"stopping early has saved about {amount}, or {saved.part:.0%}"


def _failure_lines(failures: Sequence[Failure]) -> Iterator[str]:
    for failure in failures[:_REASONS_SHOWN]:
        jobs = name_some_jobs(failure.ids, _ID_RANGES_SHOWN)
        if failure.params and len(failure.ids) == 1:
            jobs += f" ({assignments(failure.params)})"
        yield inert(f"{len(failure.ids):,} x {failure.reason}: {jobs}")
    other_ids: list[int] = []
    for failure in failures[_REASONS_SHOWN:]:
        other_ids += failure.ids
    if other_ids:
        yield f"{len(other_ids):,} for other reasons: {name_some_jobs(other_ids, _ID_RANGES_SHOWN)}"


def total_energy(found: Sequence[Group]) -> float | None:
    """Return the joules that these groups used, or None if none was measured."""
    known = [group.energy for group in found if group.energy is not None]
    return sum(known) if known else None
