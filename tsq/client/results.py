"""`tsq results`: each job's parameters beside its metrics."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tsq.attempt.directory import Attempt, Summary
from tsq.attempt.metrics import last_match, metrics_of
from tsq.client.status import current, shown_state
from tsq.core import results
from tsq.core.errors import TsqError, UsageError
from tsq.core.output.returned import numbers_in
from tsq.core.parse import values
from tsq.core.results import Mean, Result
from tsq.home.paths import Home
from tsq.index.reader import read_index


class Table(NamedTuple):
    rows: list[Result] | list[Mean]
    metrics: list[str]  # The columns that were asked for, or else that a person would want.
    is_folded: bool = False
    left_out: Sequence[int] = ()  # Of the means, since they have not succeeded.


def _wanted(metric: str | Sequence[str]) -> dict[str, re.Pattern[str] | None]:
    wanted: dict[str, re.Pattern[str] | None] = {}
    for word in values.texts(metric):
        name, equals, source = word.partition("=")
        try:
            if equals and name:
                wanted[name] = re.compile(values.pattern(source), re.MULTILINE)
            else:
                wanted |= dict.fromkeys(values.comma_list(word))
        except ValueError as error:
            raise UsageError(f"--metric: {error}") from None
    return wanted


def table(
    home: Home,
    selectors: Sequence[str] | None,
    metric: str | Sequence[str],
    mean_over: str | Sequence[str],
    highest: str | None,
    lowest: str | None,
) -> Table:
    if highest and lowest:
        raise UsageError("give --max or --min, not both")
    wanted, rows, returned = _wanted(metric), list[Result](), set[str]()
    with read_index(home) as index:
        ids = index.matching() if selectors is None else sorted(index.select(selectors))
        jobs = [current(home, index, job) for job in index.jobs(ids)]
    for job in jobs:
        attempt = Attempt.of(home, job)
        summary = attempt.summary() if job.launch else Summary()
        metrics = metrics_of(attempt, summary)
        returned.update(numbers_in(summary.result) if summary and summary.result else ())
        for name, pattern in wanted.items() if job.launch else ():
            if pattern and (value := last_match(attempt, pattern)) is not None:
                metrics[name] = value
            elif pattern:
                metrics.pop(name, None)
        rows.append(Result(job.id, shown_state(home, job), dict(job.shown_task.params), metrics))

    known = results.names_in(
        [*(row.metrics for row in rows), {n: p for n, p in wanted.items() if p}]
    )
    names = [results.resolve(name, known, "metric") for name in wanted]
    goal = (highest or lowest) and results.resolve(highest or lowest or "", known, "metric")
    if names:
        names += [goal] if goal and goal not in names else []
        rows = [
            row._replace(metrics={n: row.metrics[n] for n in names if n in row.metrics})
            for row in rows
        ]
    else:
        names = list(
            dict.fromkeys([*filter(None, [goal]), *results.default_metrics(rows, returned)])
        )
    if not mean_over:
        return Table(results.best_first(rows, goal, bool(highest)) if goal else rows, names)
    if not (keys := results.names_in(row.params for row in rows)) and rows:
        raise TsqError("--mean-over folds a --param, and these jobs have none")
    over = [key for word in values.texts(mean_over) for key in word.split(",")]
    folded = results.means(rows, [results.resolve(key, keys, "parameter") for key in over])
    left_out = [row.id for row in rows if row.state != "succeeded"]
    return Table(
        results.best_first(folded, goal, bool(highest)) if goal else folded, names, True, left_out
    )
