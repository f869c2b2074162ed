"""Writes a table of results: for a terminal, as CSV, in Markdown or in LaTeX.

Whatever users have typed, or their jobs have printed, stays text in each of these.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tsq.cli import table
from tsq.client.read.results import Table
from tsq.core.curves.curve import format_step
from tsq.core.results.table import Mean, Result, names_in
from tsq.core.scores import is_better_high
from tsq.core.text import count, inert
from tsq.core.units import format_figure

_MOST_COLUMNS = 6  # Of metrics, unless the user chose them.
_MOST_MISSING_NAMED = 2
_WIDEST_LABEL = 60
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_FINGERPRINT = re.compile(r"#[0-9a-f]{6}")
_IN_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After a row's `\\`, LaTeX would take these for its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "-": "-{}",
}

Row = Result | Mean


class Column(NamedTuple):
    heading: str
    cells: list[str]
    kind: str = "label"  # Or "id", "state", "host", "runs", "metric", "step" or "note".


def _figure(row: Row, name: str) -> str:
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


def _note(row: Mean) -> str:
    """Say what a mean lacks, and what it mixes."""
    parts = [f"{len(ids)} {state}" for state, ids in row.left_out.items()]
    if len(row.missing) > _MOST_MISSING_NAMED:
        parts.append(f"lacks {count(len(row.missing), 'run')}")
    elif row.missing:
        parts.append(f"lacks {' and '.join(row.missing)}")
    if len(row.versions) > 1:
        parts.append(f"mixes {len(row.versions)} versions of the code")
    return ", ".join(parts)


def _labels(rows: Sequence[Row]) -> Iterator[Column]:
    if len({row.name for row in rows}) > 1:
        yield Column("name", [row.name or "" for row in rows])
    for key in names_in(row.params for row in rows):
        cells = [row.params.get(key, "") for row in rows]
        if len(set(cells)) > 1 or not _FINGERPRINT.fullmatch(cells[0]):
            yield Column(key, cells)
    for key in names_in(row.labels for row in rows):
        yield Column(key, [row.labels.get(key, "") for row in rows])


def columns_of(results: Table, metrics: Sequence[str]) -> list[Column]:
    rows = results.rows
    means = [row for row in rows if isinstance(row, Mean)]
    jobs = [row for row in rows if isinstance(row, Result)]
    columns = list(_labels(rows))
    if results.is_folded:
        columns.append(Column("runs", [str(len(row.ids)) for row in means], "runs"))
    else:
        columns.insert(0, Column("id", [str(results.as_json(row)["id"]) for row in jobs], "id"))
        columns.insert(1, Column("state", [row.state for row in jobs], "state"))
        if results.hosts:
            columns.insert(
                2, Column("host", [results.as_json(row)["host"] for row in jobs], "host")
            )
    columns += (Column(name, [_figure(row, name) for row in rows], "metric") for name in metrics)
    if results.is_at_best:
        steps = ["" if row.step is None else format_step(row.step) for row in rows]
        columns.append(Column("step", steps, "step"))
    if any(notes := [_note(row) for row in means]):
        columns.append(Column("note", notes, "note"))
    return columns


def _unique(columns: Sequence[Column]) -> list[str]:
    """A parameter may be called `id`, and a job may print its `lr` as a metric."""
    taken = {column.heading for column in columns if column.kind not in ("label", "metric")}
    headings = []
    for column in columns:
        heading = column.heading
        if column.kind in ("label", "metric"):
            while heading in taken:
                heading = f"{'param' if column.kind == 'label' else 'metric'}.{heading}"
            taken.add(heading)
        headings.append(heading)
    return headings


def _grid(columns: Sequence[Column]) -> list[list[str]]:
    """Return the rows, below headings in capitals wherever those still tell the columns apart."""
    headings = _unique(columns)
    uses = Counter(heading.upper() for heading in headings)
    headings = [each.upper() if uses[each.upper()] == 1 else each for each in headings]
    return [headings, *map(list, zip(*(column.cells for column in columns), strict=True))]


def _clipped(columns: Sequence[Column], width: int) -> list[Column]:
    """Shorten the labels, unless that would make two of them look alike."""
    clipped = []
    for column in columns:
        if column.kind == "label":
            starts = [table.clip(inert(cell), width) for cell in column.cells]
            ends = [table.clip(inert(cell)[::-1], width)[::-1] for cell in column.cells]
            apart = (each for each in (starts, ends) if len(set(each)) == len(set(column.cells)))
            column = column._replace(cells=next(apart, column.cells))
        clipped.append(column)
    return clipped


def for_a_terminal(results: Table, is_chosen: bool, room: int | None) -> tuple[list[str], int]:
    """Return the lines, and how many metrics they have.

    Where room is short, further metrics go first, and what sets a row apart is the last to be cut.
    """

    def fits(columns: Sequence[Column]) -> bool:
        return table.columns_that_fit(_grid(columns), room) == len(columns)

    shown = len(results.metrics) if is_chosen else min(len(results.metrics), _MOST_COLUMNS)
    columns = _clipped(columns_of(results, results.metrics[:shown]), _WIDEST_LABEL)
    while shown > 1 and not (is_chosen or fits(columns)):
        shown -= 1
        columns = _clipped(columns_of(results, results.metrics[:shown]), _WIDEST_LABEL)
    has_states = not results.is_folded
    if has_states and not fits(columns) and set(columns[1].cells) == {"succeeded"}:
        has_states = False
        del columns[1]
    for width in (40, 24, 16):
        if not fits(columns):
            columns = _clipped(columns, width)
    return list(table.render_whole(_grid(columns), begins_with_id_and_state=has_states)), shown


def as_text_for_a_spreadsheet(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return f"'{inert(cell)}" if is_formula else inert(cell)


def csv_rows(results: Table) -> Iterator[list[str]]:
    """Figures have all their digits here, and a mean's spread has a column of its own."""

    def exactly(values: Sequence[float | None]) -> list[str]:
        return ["" if value is None else repr(value) for value in values]

    columns = []
    for column in columns_of(results, results.metrics):
        name = column.heading
        if column.kind != "metric":
            columns.append(
                column._replace(cells=list(map(as_text_for_a_spreadsheet, column.cells)))
            )
            continue
        columns.append(
            column._replace(cells=exactly([row.metrics.get(name) for row in results.rows]))
        )
        if results.is_folded:
            spreads = [row.stdev.get(name) for row in results.rows if isinstance(row, Mean)]
            columns.append(Column(f"{name}_stdev", exactly(spreads), "metric"))
    yield list(map(as_text_for_a_spreadsheet, _unique(columns)))
    yield from map(list, zip(*(column.cells for column in columns), strict=True))


