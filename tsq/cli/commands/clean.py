"""`tsq clean`."""

from typing import Any

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.commands.rm import mention_kept
from tsq.cli.grammar import JSON, STATES, WHERE, switch, takes
from tsq.core.text import count, name_jobs
from tsq.core.units import format_size


def clean(
    older_than: str | None = takes("--older-than D", "Ended so long ago."),
    state: list[str] | None = STATES,
    where: list[str] | None = WHERE,
    everything: bool = switch("--all", "Every finished job."),
    logs: bool = switch("--logs", "Delete only their logs, and keep their results."),
    dry_run: bool = switch("--dry-run", "Say which, and how much room that frees."),
    as_json: bool = JSON,
) -> None:
    """Forget many finished jobs, and delete their logs.

    \b
    Examples:
      tsq clean --older-than 7d --state succeeded
      tsq clean --older-than 30d --logs
    """
    queue = Queue()
    which: dict[str, Any] = {"older_than": older_than, "state": state, "all": everything}
    ids, kept = queue.clean(**which, where=where or (), logs=logs, dry_run=dry_run)
    if as_json:
        console.print_json(ids)
    elif dry_run:
        space = queue.space(ids, logs=logs)
        named = name_jobs(ids) if ids else count(0, "job")
        print("would delete the logs of" if logs else "would remove", named)
        freed, total = format_size(space["freed"]), format_size(space["total"])
        print(f"that frees {freed} of the {total} that the queue takes")
    else:
        print("deleted the logs of" if logs else "removed", count(len(ids), "job"))
    mention_kept(kept)
