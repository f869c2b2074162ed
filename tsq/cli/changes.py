"""Says what a command that changes jobs has done, or would do."""

from collections.abc import Sequence

from tsq import console
from tsq.api.queue import Queue
from tsq.core.text import count, json_safe, name_jobs


def print_changed(verb: str, ids: Sequence[int], dry_run: bool, as_json: bool) -> None:
    """Without `--json` or `--dry-run`, a change that has worked says nothing."""
    if as_json:
        console.print_json_list(map(json_safe, Queue().fields(ids)))
    elif dry_run:
        print("would", verb, name_jobs(ids) if ids else count(0, "job"))
