"""Gathers what there is to compare about jobs: their last figures, and what sets them apart."""

import math
from collections.abc import Iterable, Mapping, Sequence

from tsq.attempt.directory import Attempt
from tsq.attempt.metrics import last_values
from tsq.client.index import read_index
from tsq.client.selection import Jobs, selectors
from tsq.client.status import current, shown_state
from tsq.core import values
from tsq.core.job.record import Record
from tsq.core.results import traits
from tsq.core.results.table import Result, Run, best_first, names_in, resolve
from tsq.core.results.where import Condition
from tsq.core.search.goal import Goal, common_goal
from tsq.home.paths import Home

_DIGITS_OF_A_COMMIT = 7


def records_of(home: Home, jobs: Jobs | None, where: str | Sequence[str] = ()) -> list[Record]:
    """Return these jobs, or all, in the order of their ids."""
    with read_index(home) as index:
        ids = index.matching() if jobs is None else sorted(index.select(selectors(jobs)))
    return _records(home, meeting(home, ids, where) if where else ids)


def _records(home: Home, ids: Sequence[int]) -> list[Record]:
    with read_index(home) as index:
        return [current(home, index, job) for job in index.jobs(ids)]


def _given_name(job: Record) -> str | None:
    """Return the name that the user gave. A sweep that was given none has a new one at each add."""
    if name := (job.shown_task.template or {}).get("name"):
        return str(name)
    if not job.name:
        return None
    return job.sweep or job.name


def _inherited(home: Home, records: Sequence[Record]) -> Mapping[str, traits.Traits]:
    """Return, by each context's name, those of its variables in which the submitters differed."""
    names = {job.shown_task.context for job in records}
    if len(names) < 2:
        return {}
    from tsq.home import contexts

    loaded = {name: contexts.load(home, name) for name in names}
    found = {name: traits.inherited(each.env) for name, each in loaded.items() if each}
    varying = traits.varying(found.values())
    return {
        name: {key: each[key] for key in varying if key in each} for name, each in found.items()
    }


def _version(commit: str | None, is_dirty: bool | None, digest: str = "") -> str:
    """A `+` marks changes that were not committed. In a snapshot, it is known which."""
    changes = f"+{digest[:4]}" if is_dirty or (digest and not commit) else ""
    return (commit or "")[:_DIGITS_OF_A_COMMIT] + changes


def runs_of(home: Home, records: Sequence[Record]) -> list[Run]:
    inherited = _inherited(home, records)
    runs = []
    for job in records:
        task = job.shown_task
        summary = Attempt.of(home, job).summary() if job.launch else None
        metrics, sources = last_values(home, job, summary)
        is_stopped = job.outcome is not None and job.outcome.cause == "stopped_early"
        result = Result(
            job.id,
            "stopped" if is_stopped else shown_state(home, job),
            dict(task.params),
            metrics,
            _given_name(job),
        )
        own = {"name": result.name} if result.name else {}
        own |= traits.traits_of(task, inherited.get(task.context, {})) | result.params
        version = _version(summary.commit, summary.dirty) if summary else ""
        if copy := task.snapshot:
            version = _version(copy["commit"], copy["dirty"], copy.get("digest", ""))
        remarks = summary.ignored[:1] if summary else ()
        runs.append(Run(result, own, version, job.launch.at if job.launch else 0, sources, remarks))
    return runs


def meeting(home: Home, ids: Sequence[int], where: str | Sequence[str]) -> list[int]:
    return [run.result.id for run in runs_meeting(runs_of(home, _records(home, ids)), where)]


def runs_meeting(runs: Sequence[Run], where: str | Sequence[str]) -> list[Run]:
    """Return those that meet every condition. A parameter hides a metric of its name."""
    conditions = [Condition.parse(each) for each in values.checked("--where", values.texts, where)]
    fields: dict[int, dict[str, str | float]]
    fields = {
        run.result.id: {"state": run.result.state, **run.result.metrics, **run.traits}
        for run in runs
    }
    known = names_in(fields.values())
    # Jobs that have yet to run may yet give the metric.
    may_come = not any(run.result.metrics for run in runs)
    for condition in conditions:
        if not (may_come and condition.is_of_size):
            condition = condition._replace(key=resolve(condition.key, known, "parameter or metric"))
        fields = {job: each for job, each in fields.items() if condition.holds_for(each)}
    return [run for run in runs if run.result.id in fields]


def goal_among(records: Iterable[Record], runs: Sequence[Run]) -> Goal | None:
    """Return the goal that these jobs have, spelt as they give it if any does."""
    goal = common_goal(job.task for job in records)
    name = goal and goal.name_among(names_in(run.result.metrics for run in runs))
    return goal._replace(name=name) if goal and name else goal


def best_of(home: Home, records: Sequence[Record]) -> tuple[Goal, Result | None] | None:
    """Return the jobs' goal, with the best of those that have succeeded. None if they have none."""
    if not common_goal(job.task for job in records):
        return None
    runs = runs_of(home, [job for job in records if job.state == "succeeded"])
    goal = goal_among(records, runs)
    assert goal
    ranked = best_first([run.result for run in runs], *goal)
    has_a_figure = ranked and math.isfinite(ranked[0].metrics.get(goal.name, math.nan))
    return goal, ranked[0] if has_a_figure else None
