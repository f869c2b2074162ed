"""Compares runs: which metrics to show, their means, and which run is best."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tsq.core.errors import TsqError
from tsq.core.job.states import State
from tsq.core.output.metric_names import is_bookkeeping, is_held_out, is_score
from tsq.core.text import suggest


class Result(NamedTuple):
    id: int
    state: State
    params: dict[str, str]
    metrics: dict[str, float]
    name: str | None  # As typed, with any `{K}`.


class Mean(NamedTuple):
    """Of the jobs that succeeded, and differ only in what was folded."""

    ids: list[int]
    params: dict[str, str]
    metrics: dict[str, float]
    stdev: dict[str, float | None]  # The sample's; None for one value.
    name: str | None
    runs: dict[str, int]  # How many of the jobs have each metric.


_Row = TypeVar("_Row", Result, Mean)


def names_in(mappings: Iterable[Mapping[str, object]]) -> list[str]:
    return list({name: None for each in mappings for name in each})


def resolve(name: str, known: Sequence[str], what: str) -> str:
    """In any case, since a table's headings are in capitals."""
    alike = [each for each in known if each == name] or [
        each for each in known if each.lower() == name.lower()
    ]
    if alike or not known:
        return alike[0] if alike else name
    listing = ", ".join(sorted(known, key=lambda each: not is_score(each))[:12])
    raise TsqError(
        f"no job has the {what} {name}{suggest(name, known) or f'; they have {listing}'}"
    )


def by_interest(names: Iterable[str]) -> list[str]:
    """Scores on held-out data first, and timings and counters last."""
    return sorted(
        names,
        key=lambda each: (is_bookkeeping(each), not is_score(each), not is_held_out(each), each),
    )


def default_metrics(rows: Sequence[Result], returned: Collection[str]) -> list[str]:
    """What varies between the jobs, the likeliest first. `returned` are the names in results."""
    values = defaultdict[str, list[str]](list)
    for row in rows:
        for name, value in row.metrics.items():
            values[name].append(repr(value))
    keys = {key.lower().rpartition(".")[2] for key in names_in(row.params for row in rows)}
    plausible = [
        name
        for name in values
        if (is_score(name) or name.lower().rpartition(".")[2] not in keys)
        and (name in returned or not is_bookkeeping(name))
    ]
    varying = [name for name in plausible if len(set(values[name])) > 1]
    # With one job, or the same figures in all, nothing tells a setting from a result.
    telling = [
        name
        for name in plausible
        if name in varying
        or ((is_score(name) or name in returned) and (len(values[name]) == 1 or not varying))
    ]
    return sorted(by_interest(telling or plausible), key=lambda name: name not in returned)


def _mean_and_stdev(values: Sequence[float]) -> tuple[float, float | None]:
    """`statistics` raises at NaN and infinity, which a run that diverged has."""
    mean = values[0] if len(set(values)) == 1 else sum(values) / len(values)
    if len(values) < 2:
        return mean, None
    return mean, math.hypot(*(each - mean for each in values)) / math.sqrt(len(values) - 1)


def means(
    rows: Sequence[Result], over: Collection[str], commands: Mapping[int, Hashable]
) -> list[Mean]:
    """Jobs of different names, or whose `commands` had different templates, stay apart."""
    groups = defaultdict[Hashable, list[Result]](list)
    for row in rows:
        if row.state == "succeeded":
            params = frozenset(each for each in row.params.items() if each[0] not in over)
            groups[row.name, commands.get(row.id), params].append(row)
    return [_mean(runs, over) for runs in groups.values()]


def _mean(runs: Sequence[Result], over: Collection[str]) -> Mean:
    names = names_in(run.metrics for run in runs)
    values = {name: [run.metrics[name] for run in runs if name in run.metrics] for name in names}
    figures = {name: _mean_and_stdev(each) for name, each in values.items()}
    return Mean(
        [run.id for run in runs],
        {key: value for key, value in runs[0].params.items() if key not in over},
        {name: mean for name, (mean, _) in figures.items()},
        {name: spread for name, (_, spread) in figures.items()},
        runs[0].name,
        {name: len(each) for name, each in values.items()},
    )


def best_first(rows: Sequence[_Row], name: str, is_max: bool) -> list[_Row]:
    """Then NaN, and last those that have no value."""

    def rank(row: _Row) -> tuple[int, float]:
        if (value := row.metrics.get(name)) is None:
            return 2, 0
        return (1, 0) if math.isnan(value) else (0, -value if is_max else value)

    return sorted(rows, key=rank)
