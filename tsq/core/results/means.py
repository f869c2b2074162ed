"""Folds the runs that differ only in some keys, such as their seeds, into one row each."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tsq.core.results import traits
from tsq.core.results.table import Mean, Run, names_in


class Group(NamedTuple):
    """Runs that differ only in the keys that are folded."""

    runs: list[Run]  # The latest for each value of those keys, and any that never started.
    replaced: list[Run]  # The earlier ones.
    traits: dict[str, str]  # What they have in common.


def _values_of(run: Run, keys: Collection[str]) -> tuple[str | None, ...]:
    return tuple(run.traits.get(key) for key in keys)


def groups_of(runs: Sequence[Run], over: Collection[str]) -> list[Group]:
    rests = traits.apart_from([run.traits for run in runs], over)
    members = defaultdict[frozenset[tuple[str, str]], list[Run]](list)
    common = {}
    for run, rest in zip(runs, rests, strict=True):
        key = frozenset(rest.items())
        members[key].append(run)
        common[key] = rest
    groups = []
    for key, alike in members.items():
        in_order = sorted(alike, key=lambda run: (run.started_at, run.result.id))
        latest = {_values_of(run, over): run.result.id for run in in_order}
        kept, replaced = list[Run](), list[Run]()
        for run in alike:
            is_replaced = run.started_at and latest[_values_of(run, over)] != run.result.id
            (replaced if is_replaced else kept).append(run)
        groups.append(Group(kept, replaced, common[key]))
    return groups


def _mean_and_stdev(values: Sequence[float]) -> tuple[float, float | None]:
    """Work both out here, since `statistics` raises at the NaN or infinity of a diverged job."""
    # Dividing a sum of equal values could give a slightly different one.
    are_all_equal = len(set(values)) == 1
    mean = values[0] if are_all_equal else sum(values) / len(values)
    if len(values) < 2:
        return mean, None
    deviations = [value - mean for value in values]
    return mean, math.hypot(*deviations) / math.sqrt(len(values) - 1)


def _mean(group: Group, labels: Sequence[str], over: Collection[str], missing: list[str]) -> Mean:
    counted = [run for run in group.runs if run.result.state == "succeeded"]
    rows = [run.result for run in counted]
    metrics: dict[str, float] = {}
    stdev: dict[str, float | None] = {}
    runs: dict[str, int] = {}
    for name in names_in(row.metrics for row in rows):
        values = [row.metrics[name] for row in rows if name in row.metrics]
        metrics[name], stdev[name] = _mean_and_stdev(values)
        runs[name] = len(values)
    left_out = defaultdict[str, list[int]](list)
    for run in group.runs:
        if run.result.state != "succeeded":
            left_out[run.result.state].append(run.result.id)
    steps = [row.step for row in rows if row.step is not None]
    first = group.runs[0].result
    return Mean(
        ids=[row.id for row in rows],
        params={key: value for key, value in first.params.items() if key not in over},
        metrics=metrics,
        stdev=stdev,
        name=group.traits.get("name"),
        runs=runs,
        labels={name: group.traits[name] for name in labels if name in group.traits},
        step=sum(steps) / len(steps) if steps else None,
        left_out=dict(left_out),
        missing=missing,
        replaced=[run.result.id for run in group.replaced],
        versions=list(dict.fromkeys(run.version for run in counted if run.version)),
    )


def means(runs: Sequence[Run], over: Sequence[str]) -> list[Mean]:
    """Return a row for each group, with the means of those of its runs that have succeeded."""
    groups = groups_of(runs, over)
    params = [key for key in names_in(run.result.params for run in runs) if key not in over]
    labels = traits.telling([group.traits for group in groups], always=["name", *params])
    everyones = dict.fromkeys(_values_of(run, over) for run in runs)
    values = [{_values_of(run, over) for run in group.runs} for group in groups]
    most, rows = max(map(len, values), default=0), []
    for group, own in zip(groups, values, strict=True):
        # Rows that each have their own seeds, and equally many, lack none.
        is_short = len(own) < most
        lacking = [each for each in everyones if is_short and each not in own and None not in each]
        missing = [" ".join(map("{}={}".format, over, each)) for each in lacking]
        rows.append(_mean(group, labels, over, missing))
    return rows
