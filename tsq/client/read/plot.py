"""Chooses the curves that `tsq plot` draws, and labels each by what sets its job apart."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from tsq.client.draw import series
from tsq.client.draw.series import Panel, Series
from tsq.client.read.curves import Wanted, with_patterns
from tsq.client.read.results import Gathered, Question, gather, keys_to_fold, with_labels
from tsq.client.read.runs import records_of
from tsq.client.selection import Jobs
from tsq.core.curves.curve import Curve
from tsq.core.errors import TsqError, UsageError
from tsq.core.results import traits
from tsq.core.results.means import groups_of
from tsq.core.results.table import Run, best_first, by_interest, job_label, names_in, resolve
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


def _of_each_job(runs: Sequence[Run], hosts: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """Yield each line's label, with the jobs that it is of."""
    rows = with_labels(runs)
    shown = [{"name": row.name or "", **row.params, **row.labels} for row in rows]
    varying = traits.varying(shown)
    for row, words in zip(rows, shown, strict=True):
        differences = _label({key: words[key] for key in varying if key in words}, "")
        state = "" if row.state == "succeeded" else f" ({row.state})"
        job = job_label(row.id, hosts)
        yield f"{job}: {differences}{state}" if differences else f"job {job}{state}", [row.id]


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
    all_series: list[Series] = []
    for label, its in members:
        label += f" ({count(len(its), 'run')})" if is_folded else ""
        all_series.append(series.of_curves(label, its, unit))
    return Panel(name, unit, all_series)


def _panels(home: Home, jobs: Jobs | None, asked: Question, best_only: int | None) -> list[Panel]:
    def curves_of(ids: Collection[int]) -> _Curves:
        wanted = Wanted.parse(asked.metric)
        return {job.id: with_patterns(home, job, wanted) for job in records_of(home, sorted(ids))}

    return panels_of(gather(home, jobs, Question(where=asked.where)), asked, curves_of, best_only)


def panels_of(
    gathered: Gathered,
    asked: Question,
    curves_of: Callable[[Collection[int]], _Curves],
    best_only: int | None,  # So many, if the jobs have a goal.
    hosts: Sequence[str] = (),
) -> list[Panel]:
    wanted, runs, goal = Wanted.parse(asked.metric), gathered.runs, gathered.goal
    over = keys_to_fold(runs, asked.mean_over)
    # Jobs that have no figures, as a sweep's that still wait, do not count against the limit.
    runs = [
        run
        for run in runs
        if run.result.metrics or run.result.state == "running" or wanted.patterns
    ]
    if goal:
        ranked = best_first([run.result for run in runs], goal, gathered.is_max)
        by_id = {run.result.id: run for run in runs}
        runs = [by_id[row.id] for row in ranked]
    lines = list(_of_each_mean(runs, over) if over else _of_each_job(runs, hosts))
    remark = ""
    if goal and best_only and len(lines) > best_only:
        lines, remark = lines[:best_only], f", the best {best_only} of {len(lines):,}"
    if len(lines) > MOST_SERIES:
        raise TsqError(
            f"that is {len(lines):,} curves, over the limit of {MOST_SERIES}; "
            "name fewer jobs, or use --where or --mean-over"
        )
    curves = curves_of({job for _, its in lines for job in its})
    known = names_in(curves.values())
    if wanted.names:
        names = [resolve(name, known, "metric") for name in wanted.names]
    else:
        has_a_curve = {name for each in curves.values() for name in each if len(each[name]) > 1}
        names = [goal] if goal and goal in known else by_interest(has_a_curve or known)[:1]
    panels = [_panel(name, lines, curves, bool(over)) for name in dict.fromkeys(names)]
    if not (panels and all(panel.series for panel in panels)):
        raise NothingToDraw("these jobs have no such curve yet; print figures as loss=0.25")
    return [panel._replace(remark=remark) for panel in panels]


def as_data(home: Home, jobs: Jobs | None, asked: Question) -> list[dict[str, Any]]:
    return rows_of(_panels(home, jobs, asked, None))


def rows_of(panels: Sequence[Panel]) -> list[dict[str, Any]]:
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
        for panel in panels
        for each in panel.series
    ]


def plot(
    home: Home,
    *,
    jobs: Jobs | None,
    metric: str | Sequence[str] = (),
    mean_over: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    kind: str | None = None,
    **how: Any,
) -> str | bytes:
    """`how` has the other options of `drawn`."""
    return drawn(
        partial(_panels, home, jobs, Question(metric, mean_over, where=where)), kind=kind, **how
    )


def drawn(
    panels_for: Callable[[int], list[Panel]],  # It is told how many lines are worth drawing.
    *,
    log: bool = False,
    kind: str | None = None,
    width: int = 80,
    height: int = 24,
    colour: bool = False,
) -> str | bytes:
    """Return a drawing for a terminal of this size, or the content of a file of this `kind`."""
    if kind is not None and kind.lower() not in _KINDS_OF_FILE:
        raise UsageError("-o: the file's name must end in .png, .svg or .pdf")
    panels = panels_for(MOST_SERIES if kind else _BEST_IN_A_TERMINAL)
    if kind is not None:
        from tsq.client.draw.figure import as_file

        return as_file(panels, kind.lower(), log)
    from tsq.client.draw.terminal import as_text

    return as_text(panels, width, height, log, colour)
