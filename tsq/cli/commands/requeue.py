"""`tsq requeue`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import GRACE, JOBS, switch
from tsq.cli.notes import mention_left_out


def requeue(
    jobs: list[str] = JOBS,
    hold: bool = switch("--hold", "Keep it from starting until released."),
    grace: str | None = GRACE,
) -> None:
    """Stop running jobs, and put them back in their places.

    \b
    Example:
      tsq urgent 12 && tsq requeue 7
    """
    mention_left_out(jobs)
    Queue().requeue(jobs, hold=hold, grace=grace)
