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

_MOST_COLUMNS = 6  # Of metrics, unless the user chose them.
_MOST_HIDDEN_NAMED = 12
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
    queue = Queue()
    metric, mean_over = metric or [], mean_over or []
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
    """Format one metric. A mean has its spread, and its number of runs if some lack the metric."""
    if name not in row.metrics:
        return ""
    text = format_figure(row.metrics[name])
    if isinstance(row, Mean):
        spread = row.stdev[name]
        if spread is not None:
            text += f" ± {format_figure(spread, 2)}"
        if row.runs[name] < len(row.ids):
            text += f" (of {row.runs[name]})"
    return text


def _leading(results: Table) -> tuple[list[str], list[list[str]]]:
    """Return the headings that come before the metrics, and each row's cells under them."""
    keys = names_in(row.params for row in results.rows)
    names_differ = len({row.name for row in results.rows}) > 1
    labels = ["name", *keys] if names_differ else keys
    header = [*labels, "runs"] if results.is_folded else ["id", "state", *labels]
    rows = []
    for row in results.rows:
        cells = [row.params.get(key, "") for key in keys]
        if names_differ:
            cells.insert(0, row.name or "")
        if isinstance(row, Mean):
            rows.append([*cells, str(len(row.ids))])
        else:
            rows.append([str(row.id), row.state, *cells])
    return header, rows


def _print_table(results: Table, is_chosen: bool) -> None:
    """Print the metrics that the user chose, or else as many as fit, and say what is left out."""
    header, leading = _leading(results)
    names = results.metrics if is_chosen else results.metrics[:_MOST_COLUMNS]
    rows = [[each.upper() for each in (*header, *names)]]
    for cells, row in zip(leading, results.rows, strict=True):
        rows.append([*cells, *(_cell(row, name) for name in names)])
    room = None if is_chosen else console.terminal_width()
    metrics_shown = max(1, table.columns_that_fit(rows, room) - len(header))
    rows = [cells[: len(header) + metrics_shown] for cells in rows]
    console.print_lines(table.render_whole(rows, begins_with_id_and_state=not results.is_folded))
    if hidden := results.metrics[metrics_shown:]:
        named = ", ".join(hidden[:_MOST_HIDDEN_NAMED])
        console.say(f"there is also {named}; choose with --metric, or use --csv")
    if results.left_out:
        console.say(f"the means leave out {name_some_jobs(results.left_out)}: not succeeded")
    if results.rows and not any(row.metrics.keys() & names for row in results.rows):
        console.say("no metrics were found; print them as loss=0.25, or use --metric NAME=REGEX")


def _as_text(cell: str) -> str:
    """Make a cell safe for a spreadsheet, which would run one that begins like a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return f"'{inert(cell)}" if is_formula else inert(cell)


def _csv_rows(results: Table) -> Iterator[Sequence[object]]:
    header, leading = _leading(results)
    for name in results.metrics:
        header.append(name)
        if results.is_folded:
            header.append(f"{name}_stdev")
    yield [_as_text(each) for each in header]
    for cells, row in zip(leading, results.rows, strict=True):
        figures = []
        for name in results.metrics:
            figures.append(row.metrics.get(name))
            if isinstance(row, Mean):
                figures.append(row.stdev.get(name))
        yield [*map(_as_text, cells), *figures]


def _print_csv(results: Table) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(_csv_rows(results))
