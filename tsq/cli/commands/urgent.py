"""`tsq urgent`."""

from tsq.api.queue import Queue
from tsq.cli.changes import print_changed
from tsq.cli.grammar import JOBS, JSON, WHAT_IF, WHERE
from tsq.cli.notes import narrowed


def urgent(
    jobs: list[str] = JOBS,
    where: list[str] | None = WHERE,
    dry_run: bool = WHAT_IF,
    as_json: bool = JSON,
) -> None:
    """Put waiting jobs first."""
    ids = Queue().urgent(narrowed(jobs, where) or jobs, dry_run=dry_run)
    print_changed("put first", ids, dry_run, as_json)
