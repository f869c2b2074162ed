"""`tsq pause`."""

from tsq import console
from tsq.api.queue import LocalQueue
from tsq.cli.grammar import IN_GROUP
from tsq.cli.notes import say_each
from tsq.client.read import advice
from tsq.core.text import suggest


def pause(group: str | None = IN_GROUP) -> None:
    """Start nothing new. Running jobs go on."""
    queue = LocalQueue()
    mention_if_new(queue, group)
    queue.pause(group=group)
    if not group:
        say_each(advice.after_a_pause(queue.home))


def mention_if_new(queue: LocalQueue, group: str | None) -> None:
    """A group that nothing uses yet is more often a slip of the keyboard than a plan."""
    if group and group not in (known := [row["group"] for row in queue.groups()]):
        console.say(f"{group} is a new group{suggest(group, known)}")
