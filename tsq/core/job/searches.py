"""What a job's record keeps of the search that it is part of."""

from typing import Literal, NotRequired, TypedDict

# The value of a parameter that a guided search has yet to choose. Such a job does not start.
UNDECIDED = "‹?›"  # noqa: RUF001 - No one would type it.


class Distribution(TypedDict):
    key: str
    kind: Literal["uniform", "loguniform", "randint", "normal", "lognormal", "beta"]
    a: float  # The bounds, with both included; or mu and sigma; or the shapes of a beta.
    b: float
    step: NotRequired[float]  # Each value is rounded to a multiple of it.
    more_digits: NotRequired[int]  # For a search with so many jobs that three would not do.


class Choice(TypedDict):
    """Parameters that go together, as the columns of a file do. A plain list has just one."""

    rows: list[dict[str, str]]
    weights: NotRequired[list[float]]


Space = list[Distribution | Choice]


class Hyperband(TypedDict):
    """W&B's rule for stopping runs, in place of the median rule."""

    rungs: list[int]
    eta: float
    is_strict: bool  # Only the value at the rung counts, and not the best so far.


class Search(TypedDict, total=False):
    seed: int
    space: Space  # Only for a guided search, whose later jobs are chosen from it.
    hyperband: Hyperband
    target: float  # Once a run reaches this, the jobs that still wait are not run.
