"""Draws a figure for a file, with matplotlib."""

import io
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

from tsq.client.draw.series import Panel
from tsq.core.errors import TsqError
from tsq.core.text import inert

_INCHES = 5.5, 3.4  # Of one panel, which is about a column of a paper.
_DOTS_PER_INCH = 200
_LABELS_IN_A_COLUMN = 16
_FEWEST_POINTS_WITHOUT_MARKS = 2
_SETTINGS: Any = {
    # A `$` in a label is text.
    "text.parse_math": False,
    "text.usetex": False,
    # Publishers refuse Type 3 fonts, and text stays text for whoever edits the figure.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _draw(axes: Any, panel: Panel, log: bool) -> None:
    from matplotlib import color_sequences, ticker

    styles = itertools.cycle(itertools.product(("-", "--", ":", "-."), color_sequences["tab10"]))
    lines = []
    for series, (dashes, colour) in zip(panel.series, styles, strict=False):
        mark = "o" if len(series.steps) < _FEWEST_POINTS_WITHOUT_MARKS else None
        lines += axes.plot(
            series.steps, series.values, ls=dashes, color=colour, marker=mark, lw=1.3
        )
        if series.spread is not None:
            low, high = series.values - series.spread, series.values + series.spread
            axes.fill_between(series.steps, low, high, color=colour, alpha=0.18, lw=0)
    axes.set(xlabel=panel.unit, ylabel=inert(panel.name), title=panel.remark.lstrip(", "))
    axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if log:
        axes.set_yscale("log", nonpositive="mask")
        # Its usual labels are written as formulas.
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(ticker.LogFormatter(minor_thresholds=(1, 0.4)))
    axes.grid(alpha=0.25)
    columns = -(-len(lines) // _LABELS_IN_A_COLUMN)
    labels = [series.label for series in panel.series]
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    axes.legend(lines, labels, frameon=False, fontsize="small", ncols=columns, **place)


def as_file(panels: Sequence[Panel], kind: str, log: bool) -> bytes:
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        raise TsqError("-o needs matplotlib; install tsq again as '.[plot]'") from None
    content = io.BytesIO()
    with rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as of a letter that the font lacks.
        width, height = _INCHES
        figure = Figure(figsize=(width, height * len(panels)))
        figure.subplots_adjust(hspace=0.3)
        for axes, panel in zip(
            figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True
        ):
            _draw(axes, panel, log)
        figure.savefig(content, format=kind, dpi=_DOTS_PER_INCH, bbox_inches="tight")
    return content.getvalue()
