"""`tsq requeue`."""

from tsq.api.queue import Queue
from tsq.cli.changes import print_changed
from tsq.cli.grammar import GRACE, JOBS, JSON, WHAT_IF, WHERE, switch
from tsq.cli.notes import narrowed


def requeue(
    jobs: list[str] = JOBS,
    where: list[str] | None = WHERE,
    hold: bool = switch("--hold", "Keep it from starting until released."),
    grace: str | None = GRACE,
    dry_run: bool = WHAT_IF,
    as_json: bool = JSON,
) -> None:
    """Stop running jobs, and put them back in their places.

    \b
    Example:
      tsq urgent 12 && tsq requeue 7
    """
    ids = Queue().requeue(narrowed(jobs, where) or jobs, hold=hold, grace=grace, dry_run=dry_run)
    print_changed("put back", ids, dry_run, as_json)