def _best_rows(results: Table, name: str) -> set[int]:
    """Return the places of a column's best figures, if it is known which way is better."""
    is_max = results.is_max if name == results.goal else is_better_high(name)
    figures = {
        place: row.metrics[name]
        for place, row in enumerate(results.rows)
        if math.isfinite(row.metrics.get(name, math.nan))
    }
    if is_max is None or len(figures) < 2:
        return set()
    best = (max if is_max else min)(figures.values())
    return {place for place, figure in figures.items() if figure == best}


def _to_paste(
    results: Table, is_chosen: bool, escape: Callable[[str], str], bold: str
) -> tuple[list[list[str]], list[bool]]:
    """Return the rows of a table for a document, and whether each column holds figures."""
    columns = columns_of(results, results.metrics if is_chosen else results.metrics[:_MOST_COLUMNS])
    columns = [each for each in columns if each.kind != "state" or set(each.cells) != {"succeeded"}]
    rows = [[escape(inert(heading)) for heading in _unique(columns)]]
    best = [
        _best_rows(results, each.heading) if each.kind == "metric" else set() for each in columns
    ]
    for place in range(len(results.rows)):
        cells = [escape(inert(column.cells[place])) for column in columns]
        rows.append(
            [bold % cell if place in its else cell for cell, its in zip(cells, best, strict=True)]
        )
    return rows, [column.kind not in ("label", "state", "host", "note") for column in columns]


def markdown_lines(results: Table, is_chosen: bool) -> Iterator[str]:
    def escape(text: str) -> str:
        # An underscore within a word means nothing to Markdown.
        return re.sub(r"[\\`*|<>\[\]~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    (headings, *rows), are_figures = _to_paste(results, is_chosen, escape, "**%s**")
    rules = ["---:" if is_a_figure else "---" for is_a_figure in are_figures]
    for cells in (headings, rules, *rows):
        yield f"| {' | '.join(cells)} |"


def latex_lines(results: Table, is_chosen: bool) -> Iterator[str]:
    """It needs no package."""

    def escape(text: str) -> str:
        return re.sub(r"-\{\}(?!-)", "-", "".join(_IN_LATEX.get(each, each) for each in text))

    (headings, *rows), are_figures = _to_paste(results, is_chosen, escape, r"\textbf{%s}")
    yield r"\begin{tabular}{" + "".join("r" if each else "l" for each in are_figures) + "}"
    yield r"\hline"
    yield " & ".join(headings) + r" \\ \hline"
    for cells in rows:
        yield " & ".join(cells) + r" \\"
    yield r"\hline"
    yield r"\end{tabular}"
