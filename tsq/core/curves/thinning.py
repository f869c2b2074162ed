"""Drops points of a long curve, and keeps its outline, its best and its last."""

import bisect
import math
from collections.abc import Iterable, Iterator

from tsq.core.curves.curve import Curve

_NEWEST_KEPT = 64  # Another source may yet bring a best point that these go with.


def _stretches(curve: Curve, count: int) -> Iterator[range]:
    """Split a curve evenly by its steps, or else its oldest part would grow ever thinner."""
    first, last = curve.steps[0], curve.steps[-1]
    has_rising_steps = first < last and all(map(float.__le__, curve.steps, curve.steps[1:]))
    start = 0
    for number in range(1, count + 1):
        stop = len(curve) * number // count
        if has_rising_steps and number < count:
            stop = bisect.bisect_right(curve.steps, first + (last - first) * number / count)
        if stop > start:
            yield range(start, stop)
            start = stop


def _outline(curve: Curve, stretch: range) -> list[int]:
    """Return the places of a stretch's lowest and highest points, or of where it is not finite."""
    values = curve.values[stretch.start : stretch.stop]
    if math.isfinite(sum(values)):
        return [stretch[values.index(min(values))], stretch[values.index(max(values))]]
    finite = [place for place in stretch if math.isfinite(curve.values[place])]
    others = (place for place in stretch if not math.isfinite(curve.values[place]))
    extremes = [pick(finite, key=curve.values.__getitem__) for pick in (min, max) if finite]
    return [*extremes, next(others, stretch.start)]


def thin(curve: Curve, about: int, spared: Iterable[int]) -> None:
    """Cut a curve down to about so many points, with those at the places in `spared`."""
    kept = {0, *spared, *range(max(0, len(curve) - _NEWEST_KEPT), len(curve))}
    for stretch in _stretches(curve, about // 2):
        kept.update(_outline(curve, stretch))
    curve.keep(sorted(kept))
