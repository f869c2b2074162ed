"""Compares jobs by their metrics: which metrics to show, their means, and which job is best."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tsq.core.errors import TsqError
from tsq.core.job.states import State
from tsq.core.output.metric_names import is_bookkeeping, is_held_out, is_score
from tsq.core.text import suggest

_NAMES_LISTED = 12


class Result(NamedTuple):
    """One job's row in the table of results."""

    id: int
    state: State
    params: dict[str, str]
    metrics: dict[str, float]
    name: str | None  # As it was typed, with any `{K}` not filled in.


class Mean(NamedTuple):
    """One row for several jobs that succeeded, and differ only in what `--mean-over` names."""

    ids: list[int]
    params: dict[str, str]
    metrics: dict[str, float]
    stdev: dict[str, float | None]  # The sample standard deviation, or None for a single value.
    name: str | None
    runs: dict[str, int]  # How many of the jobs have each metric.


_Row = TypeVar("_Row", Result, Mean)


def names_in(mappings: Iterable[Mapping[str, object]]) -> list[str]:
    """Return every key of these mappings once, in the order in which they first appear."""
    merged: dict[str, object] = {}
    for mapping in mappings:
        merged.update(mapping)
    return list(merged)


def resolve(name: str, known: Sequence[str], what: str) -> str:
    """Return the known name that a user means, or refuse. `what` is "metric" or "parameter".

    Upper and lower case are alike, since a table's headings are in capitals. While no name is known
    yet, any is accepted.
    """
    if not known or name in known:
        return name
    for candidate in known:
        if candidate.lower() == name.lower():
            return candidate
    scores_first = sorted(known, key=is_score, reverse=True)
    hint = suggest(name, known) or f"; they have {', '.join(scores_first[:_NAMES_LISTED])}"
    raise TsqError(f"no job has the {what} {name}{hint}")


def by_interest(names: Iterable[str]) -> list[str]:
    """Sort metrics with the scores on held-out data first, and the timings and counters last."""

    def rank(name: str) -> tuple[bool, bool, bool, str]:
        return is_bookkeeping(name), not is_score(name), not is_held_out(name), name

    return sorted(names, key=rank)


def default_metrics(rows: Sequence[Result], returned: Collection[str]) -> list[str]:
    """Choose the columns where the user names none: what varies between the jobs, best first.

    `returned` has the names that the jobs wrote to `$TSQ_RESULT`, which come before all others.
    """
    values: defaultdict[str, list[str]] = defaultdict(list)
    for row in rows:
        for name, value in row.metrics.items():
            values[name].append(repr(value))  # As text, one NaN equals another.
    parameters = {_last_part(key) for key in names_in(row.params for row in rows)}

    def may_be_a_result(name: str) -> bool:
        echoes_a_parameter = _last_part(name) in parameters and not is_score(name)
        return not echoes_a_parameter and (name in returned or not is_bookkeeping(name))

    candidates = [name for name in values if may_be_a_result(name)]
    varying = {name for name in candidates if len(set(values[name])) > 1}

    def is_telling(name: str) -> bool:
        if name in varying:
            return True
        # If only one job has it, or all jobs have the same figures throughout, then only its name
        # can tell a result from a setting.
        cannot_compare = len(values[name]) == 1 or not varying
        return cannot_compare and (is_score(name) or name in returned)

    telling = [name for name in candidates if is_telling(name)]
    chosen = by_interest(telling or candidates)
    return sorted(chosen, key=lambda name: name in returned, reverse=True)


def _last_part(name: str) -> str:
    """Return "width" for "model.Width"."""
    return name.lower().rpartition(".")[2]


def means(
    rows: Sequence[Result], over: Collection[str], commands: Mapping[int, Hashable]
) -> list[Mean]:
    """Fold into one row the jobs that succeeded and differ only in the parameters `over`.

    `commands` has each job's template by its id. Jobs of different templates or names stay apart.
    """
    groups: defaultdict[Hashable, list[Result]] = defaultdict(list)
    for row in rows:
        if row.state == "succeeded":
            other_params = frozenset(_params_without(row, over).items())
            groups[row.name, commands.get(row.id), other_params].append(row)
    return [_mean(group, over) for group in groups.values()]


def _params_without(row: Result, keys: Collection[str]) -> dict[str, str]:
    return {key: value for key, value in row.params.items() if key not in keys}


def _mean(rows: Sequence[Result], over: Collection[str]) -> Mean:
    metrics: dict[str, float] = {}
    stdev: dict[str, float | None] = {}
    runs: dict[str, int] = {}
    for name in names_in(row.metrics for row in rows):
        values = [row.metrics[name] for row in rows if name in row.metrics]
        metrics[name], stdev[name] = _mean_and_stdev(values)
        runs[name] = len(values)
    ids = [row.id for row in rows]
    return Mean(ids, _params_without(rows[0], over), metrics, stdev, rows[0].name, runs)


def _mean_and_stdev(values: Sequence[float]) -> tuple[float, float | None]:
    """Work both out here, since `statistics` raises at the NaN or infinity of a diverged job."""
    # Dividing a sum of equal values could give a slightly different one.
    are_all_equal = len(set(values)) == 1
    mean = values[0] if are_all_equal else sum(values) / len(values)
    if len(values) < 2:
        return mean, None
    deviations = [value - mean for value in values]
    return mean, math.hypot(*deviations) / math.sqrt(len(values) - 1)


def best_first(rows: Sequence[_Row], name: str, is_max: bool) -> list[_Row]:
    """Sort rows by one metric. Rows where it is NaN follow the rest, and those without it last."""
    with_a_number: list[_Row] = []
    with_nan: list[_Row] = []
    without: list[_Row] = []
    for row in rows:
        value = row.metrics.get(name)
        if value is None:
            without.append(row)
        elif math.isnan(value):
            with_nan.append(row)
        else:
            with_a_number.append(row)
    with_a_number.sort(key=lambda row: row.metrics[name], reverse=is_max)
    return with_a_number + with_nan + without
