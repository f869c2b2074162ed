"""`tsq urgent`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import JOBS


def urgent(jobs: list[str] = JOBS) -> None:
    """Put waiting jobs first."""
    Queue().urgent(jobs)
