"""Chooses the curves that `tsq plot` draws, and labels each by what sets its job apart."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tsq.client.draw import series
from tsq.client.draw.series import Panel, Series
from tsq.client.read.curves import Wanted, with_patterns
from tsq.client.read.results import keys_to_fold, with_labels
from tsq.client.read.runs import goal_among, records_of, runs_of
from tsq.client.selection import Jobs
from tsq.core.curves.curve import Curve
from tsq.core.errors import TsqError, UsageError
from tsq.core.results import traits
from tsq.core.results.means import groups_of
from tsq.core.results.table import Run, best_first, by_interest, names_in, resolve
from tsq.core.text import assignments, count, cut_to, inert
from tsq.home.paths import Home

MOST_SERIES = 100
_BEST_IN_A_TERMINAL = 6
_KINDS_OF_FILE = ("png", "svg", "pdf")
_LONGEST_LABEL = 70

_Curves = Mapping[int, Mapping[str, Curve]]  # By the job's id, and then by the metric's name.


class NothingToDraw(TsqError):
    pass


def _label(words: Mapping[str, str], fallback: str) -> str:
    name = words.get("name", "")
    rest = assignments({key: value for key, value in words.items() if key != "name"})
    return cut_to(inert(f"{name} {rest}".strip() or fallback), _LONGEST_LABEL)


def _of_each_job(runs: Sequence[Run]) -> Iterator[tuple[str, list[int]]]:
    """Yield each line's label, with the jobs that it is of."""
    rows = with_labels(runs)
    shown = [{"name": row.name or "", **row.params, **row.labels} for row in rows]
    varying = traits.varying(shown)
    for row, words in zip(rows, shown, strict=True):
        differences = _label({key: words[key] for key in varying if key in words}, "")
        state = "" if row.state == "succeeded" else f" ({row.state})"
        yield f"{row.id}: {differences}{state}" if differences else f"job {row.id}{state}", [row.id]


def _of_each_mean(runs: Sequence[Run], over: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    groups = groups_of(runs, over)
    all_traits = [group.traits for group in groups]
    params = [key for key in names_in(run.result.params for run in runs) if key not in over]
    always = [key for key in traits.varying(all_traits) if key in ("name", *params)]
    keys = [*always, *traits.telling(all_traits, always)]
    for group in groups:
        ids = [run.result.id for run in group.runs if run.result.state in ("succeeded", "running")]
        yield _label({key: group.traits[key] for key in keys if key in group.traits}, "mean"), ids


def _panel(
    name: str, lines: Sequence[tuple[str, list[int]]], curves: _Curves, is_folded: bool
) -> Panel:
    members = [
        (label, [curves[job][name] for job in ids if name in curves[job]]) for label, ids in lines
    ]
    members = [(label, its) for label, its in members if its]
    unit = series.common_unit([curve for _, its in members for curve in its])
    drawn: list[Series] = []
    for label, its in members:
        label += f" ({count(len(its), 'run')})" if is_folded else ""
        drawn.append(series.of_curves(label, its, unit))
    return Panel(name, unit, drawn)


def _panels(
    home: Home,
    jobs: Jobs | None,
    metric: str | Sequence[str],
    mean_over: str | Sequence[str],
    where: str | Sequence[str],
    best_only: int | None = None,  # So many, if the jobs have a goal.
) -> list[Panel]:
    wanted, records = Wanted.parse(metric), records_of(home, jobs, where)
    runs = runs_of(home, records)
    over = keys_to_fold(runs, mean_over)
    # Jobs that have no figures, as a sweep's that still wait, do not count against the limit.
    runs = [
        run
        for run in runs
        if run.result.metrics or run.result.state == "running" or wanted.patterns
    ]
    if goal := goal_among(records, runs):
        ranked = best_first([run.result for run in runs], *goal)
        by_id = {run.result.id: run for run in runs}
        runs = [by_id[row.id] for row in ranked]
    lines = list(_of_each_mean(runs, over) if over else _of_each_job(runs))
    remark = ""
    if goal and best_only and len(lines) > best_only:
        lines, remark = lines[:best_only], f", the best {best_only} of {len(lines):,}"
    if len(lines) > MOST_SERIES:
        raise TsqError(
            f"that is {len(lines):,} curves, over the limit of {MOST_SERIES}; "
            "name fewer jobs, or use --where or --mean-over"
        )
    ids = {job for _, its in lines for job in its}
    curves = {job.id: with_patterns(home, job, wanted) for job in records if job.id in ids}
    known = names_in(curves.values())
    if wanted.names:
        names = [resolve(name, known, "metric") for name in wanted.names]
    else:
        has_a_curve = {name for each in curves.values() for name in each if len(each[name]) > 1}
        names = (
            [goal.name] if goal and goal.name in known else by_interest(has_a_curve or known)[:1]
        )
    panels = [_panel(name, lines, curves, bool(over)) for name in dict.fromkeys(names)]
    if not (panels and all(panel.series for panel in panels)):
        raise NothingToDraw("these jobs have no such curve yet; print figures as loss=0.25")
    return [panel._replace(remark=remark) for panel in panels]


def as_data(home: Home, jobs: Jobs | None, *, log: bool, **which: Any) -> list[dict[str, Any]]:
    """Return the rows of `tsq plot --json`."""
    return [
        {
            "name": panel.name,
            "label": each.label,
            "unit": panel.unit,
            "steps": each.steps.tolist(),
            "values": each.values.tolist(),
            "stdev": None if each.spread is None else each.spread.tolist(),
        }
        for panel in _panels(home, jobs, **which)
        for each in panel.series
    ]


def plot(
    home: Home,
    *,
    jobs: Jobs | None,
    metric: str | Sequence[str] = (),
    mean_over: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    log: bool = False,
    kind: str | None = None,
    width: int = 80,
    height: int = 24,
    colour: bool = False,
) -> str | bytes:
    """Return a drawing for a terminal of this size, or the content of a file of this `kind`."""
    if kind is not None and kind.lower() not in _KINDS_OF_FILE:
        raise UsageError("-o: the file's name must end in .png, .svg or .pdf")
    panels = _panels(
        home, jobs, metric, mean_over, where, MOST_SERIES if kind else _BEST_IN_A_TERMINAL
    )
    if kind is not None:
        from tsq.client.draw.figure import as_file

        return as_file(panels, kind.lower(), log)
    from tsq.client.draw.terminal import as_text

    return as_text(panels, width, height, log, colour)
