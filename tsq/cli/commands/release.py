"""`tsq release`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import JOBS, WHERE
from tsq.cli.notes import narrowed


def release(jobs: list[str] = JOBS, where: list[str] | None = WHERE) -> None:
    """Let held jobs start."""
    Queue().release(narrowed(jobs, where) or jobs)
