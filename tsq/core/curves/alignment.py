"""Finds what one metric was when another had one of its points."""

import bisect
from collections.abc import Sequence

from tsq.core.curves.curve import Curve

# An evaluation that runs beside the training is logged late, so its step may lag by this factor.
_MOST_LAG = 1.5


def rises(curve: Curve) -> bool:
    """Return False for steps that begin again, as a second fold's do. A sample is enough."""
    sample = [*curve.steps[:: len(curve) // 64 + 1], curve.steps[-1]]
    return sample == sorted(sample)


def _last_by(values: Sequence[float], bound: float) -> int | None:
    place = bisect.bisect_right(values, bound)
    return place - 1 if place else None


def _has_run_ahead(curve: Curve, other: Curve) -> bool:
    """Return whether a curve was at a far higher step when the other gave its last point."""
    earlier = bisect.bisect_left(curve.times, other.times[-1])
    return earlier > 0 and curve.steps[earlier - 1] > _MOST_LAG * other.steps[-1]


def _share_their_steps(curve: Curve, other: Curve) -> bool:
    """In TensorBoard, one tag's steps may be batches and another's epochs. Only the times tell."""
    is_alike = curve.source.kind == other.source.kind and curve.unit == other.unit
    if not (is_alike and curve.has_steps and other.has_steps and rises(curve) and rises(other)):
        return False
    has_one_counter = curve.source.kind in ("csv", "trainer_state")
    return has_one_counter or not (_has_run_ahead(curve, other) or _has_run_ahead(other, curve))


def _with_step(curve: Curve, step: float) -> range:
    return range(bisect.bisect_left(curve.steps, step), bisect.bisect_right(curve.steps, step))


def _at_the_same_step(other: Curve, curve: Curve, place: int) -> int | None:
    own, theirs = _with_step(curve, curve.steps[place]), _with_step(other, curve.steps[place])
    if len(own) == len(theirs):
        return theirs[own.index(place)]
    if len(theirs) <= 1:  # Its own extra points are of a later look, such as a final test.
        return theirs[0] if theirs else None
    by_time = _last_by(other.times, curve.times[place])
    return min(max(by_time or 0, theirs[0]), theirs[-1])


def _take_turns(first: Curve, second: Curve) -> bool:
    """Return whether two curves are measured in turns, with one point too many at an end."""
    is_whole = len(first) == first.seen and len(second) == second.seen
    if not (is_whole and abs(len(first) - len(second)) == 1 and len(first) > 1):
        return False
    return first.times[0] < second.times[0] < first.times[1]


def _extra_points_at_the_start(first: Curve, second: Curve) -> int | None:
    """Of two that take turns, return how many points the first has before their first pair.

    A pair is measured within a moment, and training comes between two pairs. If the times do not
    show which is which, return None.
    """
    if len(second) > len(first):
        return 0
    since_the_last = sum(second.times) - sum(first.times[:-1])
    until_the_next = sum(first.times[1:]) - sum(second.times)
    if max(since_the_last, until_the_next) < 2 * min(since_the_last, until_the_next):
        return None
    return 0 if since_the_last < until_the_next else 1


def as_of(other: Curve, curve: Curve, place: int) -> int | None:
    """Return the place in `other` that goes with this place in `curve`, or None if none does.

    That is the point with the same step. Without one, as when W&B gives each call a step of its
    own, it is the one that was measured along with it. Otherwise it is the last one before.
    """
    is_by_steps = _share_their_steps(curve, other)
    if is_by_steps and (same := _at_the_same_step(other, curve, place)) is not None:
        return same
    if len(curve) == curve.seen == other.seen == len(other):
        return place
    for first, second, sign in ((curve, other, -1), (other, curve, 1)):
        has_own_steps = is_by_steps and curve.source.kind != "wandb"
        if not has_own_steps and _take_turns(first, second):
            extra = _extra_points_at_the_start(first, second)
            partner = None if extra is None else place + sign * extra
            return partner if partner in range(len(other)) else None
    if is_by_steps or (curve.unit == other.unit == "count" and curve.seen == other.seen):
        return _last_by(other.steps, curve.steps[place])
    return _last_by(other.times, curve.times[place])
