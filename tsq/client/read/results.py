"""Builds the table of `tsq results`: what sets each job apart, beside its metrics."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tsq.client.read.runs import goal_among, records_of, runs_meeting, runs_of
from tsq.client.selection import Jobs
from tsq.core import values
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Record
from tsq.core.results import table as tables
from tsq.core.results import traits
from tsq.core.results.table import Mean, Result, Run
from tsq.home.paths import Home

if TYPE_CHECKING:
    from tsq.client.read.curves import Wanted


class Question(NamedTuple):
    """The options of `tsq results`."""

    metric: str | Sequence[str] = ()
    mean_over: str | Sequence[str] = ()
    max: str | None = None
    min: str | None = None
    at_best: bool = False
    where: str | Sequence[str] = ()
    limit: int | None = None


class Table(NamedTuple):
    """A row for each job, or for each mean over jobs if it `is_folded`."""

    rows: Sequence[Result | Mean]
    metrics: list[str]  # The columns that were asked for, or else that a person would want.
    goal: str | None = None  # The metric that the rows are sorted by.
    is_max: bool = False
    is_folded: bool = False
    is_at_best: bool = False
    only_later: Sequence[str] = ()  # Scores that no run has a value of at its best step.
    remarks: Sequence[str] = ()
    hosts: Sequence[str] = ()  # If it is of several.

    def as_json(self, row: Result | Mean) -> dict[str, Any]:
        fields = row._asdict()
        if not self.hosts:
            return fields
        if isinstance(row, Result):
            place, job = divmod(row.id, tables.NUMBERS_OF_A_HOST)
            return {"host": self.hosts[place], **fields, "id": job}
        left_out = {state: self.labels(ids) for state, ids in row.left_out.items()}
        jobs = {"ids": self.labels(row.ids), "replaced": self.labels(row.replaced)}
        return fields | jobs | {"left_out": left_out}

    def labels(self, numbers: Sequence[int]) -> list[str]:
        return [tables.job_label(number, self.hosts) for number in numbers]


class Gathered(NamedTuple):
    """All that a table takes from one queue."""

    runs: list[Run]  # With their last values.
    at_best: list[Run]  # With `--at-best`, those that meet `--where` at their best steps.
    goal: str | None = None
    is_max: bool = False
    remarks: Sequence[str] = ()


def _wanted(metric: str | Sequence[str]) -> "Wanted | None":
    if not metric:
        return None
    from tsq.client.read.curves import Wanted  # A plain table reads no curve.

    return Wanted.parse(metric)


def _with_metrics(run: Run, metrics: dict[str, float], step: float | None = None) -> Run:
    return run._replace(result=run.result._replace(metrics=metrics, step=step))


def _with_only(run: Run, names: Sequence[str]) -> Run:
    metrics = {name: run.result.metrics[name] for name in names if name in run.result.metrics}
    return _with_metrics(run, metrics, run.result.step)


def _with_patterns(home: Home, job: Record, run: Run, wanted: "Wanted") -> Run:
    from tsq.client.read.curves import by_patterns

    metrics = {
        name: each for name, each in run.result.metrics.items() if name not in wanted.patterns
    }
    found = by_patterns(home, job, wanted.patterns)
    return _with_metrics(run, metrics | {name: curve.last for name, curve in found.items()})


def _at_best(
    home: Home, job: Record, run: Run, goal: str, is_max: bool, wanted: "Wanted | None"
) -> Run:
    """Take a run where its goal was best, with its other metrics as of that step."""
    from tsq.client.read.curves import Wanted, with_patterns
    from tsq.core.curves.alignment import as_of, rises

    curves = with_patterns(home, job, wanted or Wanted([], {}))
    curve = curves.get(goal)
    if curve is None:  # One figure in `$TSQ_RESULT` is its own best.
        return run if goal in run.result.metrics else _with_metrics(run, {})
    best = curve.best(is_max)
    place = len(curve) - 1 if best is None else best
    places = {name: as_of(other, curve, place) for name, other in curves.items()} | {goal: place}
    metrics = {name: curves[name].values[at] for name, at in places.items() if at is not None}
    step = curve.shown_steps()[place]
    if not rises(curve):
        remark = f"its {curve.unit}s begin again, as for folds, and this is the best of them all"
        run = run._replace(remarks=[*run.remarks, remark])
    return _with_metrics(run, metrics, int(step) if step % 1 == 0 else step)


def keys_to_fold(runs: Sequence[Run], mean_over: str | Sequence[str]) -> list[str]:
    over = values.checked("--mean-over", values.comma_list, mean_over)
    known = [
        key for key in tables.names_in(run.traits for run in runs) if key not in ("command", "cwd")
    ]
    if over and runs and not known:
        raise TsqError("--mean-over folds a --param or an option, and these jobs have none")
    return [tables.resolve(key, known, "parameter") for key in over]


def with_labels(runs: Sequence[Run]) -> list[Result]:
    """Give each row what sets it apart, where its name and its parameters are not all of that."""
    params = tables.names_in(run.result.params for run in runs)
    names = traits.telling([run.traits for run in runs], always=["name", *params])
    mixes_versions = len({run.version for run in runs if run.version}) > 1
    rows = []
    for run in runs:
        labels = {name: run.traits[name] for name in names if name in run.traits}
        if mixes_versions and run.version:
            labels["commit"] = run.version
        rows.append(run.result._replace(labels=labels))
    return rows


def _check(asked: Question) -> None:
    if asked.max and asked.min:
        raise UsageError("give --max or --min, not both")
    values.checked("--limit", values.integer(0), asked.limit)


def _metrics_among(runs: Sequence[Run], wanted: "Wanted | None") -> list[str]:
    return tables.names_in(
        [*(run.result.metrics for run in runs), wanted.patterns if wanted else {}]
    )


def gather(home: Home, jobs: Jobs | None, asked: Question) -> Gathered:
    """Read the runs of these jobs, or of all."""
    _check(asked)
    wanted, is_max = _wanted(asked.metric), bool(asked.max)
    goal = values.checked("--max" if is_max else "--min", values.text, asked.max or asked.min)
    records = records_of(home, jobs, () if asked.at_best else asked.where)
    runs = runs_of(home, records)
    if wanted and wanted.patterns:
        runs = [_with_patterns(home, *each, wanted) for each in zip(records, runs, strict=True)]

    known, remarks = _metrics_among(runs, wanted), []
    if goal:
        with contextlib.suppress(TsqError):  # Another host's jobs may have it.
            goal = tables.resolve(goal, known, "metric")
    elif own := goal_among(records, runs):
        if known and (lack := own.lack_among(known, is_over=True)):
            remarks.append(f"the sweep is not ranked, as {lack}")
        else:
            goal, is_max = own
    at_best = []
    if asked.at_best and goal:
        pairs = zip(records, runs, strict=True)
        at_best = [_at_best(home, *each, goal, is_max, wanted) for each in pairs]
        at_best = runs_meeting(at_best, asked.where)
    return Gathered(runs, at_best, goal, is_max, remarks)


def tabulate(gathered: Gathered, asked: Question, hosts: Sequence[str] = ()) -> Table:
    runs, is_max, wanted = gathered.runs, gathered.is_max, _wanted(asked.metric)
    known = _metrics_among(runs, wanted)
    goal = gathered.goal and tables.resolve(gathered.goal, known, "metric")
    if asked.at_best and not goal:
        raise UsageError("--at-best needs to know what is best; give --max NAME or --min NAME")
    if wanted:
        names = [*(tables.resolve(name, known, "metric") for name in wanted.names), goal]
    else:
        names = [goal, *tables.default_metrics(runs)]
    columns = list(dict.fromkeys(filter(None, names)))
    only_later = []
    if asked.at_best:
        by_the_end = tables.names_in(r.result.metrics for r in runs if goal in r.result.metrics)
        runs = gathered.at_best
        there = tables.names_in(run.result.metrics for run in runs)
        only_later = [name for name in columns if name not in there and name in by_the_end]
        columns = [name for name in columns if wanted or name in there or name == goal]
    if wanted:
        runs = [_with_only(run, columns) for run in runs]

    rows: Sequence[Result | Mean]
    if over := keys_to_fold(runs, asked.mean_over):
        from tsq.core.results.means import means

        folded = means(runs, over)
        rows = tables.best_first(folded, goal, is_max) if goal else folded
    else:
        rows = tables.best_first(with_labels(runs), goal, is_max) if goal else with_labels(runs)
    remarks = list(gathered.remarks)
    for run in runs:
        remarks += [f"job {tables.job_label(run.result.id, hosts)}: {each}" for each in run.remarks]
    how = goal, is_max, bool(over), asked.at_best
    return Table(rows[: asked.limit], columns, *how, only_later, remarks, hosts)


def table(home: Home, jobs: Jobs | None, asked: Question) -> Table:
    return tabulate(gather(home, jobs, asked), asked)


def results(home: Home, *, jobs: Jobs | None, **asked: Any) -> list[dict[str, Any]]:
    """Return the rows of `tsq results --json`. `asked` has the fields of a `Question`."""
    return [row._asdict() for row in table(home, jobs, Question(**asked)).rows]
