"""`tsq sweep`."""

from typing import Any

from tsq.api.queue import Queue
from tsq.cli.commands.add import print_added
from tsq.cli.grammar import DRY_RUN, JSON, takes


def sweep(
    file: str = takes("FILE", "A sweep.yaml."),
    dry_run: bool = DRY_RUN,
    as_json: bool = JSON,
    **given: Any,
) -> None:
    """Queue a sweep file of Weights & Biases, with no account.

    \b
    Example:
      tsq sweep sweep.yaml -G 1 --samples 40
    """
    queue = Queue()
    print_added(queue, queue.submit_file(file, given, dry_run=dry_run), as_json)
