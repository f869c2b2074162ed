"""`tsq clean`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.commands.rm import mention_kept
from tsq.cli.grammar import JSON, STATES, switch, takes
from tsq.core.text import count, name_jobs


def clean(
    older_than: str | None = takes("--older-than D", "Ended so long ago."),
    state: list[str] | None = STATES,
    everything: bool = switch("--all", "Every finished job."),
    dry_run: bool = switch("--dry-run", "Say which; remove none."),
    as_json: bool = JSON,
) -> None:
    """Forget many finished jobs, and delete their logs.

    \b
    Example:
      tsq clean --older-than 7d --state succeeded
    """
    ids, kept = Queue().clean(older_than=older_than, state=state, all=everything, dry_run=dry_run)
    if as_json:
        console.print_json(ids)
    elif dry_run:
        print("would remove", name_jobs(ids) if ids else count(0, "job"))
    else:
        print("removed", count(len(ids), "job"))
    mention_kept(kept)
