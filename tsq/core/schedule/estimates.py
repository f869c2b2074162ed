"""How long a job will take, by what is known of it and of its sweep."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# A job that has outlasted all that ended is taken to need this much of its time again.
_OVERRUN = 0.25


class Estimate(NamedTuple):
    seconds: float = math.inf
    is_limit: bool = False  # It is only the most that the job may take.

    def within(self, limit: float) -> "Estimate":
        """`limit` is infinite for a job that has none."""
        return self if self.seconds <= limit else Estimate(limit, self.seconds == math.inf)


class Span(NamedTuple):
    start: float
    end: float  # Infinite if there is no telling.
    is_limit: bool = False  # It rests on a time limit, so may well come sooner.


class Times:
    """Of one sweep's members.

    The first to end are the short ones. So each that still runs counts too, as the mean of those
    that took longer than it has so far, which is Kaplan and Meier's estimate.
    """

    def __init__(self, taken: Sequence[float], so_far: Sequence[float]) -> None:
        self._taken = list(taken)
        for seconds in sorted(so_far, reverse=True) if taken else ():
            self._taken.append(seconds + self.left_after(seconds).seconds)

    def left_after(self, seconds: float) -> Estimate:
        if not self._taken:
            return Estimate()
        longer = [each - seconds for each in self._taken if each >= seconds]
        return Estimate(sum(longer) / len(longer) if longer else seconds * _OVERRUN)
