"""The metric that a sweep is to maximize or minimize."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from tsq.core.job.record import Task
from tsq.core.scores import is_held_out, is_score, spelt_plainly
from tsq.core.text import inert, suggest

_NAMES_LISTED = 8


class Goal(NamedTuple):
    name: str
    is_max: bool

    def name_among(self, names: Collection[str]) -> str | None:
        """Return the job's own spelling of the metric, which may be `val/acc` for `val_acc`."""
        alike = (name for name in names if spelt_plainly(name) == spelt_plainly(self.name))
        return self.name if self.name in names else next(alike, None)

    def lack_among(self, names: Collection[str], is_over: bool) -> str | None:
        """Say that a job lacks the metric, once it has ended or has given one that may be meant."""
        if self.name_among(names):
            return None
        scores = sorted(names, key=lambda name: (not is_held_out(name), not is_score(name)))
        if not (is_over or any(map(is_held_out, names)) or suggest(self.name, names)):
            return None
        others = (
            f"it has {', '.join(scores[:_NAMES_LISTED])}" if names else "it has no metric at all"
        )
        return inert(f"it has not given {self.name}, its goal; {others}")

    def merit(self, value: float) -> float:
        """Return a number that is higher for a better value."""
        return value if self.is_max else -value


def goal_of(task: Task) -> Goal | None:
    name = task.maximize or task.minimize
    return Goal(name, is_max=bool(task.maximize)) if name else None


def common_goal(tasks: Iterable[Task]) -> Goal | None:
    """Return the goal of those of these that have one, unless they differ in it."""
    goals = set(filter(None, map(goal_of, tasks)))
    return goals.pop() if len(goals) == 1 else None
