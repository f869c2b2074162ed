"""`tsq results`: each job's parameters beside its metrics."""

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
    rows: Sequence[Result | Mean]
    metrics: list[str]  # The columns that were asked for, or else that a person would want.
    is_folded: bool = False
    left_out: Sequence[int] = ()  # Of the means, since they have not succeeded.


def _wanted(metric: Sequence[str]) -> dict[str, re.Pattern[str] | None]:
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


def _result(
    home: Home, job: Record, patterns: Mapping[str, re.Pattern[str]], returned: set[str]
) -> Result:
    """Adds the names in its `$TSQ_RESULT` to `returned`."""
    attempt, task = Attempt.of(home, job), job.shown_task
    summary = attempt.summary() if job.launch else Summary()
    metrics = {n: each for n, each in metrics_of(attempt, summary).items() if n not in patterns}
    returned.update(numbers_in(summary.result) if summary and summary.result else ())
    for name, pattern in patterns.items() if job.launch else ():
        from tsq.attempt.log_metrics import last_match  # Seldom needed, and slow to import.

        if (value := last_match(attempt, pattern)) is not None:
            metrics[name] = value
    # A sweep that was given no name has a new one at each add.
    typed = (task.template or {}).get("name") or (job.name and (job.sweep or job.name))
    return Result(job.id, shown_state(home, job), dict(task.params), metrics, typed)


def table(
    home: Home,
    jobs: Jobs | None,
    metric: str | Sequence[str],
    mean_over: str | Sequence[str],
    highest: str | None,
    lowest: str | None,
) -> Table:
    if highest and lowest:
        raise UsageError("give --max or --min, not both")
    wanted = _wanted(values.checked("--metric", values.texts, metric))
    over = values.checked("--mean-over", values.comma_list, mean_over)
    goal = values.checked("--max" if highest else "--min", values.text, highest or lowest)
    with read_index(home) as index:
        ids = index.matching() if jobs is None else sorted(index.select(selectors(jobs)))
        records = [current(home, index, job) for job in index.jobs(ids)]
    patterns, returned = {name: each for name, each in wanted.items() if each}, set[str]()
    rows = [_result(home, job, patterns, returned) for job in records]

    known = tables.names_in([*(row.metrics for row in rows), patterns])
    goals = [tables.resolve(goal, known, "metric")] if goal else []
    if wanted:
        names = [*(tables.resolve(name, known, "metric") for name in wanted), *goals]
        rows = [
            r._replace(metrics={n: r.metrics[n] for n in names if n in r.metrics}) for r in rows
        ]
    else:
        names = [*goals, *tables.default_metrics(rows, returned)]
    names = list(dict.fromkeys(names))
    if not over:
        return Table(tables.best_first(rows, goals[0], bool(highest)) if goal else rows, names)

    if not (keys := tables.names_in(row.params for row in rows)) and rows:
        raise TsqError("--mean-over folds a --param, and these jobs have none")
    commands = {job.id: tuple((job.shown_task.template or {}).get("argv", ())) for job in records}
    folded = tables.means(rows, [tables.resolve(key, keys, "parameter") for key in over], commands)
    folded = tables.best_first(folded, goals[0], bool(highest)) if goal else folded
    return Table(folded, names, True, [row.id for row in rows if row.state != "succeeded"])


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
