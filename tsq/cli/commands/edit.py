"""`tsq edit`."""

from typing import Any

from tsq.api.queue import Queue
from tsq.cli.changes import print_changed
from tsq.cli.grammar import (
    COMMAND_AFTER_JOBS,
    JSON,
    WHAT_IF,
    WHERE,
    jobs_and_command,
    takes,
)
from tsq.cli.notes import mention_left_out, narrowed
from tsq.core.errors import TsqError


def edit(
    job: str = takes("JOB", "Ids, ranges, names or patterns."),
    command: list[str] | None = takes(COMMAND_AFTER_JOBS),
    where: list[str] | None = WHERE,
    dry_run: bool = WHAT_IF,
    as_json: bool = JSON,
    **given: Any,
) -> None:
    """Change jobs, or the limits of running ones.

    A new command follows --.

    \b
    Examples:
      tsq edit 7 9-12 -G 2 --timeout 4h
      tsq edit 7 -- python train.py --bs 64
    """
    jobs, words = jobs_and_command(job, command)
    queue = Queue()
    if not words and len(jobs) > 1:
        try:
            queue.select(jobs[1:])
        except TsqError as error:
            raise TsqError(f"{error}, or put -- before a new command") from None
    ids = queue.edit((where and narrowed(jobs, where)) or jobs, words, dry_run=dry_run, **given)
    print_changed("edit", ids, dry_run, as_json)
    parents = [*given.get("after", ()), *given.get("after_any", ())]
    mention_left_out([parent for parent in parents if parent])
