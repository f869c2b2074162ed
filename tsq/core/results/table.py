"""Compares jobs by their metrics: which metrics to show, and which job is best."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from tsq.core.errors import TsqError
from tsq.core.job.states import State
from tsq.core.scores import is_bookkeeping, is_held_out, is_score, spelt_plainly
from tsq.core.text import suggest

_NAMES_LISTED = 12
# In a table of several hosts, the jobs of the second are numbered from this on, and so forth.
NUMBERS_OF_A_HOST = 10**12


class Result(NamedTuple):
    """One job's row in the table of results."""

    id: int
    state: State | Literal["stopped"]  # That is, by `--stop-early`.
    params: dict[str, str]
    metrics: dict[str, float]
    name: str | None  # As it was typed, with any `{K}` not filled in.
    labels: Mapping[str, str] = {}  # What else sets it apart from the other rows.
    step: float | None = None  # With `--at-best`, the one at which its metrics are taken.


class Run(NamedTuple):
    """A job's row, with what it takes to tell it from others."""

    result: Result
    traits: Mapping[str, str]  # With its parameters and its name.
    version: str = ""  # Of its code, if that is known.
    started_at: float = 0
    sources: Mapping[str, str] = {}  # Of its metrics.
    remarks: Sequence[str] = ()  # What whoever reads its figures must know.


class Mean(NamedTuple):
    """One row for several jobs that differ only in what `--mean-over` names."""

    ids: list[int]  # Those that have succeeded, which the means are of.
    params: dict[str, str]
    metrics: dict[str, float]
    stdev: dict[str, float | None]  # The sample standard deviation, or None for a single value.
    name: str | None
    runs: dict[str, int]  # How many of the jobs have each metric.
    labels: dict[str, str]
    step: float | None
    left_out: dict[str, list[int]]  # The other jobs, by their states.
    missing: list[str]  # What other rows have a run for and this has not, such as "seed=3".
    replaced: list[int]  # Jobs that a later run of the same seed has taken the place of.
    versions: list[str]  # Of the code.


_Row = TypeVar("_Row", Result, Mean)


def job_label(number: int, hosts: Sequence[str]) -> str:
    """Return a job's id, as in `7`, or in a table of several hosts `gpu1:7`."""
    place, job = divmod(number, NUMBERS_OF_A_HOST)
    return f"{hosts[place]}:{job}" if hosts else str(job)


def names_in(mappings: Iterable[Mapping[str, object]]) -> list[str]:
    """Return every key of these mappings once, in the order in which they first appear."""
    merged: dict[str, object] = {}
    for mapping in mappings:
        merged.update(mapping)
    return list(merged)


def resolve(name: str, known: Sequence[str], what: str) -> str:
    """Return the known name that a user means, or refuse. `what` is "metric" or "parameter".

    Upper and lower case are alike, since a table's headings are in capitals, and so are `val/acc`
    and `val_acc`. While no name is known yet, any is accepted.
    """
    if not known or name in known:
        return name
    for spelling in (str.lower, spelt_plainly, lambda each: each.lstrip("$")):
        for candidate in known:
            if spelling(candidate) == spelling(name):
                return candidate
    if longer := [
        each for each in known if spelt_plainly(each).endswith(f"_{spelt_plainly(name)}")
    ]:
        raise TsqError(
            f"no job has the {what} {name}; they have {', '.join(longer[:_NAMES_LISTED])}"
        )
    scores_first = sorted(known, key=is_score, reverse=True)
    hint = suggest(name, known) or f"; they have {', '.join(scores_first[:_NAMES_LISTED])}"
    raise TsqError(f"no job has the {what} {name}{hint}")


def by_interest(names: Iterable[str]) -> list[str]:
    """Sort metrics with the scores on held-out data first, and the timings and counters last."""

    def rank(name: str) -> tuple[object, ...]:
        words = spelt_plainly(name).count("_") - is_held_out(name)  # So that classes come later.
        kind = is_bookkeeping(name), not is_score(name), not is_held_out(name)
        return *kind, words, "test" in name.lower(), name  # A model is chosen by its validation.

    return sorted(names, key=rank)


def _echoes(runs: Sequence[Run]) -> set[str]:
    """Return the names in the logs that a tracker has too, in another spelling."""
    sources = {name: source for run in runs for name, source in run.sources.items()}
    printed = {name for name, source in sources.items() if source.startswith(("log", "file"))}
    tracked = {spelt_plainly(name) for name in sources.keys() - printed}
    return {name for name in printed if spelt_plainly(name) in tracked}


def default_metrics(runs: Sequence[Run]) -> list[str]:
    """Choose the columns where the user names none: what varies between the jobs, scores first."""
    rows, echoes = [run.result for run in runs], _echoes(runs)
    returned = {name for run in runs for name, source in run.sources.items() if source == "result"}
    values: defaultdict[str, list[str]] = defaultdict(list)
    for row in rows:
        for name, value in row.metrics.items():
            values[name].append(repr(value))  # As text, one NaN equals another.
    parameters = {_last_part(key) for key in names_in(run.traits for run in runs)}

    def may_be_a_result(name: str) -> bool:
        echoes_a_parameter = _last_part(name) in parameters and not is_score(name)
        return not (echoes_a_parameter or name in echoes or is_bookkeeping(name))

    candidates = [name for name in values if may_be_a_result(name)]
    candidates = candidates or [name for name in values if name in returned]
    varying = {name for name in candidates if len(set(values[name])) > 1}

    def is_telling(name: str) -> bool:
        if name in varying or (is_score(name) and is_held_out(name)):
            return True
        # If only one job has it, or all jobs have the same figures throughout, then only its name
        # can tell a result from a setting.
        cannot_compare = len(values[name]) == 1 or not varying
        return cannot_compare and (is_score(name) or name in returned)

    telling = [name for name in candidates if is_telling(name)]
    chosen = by_interest(telling or candidates)
    return sorted(chosen, key=lambda name: (not is_score(name), name not in returned))


def _last_part(name: str) -> str:
    """Return "width" for "model.Width"."""
    return name.lower().rpartition(".")[2].lstrip("$").replace("-", "_")


def best_first(rows: Sequence[_Row], name: str, is_max: bool) -> list[_Row]:
    """Sort rows by one metric. Those where it is not finite come next, and then those without."""
    with_a_number: list[_Row] = []
    with_nan: list[_Row] = []
    without: list[_Row] = []
    for row in rows:
        value = row.metrics.get(name)
        if value is None:
            without.append(row)
        elif not math.isfinite(value):
            with_nan.append(row)
        else:
            with_a_number.append(row)
    with_a_number.sort(key=lambda row: row.metrics[name], reverse=is_max)
    # A mean that lacks its stopped runs is that of its luckiest seeds.
    with_a_number.sort(key=lambda row: isinstance(row, Mean) and "stopped" in row.left_out)
    return with_a_number + with_nan + without
