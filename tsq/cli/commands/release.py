"""`tsq release`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import JOBS
from tsq.cli.notes import mention_left_out


def release(jobs: list[str] = JOBS) -> None:
    """Let held jobs start."""
    mention_left_out(jobs)
    Queue().release(jobs)
