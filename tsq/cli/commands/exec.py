"""`tsq exec`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import NEW_COMMAND, jobs_and_command, takes
from tsq.core.errors import UsageError


def exec(
    job: str = takes("JOB", "A running job."), rest: list[str] | None = takes(NEW_COMMAND)
) -> int:
    """Open a shell with a running job's directory, environment and GPUs.

    \b
    Examples:
      tsq exec 12
      tsq exec 12 -- nvidia-smi
    """
    (job, *others), command = jobs_and_command(job, rest)
    if others:
        raise UsageError(f"put -- before the command: tsq exec {job} -- {' '.join(others)}")
    return Queue().exec(job, command)
