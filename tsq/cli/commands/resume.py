"""`tsq resume`."""

from tsq.api.queue import LocalQueue
from tsq.cli.commands.pause import mention_if_new
from tsq.cli.grammar import IN_GROUP


def resume(group: str | None = IN_GROUP) -> None:
    """Start jobs again after a pause."""
    queue = LocalQueue()
    mention_if_new(queue, group)
    queue.resume(group=group)
