"""`tsq results`."""

import csv
import re
import sys
from collections.abc import Iterator, Sequence

from tsq import console
from tsq.api.queue import Queue
from tsq.cli import table
from tsq.cli.grammar import JSON, SOME_JOBS, switch, takes
from tsq.cli.notes import mention_left_out
from tsq.client.read.results import Table
from tsq.client.read.results import table as compare
from tsq.core.errors import UsageError
from tsq.core.results.table import Mean, Result, names_in
from tsq.core.text import inert, json_safe, name_some_jobs
from tsq.core.units import format_figure

_MOST_COLUMNS = 6
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def results(
    jobs: list[str] | None = SOME_JOBS,
    highest: str | None = takes("--max NAME", "Sort by this, highest first."),
    lowest: str | None = takes("--min NAME", "Sort by this, lowest first."),
    mean_over: list[str] | None = takes(
        "--mean-over KEY...", "Fold the jobs that differ only in this."
    ),
    metric: list[str] | None = takes(
        "--metric NAME[=REGEX]...", "Show this; or read it by a pattern."
    ),
    as_csv: bool = switch("--csv", "Print CSV."),
    as_json: bool = JSON,
) -> None:
    """Compare jobs' parameters and the metrics in their logs.

    \b
    Examples:
      tsq results grid --mean-over seed --max val_acc
      tsq results grid --metric 'bleu=BLEU score is ([0-9.]+)' --csv
    """
    if as_csv and as_json:
        raise UsageError("give --csv or --json, not both")
    mention_left_out(jobs)
    queue, metric, mean_over = Queue(), metric or [], mean_over or []
    if as_json:
        rows = queue.results(jobs, metric=metric, mean_over=mean_over, max=highest, min=lowest)
        console.print_json(json_safe(rows))
        return
    compared = compare(queue.home, jobs, metric, mean_over, highest, lowest)
    if as_csv:
        _print_csv(compared)
    else:
        _print_table(compared, is_chosen=bool(metric))


def _cell(row: Result | Mean, name: str) -> str:
    if name not in row.metrics:
        return ""
    text = format_figure(row.metrics[name])
    if isinstance(row, Mean):
        text += "" if (spread := row.stdev[name]) is None else f" ± {format_figure(spread, 2)}"
        text += f" (of {row.runs[name]})" * (row.runs[name] < len(row.ids))
    return text


def _leading(results: Table) -> list[list[str]]:
    """The headings and each row's cells, before the metrics'. Names are shown if they differ."""
    keys = names_in(row.params for row in results.rows)
    named = len({row.name for row in results.rows}) > 1
    middle = [*["name"] * named, *keys]
    cells = [[*middle, "runs"] if results.is_folded else ["id", "state", *middle]]
    for row in results.rows:
        middle = [*[row.name or ""] * named, *(row.params.get(key, "") for key in keys)]
        cells.append(
            [*middle, str(len(row.ids))]
            if isinstance(row, Mean)
            else [str(row.id), row.state, *middle]
        )
    return cells


def _print_table(results: Table, is_chosen: bool) -> None:
    """Unless the columns were chosen, only as many as fit."""
    header, *leading = _leading(results)
    names = results.metrics if is_chosen else results.metrics[:_MOST_COLUMNS]
    rows = [[each.upper() for each in (*header, *names)]]
    for cells, row in zip(leading, results.rows, strict=True):
        rows.append([*cells, *(_cell(row, name) for name in names)])
    room = None if is_chosen else console.terminal_width()
    shown = max(table.columns_that_fit(rows, room), len(header) + 1)
    console.print_lines(table.render_whole([row[:shown] for row in rows], not results.is_folded))
    if hidden := results.metrics[shown - len(header) :]:
        console.say(f"there is also {', '.join(hidden[:12])}; choose with --metric, or use --csv")
    if results.left_out:
        console.say(f"the means leave out {name_some_jobs(results.left_out)}: not succeeded")
    if results.rows and not any(name in row.metrics for row in results.rows for name in names):
        console.say("no metrics were found; print them as loss=0.25, or use --metric NAME=REGEX")


def _as_text(cell: str) -> str:
    """A spreadsheet would run one that begins like a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return "'" * is_formula + inert(cell)


def _csv_rows(results: Table) -> Iterator[Sequence[object]]:
    header, *leading = _leading(results)
    suffixes = ("", "_stdev") if results.is_folded else ("",)
    names = [name + suffix for name in results.metrics for suffix in suffixes]
    yield [_as_text(each) for each in (*header, *names)]
    for cells, row in zip(leading, results.rows, strict=True):
        figures = (row.metrics, row.stdev) if isinstance(row, Mean) else (row.metrics,)
        values = [each.get(name) for name in results.metrics for each in figures]
        yield [*map(_as_text, cells), *values]


def _print_csv(results: Table) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(_csv_rows(results))
