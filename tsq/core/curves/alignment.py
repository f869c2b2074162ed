"""Finds what one metric was when another had one of its points."""

import bisect
from collections.abc import Sequence

from tsq.core.curves.curve import Curve


def _rises(steps: Sequence[float], around: int) -> bool:
    """Return False for steps that begin again, as a second fold's do. A sample is enough."""
    stride = len(steps) // 64 + 1
    places = sorted({*range(0, len(steps), stride), around, len(steps) - 1})
    sample = [steps[place] for place in places]
    return sample == sorted(sample)


def _share_their_steps(curve: Curve, other: Curve, place: int) -> bool:
    is_alike = curve.source.kind == other.source.kind and curve.unit == other.unit
    if not (is_alike and curve.has_steps and other.has_steps):
        return False
    return _rises(curve.steps, place) and _rises(other.steps, 0)


def _with_its_step(curve: Curve, place: int) -> range:
    """Return the places of all the points that have the same step as this one."""
    step = curve.steps[place]
    return range(bisect.bisect_left(curve.steps, step), bisect.bisect_right(curve.steps, step))


def _last_by(values: Sequence[float], bound: float) -> int | None:
    place = bisect.bisect_right(values, bound)
    return place - 1 if place else None


def as_of(other: Curve, curve: Curve, place: int) -> int | None:
    """Return the place in `other` that goes with this place in `curve`, or None if it has none yet.

    That is the point with the same step. Without one, two curves of equal length are taken to have
    been measured together, as W&B gives each call its own step. Else it is the last one before.
    """
    if _share_their_steps(curve, other, place):
        before = _last_by(other.steps, curve.steps[place])
        if before is not None and other.steps[before] == curve.steps[place]:
            own, theirs = _with_its_step(curve, place), _with_its_step(other, before)
            if len(own) == len(theirs):
                return theirs[own.index(place)]
            # The extra points are of a later look, such as a final test of the best checkpoint.
            if len(own) > len(theirs) == 1:
                return before
            by_time = _last_by(other.times, curve.times[place])
            return min(max(by_time or 0, theirs[0]), theirs[-1])
        return place if _go_together(curve, other) else before
    if _go_together(curve, other):
        return place
    if curve.unit == other.unit == "count" and curve.seen == other.seen:  # They were thinned.
        return _last_by(other.steps, curve.steps[place])
    return _last_by(other.times, curve.times[place])


def _go_together(curve: Curve, other: Curve) -> bool:
    return len(curve) == curve.seen == other.seen == len(other)
