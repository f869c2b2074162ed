"""Estimates how long a job will take, from what is known of it and of its sweep."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_SHORTEST = 0.001  # Seconds. Zero has no logarithm.
_LEAST_SIGMA = 0.01
_MOST_SIGMA = 1.0  # A few short times say little about a long tail.
_ROUNDS = 40  # Of the fit.
_FAR = 6  # In sigmas. Beyond this, the ratios of tails lose their precision.
_LEAST_OVERRUN = 1.001  # A job that still runs lasts at least this many times its time so far.


class Estimate(NamedTuple):
    """How long a job is expected to take."""

    seconds: float = math.inf  # Infinite if it cannot be estimated.
    is_limit: bool = False  # It is only the most that the job may take.

    def within(self, limit: float) -> "Estimate":
        """Cap the estimate at the job's time limit, which is infinite if it has none."""
        if self.seconds <= limit:
            return self
        return Estimate(limit, is_limit=self.seconds == math.inf)


class Span(NamedTuple):
    """When a job is expected to run."""

    start: float
    end: float  # Infinite if it cannot be estimated.
    is_limit: bool = False  # It rests on a time limit, so may well come sooner.


def _log(seconds: float) -> float:
    return math.log(max(seconds, _SHORTEST))


def _tail(z: float) -> float:
    """Return the share of a standard normal that lies above `z`."""
    return math.erfc(z / math.sqrt(2)) / 2


def _fit(taken: Sequence[float], so_far: Sequence[float]) -> tuple[float, float]:
    """Fit a log-normal by expectation-maximisation, and return its mu and sigma.

    `taken` are the times of jobs that have ended. `so_far` are lower bounds, of jobs that run.
    """
    known = [_log(seconds) for seconds in taken]
    bounds = [_log(seconds) for seconds in so_far]
    size = len(known) + len(bounds)
    known_total = sum(known)
    known_squares = sum(value * value for value in known)
    mu = known_total / len(known)
    sigma = _MOST_SIGMA
    for _ in range(_ROUNDS):
        total = known_total
        squares = known_squares
        # Each bound counts as what the fit so far expects of a value above it.
        for bound in bounds:
            z = (bound - mu) / sigma
            hazard = math.exp(-z * z / 2) / math.sqrt(math.tau) / _tail(z) if z < _FAR else z
            total += mu + sigma * hazard
            squares += mu * mu + sigma * sigma + sigma * (bound + mu) * hazard
        mu = total / size
        variance = max(squares / size - mu * mu, _LEAST_SIGMA**2)
        sigma = min(math.sqrt(variance), _MOST_SIGMA)
    return mu, sigma


def _likely_length(so_far: float, mu: float, sigma: float) -> float:
    """Return the mean length of the jobs that last longer than this, in that log-normal."""
    least = so_far * _LEAST_OVERRUN
    z = (_log(so_far) - mu) / sigma
    if z >= _FAR:
        return least
    mean = math.exp(mu + sigma * sigma / 2)
    return max(mean * _tail(z - sigma) / _tail(z), least)


class Times:
    """The lengths of one sweep's jobs.

    The first to end are the short ones, so their times alone would promise too early an end. Each
    job that still runs counts too, at the length that it is likely to reach.
    """

    def __init__(self, taken: Sequence[float], so_far: Sequence[float]) -> None:
        self._lengths = list(taken)
        if taken and so_far:
            mu, sigma = _fit(taken, so_far)
            self._lengths += [_likely_length(seconds, mu, sigma) for seconds in so_far]

    def left_after(self, seconds: float) -> Estimate:
        """Estimate the time that is left to a job that has run for so many seconds."""
        remainders = [length - seconds for length in self._lengths if length >= seconds]
        if not remainders:
            return Estimate()
        return Estimate(sum(remainders) / len(remainders))
