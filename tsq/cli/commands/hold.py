"""`tsq hold`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import JOBS, WHERE
from tsq.cli.notes import narrowed


def hold(jobs: list[str] = JOBS, where: list[str] | None = WHERE) -> None:
    """Keep waiting jobs from starting."""
    Queue().hold(narrowed(jobs, where) or jobs)
