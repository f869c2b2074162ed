"""The points of one metric from one source, in the order in which the job gave them."""

import itertools
import math
from array import array
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

# Where a curve comes from. Of two sources of one metric, the earlier in this list is taken.
Kind = Literal["csv", "wandb", "mlflow", "trainer_state", "tensorboard", "log", "file", "result"]
# What the steps of a curve count. With "count", the job has named neither a step nor an epoch.
Unit = Literal["step", "epoch", "count"]


class Source(NamedTuple):
    kind: Kind
    path: str = ""
    rank: int = 0  # That of the process which writes it, in a distributed job.

    def __str__(self) -> str:
        return f"{self.kind}:{self.path}" if self.path else self.kind

    @property
    def is_text(self) -> bool:
        """Whether it is the job's output, and no tracker's file."""
        return self.kind in ("log", "file")


LOG = Source("log")


def format_step(step: float) -> str:
    return f"{step:.0f}" if step % 1 == 0 else f"{step:.2f}".rstrip("0").rstrip(".")


class Key(NamedTuple):
    source: Source
    name: str
    label: str = ""  # What its line or its heading says that it is of, such as `teacher`.


class Curve:
    """The three arrays are equally long. Steps may repeat, and go back for a second run."""

    def __init__(self, source: Source, unit: Unit) -> None:
        self.source, self.unit = source, unit
        self.steps, self.times, self.values = array("d"), array("d"), array("d")
        self.seen = 0  # How many points it would have without thinning.
        self.saved = 0  # So many of the first points are on the disk as they are here.
        # The places of the lowest and the highest, if it was read from a file that has them.
        self.bests: list[int | None] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def add(self, step: float, time: float, value: float) -> None:
        self.seen += 1
        self.steps.append(self.seen if self.unit == "count" else step)
        self.times.append(time)
        self.values.append(value)

    def extend(
        self, steps: Iterable[float], times: Iterable[float], values: Sequence[float]
    ) -> None:
        if self.unit == "count":
            steps = range(self.seen + 1, self.seen + 1 + len(values))
        self.seen += len(values)
        self.steps.extend(steps)
        self.times.extend(times)
        self.values.extend(values)

    def revise(self, time: float, value: float) -> None:
        """Replace the last point's value, as when a running average has moved on."""
        self.times[-1], self.values[-1] = time, value
        self.saved = min(self.saved, len(self) - 1)

    def put_all_at(self, unit: Unit, step: float) -> None:
        """Count in another unit from now on, with all the points so far at one step of it."""
        self.unit, self.steps, self.saved = unit, array("d", [step]) * len(self), 0

    def keep(self, places: Sequence[int]) -> None:
        self.steps = array("d", map(self.steps.__getitem__, places))
        self.times = array("d", map(self.times.__getitem__, places))
        self.values = array("d", map(self.values.__getitem__, places))
        self.saved = 0

    def since(self, place: int) -> "Curve":
        """Return a new curve without the points before this place."""
        rest = Curve(self.source, self.unit)
        rest.extend(self.steps[place:], self.times[place:], self.values[place:])
        rest.seen += self.seen - len(self)
        return rest

    def followed_by(self, later: "Curve", own_points: int | None = None) -> "Curve":
        """Return a new curve with the first `own_points` of this one, and then all of the later."""
        joined = Curve(later.source, later.unit)
        own = slice(own_points)
        joined.extend(self.steps[own], self.times[own], self.values[own])
        joined.extend(later.steps, later.times, later.values)
        joined.seen += self.seen - len(self) + later.seen - len(later)
        return joined

    @property
    def last(self) -> float:
        return self.values[-1]

    @property
    def has_steps(self) -> bool:
        """False if the job gave none, or the same for every point, as MLflow does by default."""
        is_constant = (
            len(self) > 1 and self.steps[0] == self.steps[len(self) // 2] == self.steps[-1]
        )
        return self.unit != "count" and not (is_constant and min(self.steps) == max(self.steps))

    def shown_steps(self) -> Sequence[float]:
        """Return the job's own steps, or else a count."""
        return self.steps if self.has_steps or self.unit == "count" else range(1, len(self) + 1)

    def best(self, is_max: bool) -> int | None:
        """Return the place of the first best value that is finite, or None if none is."""
        if self.bests:
            return self.bests[is_max]
        choose, worst = (max, -math.inf) if is_max else (min, math.inf)
        # No comparison holds for NaN, so it never displaces what came before it.
        best = choose(itertools.chain([worst], self.values))
        if math.isinf(best):
            best = choose(filter(math.isfinite, self.values), default=math.nan)
        return None if math.isnan(best) else self.values.index(best)
