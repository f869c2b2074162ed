"""Turns curves into the lines of a drawing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsq.core.curves.curve import Curve

Numbers = NDArray[np.float64]

_COUNT = "point"


class Series(NamedTuple):
    label: str
    steps: Numbers
    values: Numbers  # NaN where it is not finite, which leaves a gap.
    spread: Numbers | None = None  # For a mean, the sample standard deviation.


class Panel(NamedTuple):
    """One metric's drawing."""

    name: str
    unit: str  # What its steps count.
    series: list[Series]
    remark: str = ""  # It follows the title.


def common_unit(curves: Sequence[Curve]) -> str:
    """Return what all these curves can be drawn against. Steps that begin again will not do."""
    units = {curve.unit if curve.has_steps else _COUNT for curve in curves}
    all_rise = all((np.diff(np.asarray(curve.steps)) >= 0).all() for curve in curves)
    return units.pop() if len(units) == 1 and all_rise else _COUNT


def _steps_of(curve: Curve, unit: str) -> Numbers:
    steps = np.asarray(curve.steps)
    if unit == _COUNT and curve.unit != "count":
        return np.linspace(1, curve.seen, len(curve))
    # Points that share an epoch are spread over it, so that they do not stand one above the other.
    firsts = np.searchsorted(steps, steps, side="left")
    sharers = np.searchsorted(steps, steps, side="right") - firsts
    return np.asarray(steps + (np.arange(len(steps)) - firsts) / sharers, dtype=float)


def _finite(curve: Curve) -> Numbers:
    values = np.asarray(curve.values)
    return np.where(np.isfinite(values), values, np.nan)


def of_curves(label: str, curves: Sequence[Curve], unit: str) -> Series:
    """Return one curve, or the mean of several over the steps that they all have reached."""
    all_steps = [_steps_of(curve, unit) for curve in curves]
    if len(curves) == 1:
        return Series(label, all_steps[0], _finite(curves[0]))
    steps = np.unique(np.concatenate(all_steps))
    steps = steps[
        (steps >= max(each[0] for each in all_steps))
        & (steps <= min(each[-1] for each in all_steps))
    ]
    values = np.array(
        [
            np.interp(steps, own, _finite(curve))
            for own, curve in zip(all_steps, curves, strict=True)
        ]
    )
    return Series(label, steps, values.mean(axis=0), values.std(axis=0, ddof=1))


def outline(series: Series, stretches: int) -> Series:
    """Keep each stretch's lowest and highest point, which is all that a coarse drawing can show."""
    if len(series.steps) <= 4 * stretches:
        return series
    size = -(-len(series.steps) // stretches)
    padded = np.pad(series.values, (0, size * stretches - len(series.values)), mode="edge")
    blocks = padded.reshape(stretches, size)  # A NaN counts as both, and so keeps its gap.
    starts = np.arange(stretches) * size
    places = [starts + blocks.argmin(axis=1), starts + blocks.argmax(axis=1), [0, len(padded)]]
    kept = np.unique(np.minimum(np.concatenate(places), len(series.steps) - 1))
    return Series(series.label, series.steps[kept], series.values[kept])
