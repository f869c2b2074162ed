"""`tsq kill`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import GRACE, SOME_JOBS, WHERE, switch
from tsq.cli.notes import narrowed


def kill(
    jobs: list[str] | None = SOME_JOBS,
    where: list[str] | None = WHERE,
    everything: bool = switch("--all", "Every unfinished job."),
    grace: str | None = GRACE,
) -> None:
    """Cancel waiting or running jobs.

    \b
    Example:
      tsq kill --grace 0 3-9
    """
    is_all = everything and not (where and not jobs)
    Queue().kill(narrowed(jobs, where), grace=grace, all=is_all)
