"""`tsq log`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.grammar import DEFAULT_JOB, switch, takes


def log(
    job: str | None = DEFAULT_JOB,
    attempt: int | None = takes("--attempt N", "An earlier attempt.", int),
    path: bool = switch("--path", "Print the log's path."),
) -> None:
    """Print a job's log, byte for byte.

    \b
    Example:
      tsq log 7 | grep loss
    """
    console.copy_out(Queue().read_log(job, attempt=attempt, path=path, say=console.say))
