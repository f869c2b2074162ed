"""`tsq hold`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import JOBS
from tsq.cli.notes import mention_left_out


def hold(jobs: list[str] = JOBS) -> None:
    """Keep waiting jobs from starting."""
    mention_left_out(jobs)
    Queue().hold(jobs)
