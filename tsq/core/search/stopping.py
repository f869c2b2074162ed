"""Decides whether a run has fallen so far behind its peers that it is to be stopped."""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.curves.curve import Curve, format_step
from tsq.core.job.searches import Hyperband
from tsq.core.search.goal import Goal
from tsq.core.text import count
from tsq.core.units import format_figure

FEWEST_PEERS = 3
FEWEST_POINTS = 3
# The part of its length within which a run is judged. Before, it may still be warming up. After,
# little is saved, and a whole run is lost.
_FIRST_JUDGED, _LAST_JUDGED = 1 / 9, 0.8


class Peer(NamedTuple):
    """The goal's curve of another run."""

    curve: Curve
    is_complete: bool  # It has run to its end.


def _stride(curve: Curve) -> float | None:
    """Return how many steps lie between its points, if that is always the same."""
    steps = curve.shown_steps()[:4]
    strides = {later - earlier for earlier, later in itertools.pairwise(steps)}
    return strides.pop() if len(strides) == 1 and len(curve) == curve.seen else None


def _points_by_then(curve: Curve, other: Curve) -> int | None:
    """Return how many points another run had when it was as far, or None if it has not been.

    That is at the same step. But with half the batch size, an epoch has twice the steps, which
    looks just like reporting half as often. So where the strides differ, a run is also compared by
    its number of reports, and gets the milder of the two.
    """
    step, steps = curve.shown_steps()[-1], other.shown_steps()
    by_steps = bisect.bisect_right(steps, step) if step <= steps[-1] else None
    strides = _stride(curve), _stride(other)
    if curve.unit != "step" or not all(strides) or strides[0] == strides[1]:
        return by_steps
    by_reports = len(curve) if len(curve) <= len(other) else None
    return min((each for each in (by_steps, by_reports) if each is not None), default=None)


def _best_merit(goal: Goal, values: Sequence[float]) -> float:
    best = (max if goal.is_max else min)(filter(math.isfinite, values), default=None)
    return -math.inf if best is None else goal.merit(best)


def _part_done(curve: Curve, peers: Sequence[Peer], progress: float | None) -> float | None:
    """The job's own progress comes first, since the length of a run may be a parameter."""
    complete = (peer.curve for peer in peers if peer.is_complete)
    points = ((_points_by_then(curve, each), len(each)) for each in complete)
    parts = [1 if so_far is None else so_far / in_all for so_far, in_all in points]
    return progress if progress or not parts else statistics.median(parts)


def _where(curve: Curve) -> str:
    unit = curve.unit if curve.has_steps else "point"
    return f"{unit} {format_step(curve.shown_steps()[-1])}"


def _by_the_median(
    goal: Goal, curve: Curve, peers: Sequence[Peer], progress: float | None
) -> str | None:
    """A run stops if its best so far is worse than the median of what its peers had by then."""
    done = _part_done(curve, peers, progress)
    if len(curve) < FEWEST_POINTS or done is None or not _FIRST_JUDGED <= done <= _LAST_JUDGED:
        return None
    merits = []
    for peer in peers:
        if points := _points_by_then(curve, peer.curve):
            merits.append(_best_merit(goal, peer.curve.values[:points]))
    if len(merits) < FEWEST_PEERS:
        return None
    best, median = _best_merit(goal, curve.values), statistics.median(merits)
    if not best < median:
        return None
    return (
        f"its best {goal.name} by {_where(curve)} was {format_figure(goal.merit(best))}, and the "
        f"median of {count(len(merits), 'other')} was {format_figure(goal.merit(median))}"
    )


def _by_rungs(goal: Goal, curve: Curve, peers: Sequence[Peer], rule: Hyperband) -> str | None:
    """At each rung, which counts reports, only the best of every `eta` runs goes on."""
    rung = max((rung for rung in rule["rungs"] if rung < len(curve)), default=None)
    if rung is None:
        return None
    at_the_rung = (peer.curve.values[rung : rung + 1] for peer in peers if len(peer.curve) > rung)
    own = _best_merit(goal, curve.values[rung : rung + 1] if rule["is_strict"] else curve.values)
    merits = [_best_merit(goal, each) for each in (*at_the_rung, curve.values[rung : rung + 1])]
    bar = sorted(merits, reverse=True)[int(len(merits) / rule["eta"])]
    if len(merits) <= FEWEST_PEERS or not own < bar:
        return None
    return (
        f"its {goal.name} by {_where(curve)} was {format_figure(goal.merit(own))}, and hyperband "
        f"asks for {format_figure(goal.merit(bar))} of {count(len(merits), 'run')}"
    )


def why_to_stop(
    goal: Goal,
    curve: Curve,
    peers: Sequence[Peer],
    progress: float | None = None,
    hyperband: Hyperband | None = None,
) -> str | None:
    """Return the figures that a run is stopped for, or None if it goes on."""
    if math.isnan(curve.last) or goal.merit(curve.last) == -math.inf:
        return f"its {goal.name} was {curve.last} at {_where(curve)}"
    kind = curve.unit, curve.source.is_text
    alike = [peer for peer in peers if (peer.curve.unit, peer.curve.source.is_text) == kind]
    if hyperband:
        return _by_rungs(goal, curve, alike, hyperband)
    return _by_the_median(goal, curve, alike, progress)
