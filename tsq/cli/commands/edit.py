"""`tsq edit`."""

from typing import Any

from tsq.api.queue import Queue
from tsq.cli.grammar import (
    COMMAND_AFTER_JOBS,
    takes,
)
from tsq.cli.notes import mention_left_out
from tsq.core.values import id_range


def edit(
    job: str = takes("JOB", "A name or an id, then any more ids or ranges."),
    command: list[str] | None = takes(COMMAND_AFTER_JOBS),
    **given: Any,
) -> None:
    """Change jobs, or the limits of running ones.

    A new command follows --.

    \b
    Examples:
      tsq edit 7 9-12 -G 2 --timeout 4h
      tsq edit 7 -- python train.py --bs 64
    """
    words = list(command or ())
    if job == "--":  # It stood before the job, whose name may begin with a dash.
        job, words = words[0], [job, *words[1:]]
    jobs = [job]
    while words and all(map(id_range, words[0].split(","))):  # No program is named like an id.
        jobs.append(words.pop(0))
    if "--" in words:
        words.remove("--")
    Queue().edit(jobs, words, **given)
    parents = [*given.get("after", ()), *given.get("after_any", ())]
    mention_left_out([parent for parent in parents if parent])
