"""`tsq kill`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import GRACE, SOME_JOBS, switch
from tsq.cli.notes import mention_left_out


def kill(
    jobs: list[str] | None = SOME_JOBS,
    everything: bool = switch("--all", "Every unfinished job."),
    grace: str | None = GRACE,
) -> None:
    """Cancel waiting or running jobs.

    \b
    Example:
      tsq kill --grace 0 3-9
    """
    mention_left_out(jobs)
    Queue().kill(jobs, grace=grace, all=everything)
