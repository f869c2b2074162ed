"""Draws in a terminal, with uniplot."""

import string
from collections.abc import Sequence

import numpy as np
from uniplot import plot_to_string

from tsq.client.draw.series import Panel, Series, outline
from tsq.core.text import cut_to, inert

_FEWEST_ROWS, _MOST_ROWS = 8, 20
_ROWS_AROUND = 6  # The title, the frame, the steps and the prompt.
_NARROWEST = 30
_COLOURS = 6  # So many has uniplot.
# Without enough colours, only a mark of its own tells a line from the others.
_MARKS = "*+ox#@" + string.ascii_uppercase + string.digits
# Within less than this factor, the labels of a logarithmic scale read like 10^-0.02.
_LEAST_SPAN_OF_A_LOG = 10


def _drawable(series: Series, log: bool) -> Series:
    values = np.where(series.values > 0, series.values, np.nan) if log else series.values
    return series._replace(values=values)


def _drawing(panel: Panel, width: int, rows: int, log: bool, colour: bool) -> str:
    every = [outline(_drawable(each, log), stretches=width) for each in panel.series]
    drawn = [each for each in every if np.isfinite(each.values).any()]
    what = "above zero" if log else "that is finite"
    missing = [
        f"{each.label} has no value {what}" for each in every if not np.isfinite(each.values).any()
    ]
    title = cut_to(f"{inert(panel.name)} by {panel.unit}", width)
    if not drawn:
        return "\n".join([title, *missing])
    values = np.concatenate([each.values for each in drawn])
    has_marks = len(drawn) > (_COLOURS if colour else 1)
    text = plot_to_string(
        [each.values for each in drawn],
        [each.steps for each in drawn],
        title=title,
        legend_labels=[cut_to(each.label, width - 8) for each in drawn],
        lines=[bool(np.isfinite(each.values).sum() > 1) for each in drawn],
        character_set="ascii" if has_marks else "braille",
        force_ascii_characters=list(_MARKS),
        color=colour,
        height=rows,
        width=width,
        line_length_hard_cap=width,
        y_as_log=log and bool(np.nanmax(values) >= _LEAST_SPAN_OF_A_LOG * np.nanmin(values)),
        x_gridlines=[],
        y_gridlines=[],
    )
    return "\n".join([*(line.rstrip() for line in text.splitlines()), *missing])


def as_text(panels: Sequence[Panel], width: int, height: int, log: bool, colour: bool) -> str:
    spare = height // len(panels) - _ROWS_AROUND - max(len(panel.series) for panel in panels)
    rows, width = max(_FEWEST_ROWS, min(_MOST_ROWS, spare)), max(width, _NARROWEST)
    return "\n\n".join(_drawing(panel, width, rows, log, colour) for panel in panels)
