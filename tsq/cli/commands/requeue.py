"""`tsq requeue`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import GRACE, JOBS, WHERE, switch
from tsq.cli.notes import narrowed


def requeue(
    jobs: list[str] = JOBS,
    where: list[str] | None = WHERE,
    hold: bool = switch("--hold", "Keep it from starting until released."),
    grace: str | None = GRACE,
) -> None:
    """Stop running jobs, and put them back in their places.

    \b
    Example:
      tsq urgent 12 && tsq requeue 7
    """
    Queue().requeue(narrowed(jobs, where) or jobs, hold=hold, grace=grace)
