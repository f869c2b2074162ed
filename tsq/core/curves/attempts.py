"""Joins the curves of a job's attempts, where a later one has gone on from an earlier one."""

import itertools
import math
from collections.abc import Mapping

from tsq.core.curves.curve import Curve

Curves = Mapping[str, Curve]


def _first_after(curve: Curve, step: float) -> float:
    return next(filter(step.__lt__, curve.steps), math.inf)


def _resumes_at(before: Curve, after: Curve) -> float | None:
    """Return the step from which a curve goes on, or None if it seems to begin again.

    A script may take a first look at its model before it trains, which then stands at step 0.
    """
    if before.unit != after.unit or before.unit == "count":
        return None
    start = before.steps[0]
    step = _first_after(after, start)
    has_jumped = after.steps[0] > start or math.inf > step > _first_after(before, start)
    return step if has_jumped else None


def joined(
    earlier: Curves, later: Curves, is_the_same_command: bool, has_loaded_a_checkpoint: bool = False
) -> dict[str, Curve]:
    """Return the job's curves after one more attempt. At each step, the later value wins.

    The points of an attempt that was begun again are of another training, whose best is not this
    one's. So without a sign of a resume they are left out.
    """
    steps = {name: _resumes_at(earlier[name], later[name]) for name in earlier.keys() & later}
    # With no curve in common nothing contradicts them, as when only the test was left to do.
    goes_on = any(step is not None for step in steps.values()) if steps else is_the_same_command
    if not (goes_on or has_loaded_a_checkpoint):
        return dict(later)
    curves = {**earlier, **later}
    for name, step in steps.items():
        before, after = earlier[name], later[name]
        if before.unit == after.unit == "count":
            curves[name] = before.followed_by(after)
        elif step is not None:
            own_points = sum(1 for _ in itertools.takewhile(step.__gt__, before.steps))
            curves[name] = before.followed_by(after.since(after.steps.index(step)), own_points)
    return curves
