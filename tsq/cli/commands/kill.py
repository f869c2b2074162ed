"""`tsq kill`."""

from tsq.api.queue import Queue
from tsq.cli.changes import print_changed
from tsq.cli.grammar import GRACE, JSON, SOME_JOBS, WHAT_IF, WHERE, switch
from tsq.cli.notes import narrowed


def kill(
    jobs: list[str] | None = SOME_JOBS,
    where: list[str] | None = WHERE,
    everything: bool = switch("--all", "Every unfinished job."),
    grace: str | None = GRACE,
    dry_run: bool = WHAT_IF,
    as_json: bool = JSON,
) -> None:
    """Cancel waiting or running jobs.

    \b
    Example:
      tsq kill --grace 0 3-9
    """
    is_all = everything and not (where and not jobs)
    ids = Queue().kill(narrowed(jobs, where), grace=grace, all=is_all, dry_run=dry_run)
    print_changed("cancel", ids, dry_run, as_json)
