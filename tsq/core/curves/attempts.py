"""Joins the curves of a job's attempts, where a later one has gone on from an earlier one."""

import itertools
from collections.abc import Mapping

from tsq.core.curves.curve import Curve

Curves = Mapping[str, Curve]


def _goes_on(earlier: Curves, later: Curves, is_the_same_command: bool) -> bool:
    """Return whether the later attempt has resumed, and not begun again.

    The points of an attempt that was begun again are of another training, whose best is not this
    one's. So without a sign of a resume they are left out.
    """
    common = [(earlier[name], later[name]) for name in earlier.keys() & later.keys()]
    if not common:  # Nothing contradicts them, as when it resumed with only the test left to do.
        return is_the_same_command
    starts_later = [
        after.steps[0] > before.steps[0]
        for before, after in common
        if before.unit == after.unit != "count"
    ]
    return any(starts_later)


def joined(earlier: Curves, later: Curves, is_the_same_command: bool) -> dict[str, Curve]:
    """Return the job's curves after one more attempt. At each step, the later value wins."""
    if not _goes_on(earlier, later, is_the_same_command):
        return dict(later)
    curves = {**earlier, **later}
    for name in earlier.keys() & later.keys():
        before, after = earlier[name], later[name]
        if before.unit == after.unit == "count":
            curves[name] = before.followed_by(after)
        elif before.unit == after.unit:
            not_repeated = itertools.takewhile(after.steps[0].__gt__, before.steps)
            curves[name] = before.followed_by(after, own_points=sum(1 for _ in not_repeated))
    return curves
