"""Chooses the round numbers along an axis."""

import math


def _round_numbers(low: float, high: float, most: int, least_step: float = 0) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    steps = (power * factor for factor in (1, 2, 5, 10))
    step = max(least_step, next(each for each in steps if (high - low) / each <= most * 1.001))
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def linear(low: float, high: float, most: int, *, whole: bool = False) -> dict[float, str]:
    """Return each tick's label by its place."""
    return {tick: f"{tick:.10g}" for tick in _round_numbers(low, high, most, least_step=whole)}


def logarithmic(low: float, high: float, most: int) -> dict[float, str]:
    """Like `linear`, where each place is the logarithm of its number."""
    if high - low < 1:
        ticks = _round_numbers(10**low, 10**high, most)
    elif high - low < most / 3:
        powers = range(math.floor(low), math.ceil(high))
        ticks = [factor * 10.0**power for power in powers for factor in (1, 2, 5)]
    else:
        ticks = [10.0**power for power in _round_numbers(low, high, most, least_step=1)]
    return {math.log10(tick): f"{tick:.10g}" for tick in ticks if low <= math.log10(tick) <= high}
