"""How long a job will take, by what is known of it and of its sweep."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_SHORTEST = 0.001
_SPREADS = 0.01, 1.0  # A few short times say little about a long tail.
_ROUNDS = 40
_FAR = 6  # In sigmas. Beyond this, the ratios of tails lose their precision.
_LEAST_OVERRUN = 1.001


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


def _beyond(z: float) -> float:
    """The share of a standard normal that lies above this."""
    return math.erfc(z / math.sqrt(2)) / 2


def _fit(taken: Sequence[float], so_far: Sequence[float]) -> tuple[float, float]:
    """A log-normal's mu and sigma, by expectation-maximisation. `so_far` are lower bounds."""
    known, bounds = ([math.log(max(each, _SHORTEST)) for each in some] for some in (taken, so_far))
    total, squares = sum(known), sum(each * each for each in known)
    mu, sigma, size = total / len(known), _SPREADS[1], len(known) + len(bounds)
    for _ in range(_ROUNDS):
        first, second = total, squares
        for bound in bounds:
            z = (bound - mu) / sigma
            hazard = math.exp(-z * z / 2) / math.sqrt(math.tau) / _beyond(z) if z < _FAR else z
            first += mu + sigma * hazard
            second += mu * mu + sigma * sigma + sigma * (bound + mu) * hazard
        mu = first / size
        sigma = min(math.sqrt(max(second / size - mu * mu, _SPREADS[0] ** 2)), _SPREADS[1])
    return mu, sigma


class Times:
    """Of one sweep's members.

    The first to end are the short ones. So each that still runs counts too, as the mean of those
    that last longer than it has so far, in a log-normal that is fitted to them all.
    """

    def __init__(self, taken: Sequence[float], so_far: Sequence[float]) -> None:
        self._times = list(taken)
        if taken and so_far:
            mu, sigma = _fit(taken, so_far)
            for seconds in so_far:
                z = (math.log(max(seconds, _SHORTEST)) - mu) / sigma
                mean = math.exp(mu + sigma * sigma / 2)
                likely = mean * _beyond(z - sigma) / _beyond(z) if z < _FAR else 0
                self._times.append(max(likely, seconds * _LEAST_OVERRUN))

    def left_after(self, seconds: float) -> Estimate:
        longer = [each - seconds for each in self._times if each >= seconds]
        return Estimate(sum(longer) / len(longer)) if longer else Estimate()
