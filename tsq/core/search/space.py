"""Draws a search's parameters, each as the short text that its job is given."""

import bisect
import itertools
import math
import random
import re
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from tsq.core.job.searches import UNDECIDED, Distribution, Space

_TYPED = re.compile(r"(uniform|loguniform|randint)\((.*)\)", re.DOTALL)
_LARGEST = 1e300
_LEVELS = 200  # A drawn value keeps so many digits that its range has at least so many values.
_SIGNIFICANT_DIGITS = 3
_TRIES_FOR_EACH = 30


def checked(distribution: Distribution) -> Distribution:
    """Raise ValueError unless values can be drawn from it."""
    kind, a, b = distribution["kind"], distribution["a"], distribution["b"]
    if not (
        abs(a) < _LARGEST and abs(b) < _LARGEST and 0 <= distribution.get("step", 0) < _LARGEST
    ):
        raise ValueError("its numbers must be finite")
    if kind in ("normal", "lognormal", "beta"):
        if b <= 0 or (kind == "beta" and a <= 0) or (kind == "lognormal" and abs(a) + 9 * b > 690):
            raise ValueError("its spread is out of range")
    elif a > b or (a == b and kind != "randint"):
        raise ValueError("its first bound must be below its second")
    elif kind == "loguniform" and a <= 0:
        raise ValueError("its bounds must be above 0; they are values, and not exponents")
    elif kind == "randint" and (a % 1 or b % 1):
        raise ValueError("its bounds must be whole numbers")
    return distribution


def parse_distribution(key: str, text: str) -> Distribution | None:
    """Read `loguniform(1e-5,1e-2)`. Return None if the text is an ordinary value."""
    if not (match := _TYPED.fullmatch(text)):
        return None
    kind: Any = match[1]
    try:
        a, b = map(float, match[2].split(","))
    except ValueError:
        raise ValueError(f"{key}={text:.60} needs two numbers, as in {kind}(1,9)") from None
    try:
        return checked({"key": key, "kind": kind, "a": a, "b": b})
    except ValueError as error:
        raise ValueError(f"{key}={text:.60}: {error}") from None


def as_text(distribution: Distribution, value: float) -> str:
    """Round a value so that it is short enough to read, and still within its bounds."""
    kind, a, b = distribution["kind"], distribution["a"], distribution["b"]
    if step := distribution.get("step", 1 if kind == "randint" else 0):
        multiple = round(value / step) * step
        return str(int(multiple)) if step % 1 == 0 else repr(float(f"{multiple:.12g}"))
    more = distribution.get("more_digits", 0)
    if kind == "lognormal" or (kind == "loguniform" and b >= 10 * a):
        value = float(f"{value:.{_SIGNIFICANT_DIGITS + more}g}")
    else:
        width = {"normal": b, "beta": 0.1}.get(kind, b - a)
        value = round(value, math.ceil(-math.log10(width / _LEVELS)) + more)
    return repr(float(min(max(value, a), b) if kind.endswith("uniform") else value))


def _number(distribution: Distribution, chance: random.Random) -> float:
    """Only `random()` is sure to give the same numbers for a seed in every version of Python."""
    a, b = distribution["a"], distribution["b"]
    match distribution["kind"]:
        case "uniform":
            return a + (b - a) * chance.random()
        case "loguniform":
            return math.exp(math.log(a) + (math.log(b) - math.log(a)) * chance.random())
        case "randint":
            return a + math.floor((b - a + 1) * chance.random())
        case "beta":
            return chance.betavariate(a, b)
    normal = statistics.NormalDist(a, b).inv_cdf(max(chance.random(), 1e-16))
    return math.exp(normal) if distribution["kind"] == "lognormal" else normal


def _drawer(dimension: Any, chance: random.Random) -> Callable[[], dict[str, str]]:
    if "rows" not in dimension:
        return lambda: {dimension["key"]: as_text(dimension, _number(dimension, chance))}
    rows = dimension["rows"]
    bounds = list(itertools.accumulate(dimension.get("weights") or [1] * len(rows)))
    return lambda: rows[bisect.bisect_right(bounds, chance.random() * bounds[-1])]


def fine_enough(space: Space, samples: int) -> Space:
    """Return the space with so many digits that its draws do not run out."""
    more = max(0, math.ceil(math.log10(2 * samples / _LEVELS)))
    finer: Any = (
        each if "rows" in each or not more else {**each, "more_digits": more} for each in space
    )
    return list(finer)


def draws(space: Space, seed: int) -> Iterator[dict[str, str]]:
    """Yield points at random, none twice, until no more can be found."""
    chance = random.Random(seed)
    drawers = [_drawer(dimension, chance) for dimension in space]
    seen: set[tuple[str, ...]] = set()
    repeats = 0
    while repeats < _TRIES_FOR_EACH * (len(seen) + _TRIES_FOR_EACH):
        point = {key: value for draw in drawers for key, value in draw().items()}
        if (values := tuple(point.values())) in seen:
            repeats += 1
        else:
            seen.add(values)
            yield point


def undecided(space: Space) -> dict[str, str]:
    """Return the parameters of a job that is yet to be chosen. What cannot vary is known."""
    point = {}
    for dimension in space:
        if "key" in dimension:
            point[dimension["key"]] = UNDECIDED  # type: ignore[typeddict-item]
        elif len(rows := dimension["rows"]) > 1:
            point |= dict.fromkeys(rows[0], UNDECIDED)
        else:
            point |= rows[0]
    return point
