"""Draws in a terminal, with uniplot."""

import string
from collections.abc import Sequence

import numpy as np
from uniplot import plot_to_string

from tsq.client.draw import ticks
from tsq.client.draw.series import Numbers, Panel, Series, outline
from tsq.core.text import cut_to, inert

_FEWEST_ROWS, _MOST_ROWS = 8, 20
_ROWS_AROUND = 6  # The title, the frame, the steps and the prompt.
_NARROWEST = 40
_COLOURS = 6  # So many has uniplot.
# Without enough colours, only a mark of its own tells a line from the others.
_MARKS = "*+ox#@" + string.ascii_uppercase + string.digits
_ROWS_FOR_A_TICK, _COLUMNS_FOR_A_TICK = 3, 12


def _drawable(series: Series, log: bool) -> Series:
    values = np.log10(np.where(series.values > 0, series.values, np.nan)) if log else series.values
    return series._replace(values=values)


def _bounds(numbers: Sequence[Numbers]) -> tuple[float, float]:
    """Return a little more than their range, and some range even for a single value."""
    low, high = (float(pick(np.concatenate(numbers))) for pick in (np.nanmin, np.nanmax))
    margin = max((high - low) / 1000, abs(high) * 1e-9) if high > low else abs(high) / 10 or 1
    return low - margin, high + margin


def _labels_below(low: float, high: float, columns: int) -> str:
    line = ""
    for tick, label in ticks.linear(low, high, columns // _COLUMNS_FOR_A_TICK, whole=True).items():
        start = 1 + int((tick - low) / (high - low) * columns) - len(label) // 2
        start = max(0, min(start, columns + 2 - len(label)))
        if start > len(line) or not line:
            line = line.ljust(start) + label
    return line


def _canvas(
    drawn: Sequence[Series], title: str, width: int, rows: int, log: bool, colour: bool
) -> list[str]:
    """The axes are labelled here, since uniplot would write 0.5 as 0 beside a tick at 1."""
    left, right = _bounds([each.steps for each in drawn])
    low, high = _bounds([each.values for each in drawn])
    labels = (ticks.logarithmic if log else ticks.linear)(low, high, rows // _ROWS_FOR_A_TICK + 1)
    columns = width - max(map(len, labels.values()), default=0) - len("││ ")
    has_marks = len(drawn) > (_COLOURS if colour else 1)
    lines: list[str] = plot_to_string(
        [each.values for each in drawn],
        [each.steps for each in drawn],
        title=cut_to(title, columns),
        legend_labels=[cut_to(each.label, columns - 4) for each in drawn],
        lines=[bool(np.isfinite(each.values).sum() > 1) for each in drawn],
        character_set="ascii" if has_marks else "braille",
        force_ascii_characters=list(_MARKS),
        color=colour,
        height=rows,
        width=columns,
        x_min=left,
        x_max=right,
        x_labels=False,
        x_gridlines=[],
        y_min=low,
        y_max=high,
        y_labels=False,
        y_gridlines=[],
    ).splitlines()
    lines = [line.rstrip() for line in lines if line.strip()]
    top = next(place for place, line in enumerate(lines) if line.startswith("┌")) + 1
    by_row = {min(int((high - at) / (high - low) * rows), rows - 1): labels[at] for at in labels}
    for row, label in by_row.items():
        lines[top + row] += f" {label}"
    lines.insert(top + rows + 1, _labels_below(left, right, columns))
    return lines


def _drawing(panel: Panel, width: int, rows: int, log: bool, colour: bool) -> str:
    every = [outline(_drawable(each, log), stretches=width) for each in panel.series]
    drawn = [each for each in every if np.isfinite(each.values).any()]
    what = "above zero" if log else "that is finite"
    missing = [
        f"{each.label} has no value {what}" for each in every if not np.isfinite(each.values).any()
    ]
    title = f"{inert(panel.name)} by {panel.unit}{panel.remark}"
    lines = _canvas(drawn, title, width, rows, log, colour) if drawn else [title]
    return "\n".join([*lines, *missing])


def as_text(panels: Sequence[Panel], width: int, height: int, log: bool, colour: bool) -> str:
    spare = height // len(panels) - _ROWS_AROUND - max(len(panel.series) for panel in panels)
    rows, width = max(_FEWEST_ROWS, min(_MOST_ROWS, spare)), max(width, _NARROWEST)
    return "\n\n".join(_drawing(panel, width, rows, log, colour) for panel in panels)
