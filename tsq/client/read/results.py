"""Builds the table of `tsq results`: each job's parameters beside its metrics."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tsq.attempt.directory import Attempt, Summary
from tsq.attempt.metrics import metrics_of
from tsq.client.index import read_index
from tsq.client.selection import Jobs, selectors
from tsq.client.status import current, shown_state
from tsq.core import values
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Record
from tsq.core.output.returned import numbers_in
from tsq.core.results import table as tables
from tsq.core.results.table import Mean, Result
from tsq.home.paths import Home


class Table(NamedTuple):
    """A row for each job, or for each mean over jobs if it `is_folded`."""

    rows: Sequence[Result | Mean]
    metrics: list[str]  # The columns that were asked for, or else that a person would want.
    is_folded: bool = False
    left_out: Sequence[int] = ()  # Jobs that are in no mean, since they have not succeeded.


def _wanted(metric: Sequence[str]) -> dict[str, re.Pattern[str] | None]:
    """Read the words of `--metric`. Return each name, with its pattern if it was given one."""
    wanted: dict[str, re.Pattern[str] | None] = {}
    for word in metric:
        name, equals, source = word.partition("=")
        if equals and name:
            wanted[name] = re.compile(
                values.checked("--metric", values.pattern, source), re.MULTILINE
            )
        else:
            wanted |= dict.fromkeys(values.checked("--metric", values.comma_list, word))
    return wanted


def _given_name(job: Record) -> str | None:
    """Return the name that the user gave. A sweep that was given none has a new one at each add."""
    if name := (job.shown_task.template or {}).get("name"):
        return str(name)
    if not job.name:
        return None
    return job.sweep or job.name


def _result(
    home: Home, job: Record, patterns: Mapping[str, re.Pattern[str]], returned: set[str]
) -> Result:
    """Return a job's row, and add the names of the numbers in its `$TSQ_RESULT` to `returned`."""
    attempt = Attempt.of(home, job)
    summary = attempt.summary() if job.launch else Summary()
    found = metrics_of(attempt, summary)
    metrics = {name: value for name, value in found.items() if name not in patterns}
    if summary and summary.result:
        returned.update(numbers_in(summary.result))
    if job.launch and patterns:
        from tsq.attempt.log_metrics import last_match  # Seldom needed, and slow to import.

        for name, pattern in patterns.items():
            if (value := last_match(attempt, pattern)) is not None:
                metrics[name] = value
    params = dict(job.shown_task.params)
    return Result(job.id, shown_state(home, job), params, metrics, _given_name(job))


def _with_only(row: Result, names: Sequence[str]) -> Result:
    return row._replace(metrics={name: row.metrics[name] for name in names if name in row.metrics})


def _means(rows: list[Result], records: Sequence[Record], over: Sequence[str]) -> list[Mean]:
    """Fold the rows of jobs that differ only in the parameters `over`."""
    keys = tables.names_in(row.params for row in rows)
    if rows and not keys:
        raise TsqError("--mean-over folds a --param, and these jobs have none")
    commands = {job.id: tuple((job.shown_task.template or {}).get("argv", ())) for job in records}
    return tables.means(rows, [tables.resolve(key, keys, "parameter") for key in over], commands)


def table(
    home: Home,
    jobs: Jobs | None,
    metric: str | Sequence[str],
    mean_over: str | Sequence[str],
    highest: str | None,
    lowest: str | None,
) -> Table:
    """Compare these jobs, or all. The metric named by `highest` or `lowest` sorts the rows."""
    if highest and lowest:
        raise UsageError("give --max or --min, not both")
    wanted = _wanted(values.checked("--metric", values.texts, metric))
    over = values.checked("--mean-over", values.comma_list, mean_over)
    goal = values.checked("--max" if highest else "--min", values.text, highest or lowest)
    with read_index(home) as index:
        ids = index.matching() if jobs is None else sorted(index.select(selectors(jobs)))
        records = [current(home, index, job) for job in index.jobs(ids)]
    patterns = {name: pattern for name, pattern in wanted.items() if pattern}
    returned: set[str] = set()
    rows = [_result(home, job, patterns, returned) for job in records]

    known = tables.names_in([*(row.metrics for row in rows), patterns])
    sort_by = tables.resolve(goal, known, "metric") if goal else None
    if wanted:
        names = [tables.resolve(name, known, "metric") for name in wanted]
        if sort_by:
            names.append(sort_by)
        rows = [_with_only(row, names) for row in rows]
    else:
        names = [sort_by] if sort_by else []
        names += tables.default_metrics(rows, returned)
    names = list(dict.fromkeys(names))

    if not over:
        if sort_by:
            rows = tables.best_first(rows, sort_by, bool(highest))
        return Table(rows, names)
    means = _means(rows, records, over)
    if sort_by:
        means = tables.best_first(means, sort_by, bool(highest))
    left_out = [row.id for row in rows if row.state != "succeeded"]
    return Table(means, names, is_folded=True, left_out=left_out)


def results(
    home: Home,
    *,
    jobs: Jobs | None,
    metric: str | Sequence[str] = (),
    mean_over: str | Sequence[str] = (),
    max: str | None = None,
    min: str | None = None,
) -> list[dict[str, Any]]:
    """Return the rows of `tsq results --json`."""
    return [row._asdict() for row in table(home, jobs, metric, mean_over, max, min).rows]
