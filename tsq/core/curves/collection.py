"""All the curves of one attempt, within fixed bounds however much the job writes."""

from collections.abc import Iterator

from tsq.core.curves.alignment import as_of
from tsq.core.curves.curve import Curve, Key, Source, Unit
from tsq.core.curves.thinning import thin
from tsq.core.scores import is_score

MOST_CURVES = 400
MOST_POINTS_OF_A_CURVE = 50_000
MOST_POINTS = 500_000


class Collection:
    def __init__(self) -> None:
        self.curves: dict[Key, Curve] = {}
        self.has_lost_a_curve = False  # Since whoever saves it has last looked.
        self.points_seen = 0
        self._added = 0  # Points, since the bounds were last checked.

    def begin(self, key: Key, unit: Unit) -> Curve:
        """Make a new curve. If there are too many, the oldest of the least telling makes way."""
        if len(self.curves) >= MOST_CURVES:
            del self.curves[min(self.curves, key=self._worth)]
            self.has_lost_a_curve = True
        self.curves[key] = curve = Curve(key.source, unit)
        return curve

    def _worth(self, key: Key) -> tuple[bool, int]:
        return is_score(key.name), len(self.curves[key])

    def add(self, key: Key, step: float | None, time: float, value: float, unit: Unit) -> None:
        """Add a point of a tracker, which needs no reading of its context."""
        curve = self.curves.get(key)
        if curve is None:
            curve = self.begin(key, "count" if step is None else unit)
        if step is None:
            step = curve.steps[-1] if curve else 0
        curve.add(step, time, value)
        self.note_added(1)

    def latest_time(self, source: Source) -> float:
        """Return the time of a source's last point, or 0 if it has none."""
        own = (curve for key, curve in self.curves.items() if key.source == source and curve)
        return max((curve.times[-1] for curve in own), default=0)

    def forget(self, source: Source) -> None:
        for key in [key for key in self.curves if key.source == source]:
            del self.curves[key]
            self.has_lost_a_curve = True

    def note_added(self, points: int) -> None:
        """Call this after adding points to a curve directly."""
        self.points_seen += points
        self._added += points
        if self._added >= MOST_POINTS_OF_A_CURVE // 10:
            self.keep_within_bounds()

    def keep_within_bounds(self) -> None:
        self._added = 0
        for curve in self.curves.values():
            if len(curve) > MOST_POINTS_OF_A_CURVE:
                thin(curve, MOST_POINTS_OF_A_CURVE // 5, self._partners_of_bests(curve))
        while sum(map(len, self.curves.values())) > MOST_POINTS:
            longest = max(self.curves.values(), key=len)
            before = len(longest)
            thin(longest, before // 4, self._partners_of_bests(longest))
            if len(longest) == before:
                return

    def _partners_of_bests(self, curve: Curve) -> Iterator[int]:
        """Yield the places that `--at-best` would read, for any of the scores."""
        for key, other in self.curves.items():
            if other is not curve and is_score(key.name):
                for best in (other.best(is_max=True), other.best(is_max=False)):
                    place = None if best is None else as_of(curve, other, best)
                    if place is not None:
                        yield place
