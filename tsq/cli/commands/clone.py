"""`tsq clone`."""

from typing import Any

from tsq.api.queue import Queue
from tsq.cli.commands.add import print_added
from tsq.cli.grammar import (
    DRY_RUN,
    JSON,
    NEW_COMMAND,
    jobs_and_command,
    takes,
)
from tsq.core.errors import UsageError


def clone(
    job: str = takes("JOB", "The job to start from."),
    command: list[str] | None = takes(NEW_COMMAND),
    dry_run: bool = DRY_RUN,
    as_json: bool = JSON,
    **given: Any,
) -> None:
    """Queue a job like an earlier one, and print its id.

    It has that one's command, options, environment and snapshot, but for what you give.

    \b
    Examples:
      tsq clone 4 --param lr=1e-4,3e-5
      tsq clone 4 -G 2 -- python train.py --bs 64
    """
    jobs, words = jobs_and_command(job, command)
    if len(jobs) > 1:
        raise UsageError("clone takes one job; put -- before a new command")
    queue = Queue()
    print_added(queue, queue.submit_clone(jobs[0], words, given, dry_run=dry_run), as_json)
