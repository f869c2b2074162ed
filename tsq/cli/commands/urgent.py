"""`tsq urgent`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import JOBS, WHERE
from tsq.cli.notes import narrowed


def urgent(jobs: list[str] = JOBS, where: list[str] | None = WHERE) -> None:
    """Put waiting jobs first."""
    Queue().urgent(narrowed(jobs, where) or jobs)
