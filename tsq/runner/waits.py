"""What the parts of a runner ask its loop to wait for."""

import select
from collections.abc import Callable
from typing import NamedTuple


class Wait(NamedTuple):
    event: int  # select.POLLIN or select.POLLOUT.
    handle: Callable[[], object]


# Each descriptor to poll, with what to poll it for.
Waits = dict[int, Wait]


def handle_ready(waits: Waits, seconds: float) -> None:
    """Wait at most so long for a descriptor to be ready, and call the handler of each that is."""
    poll = select.poll()
    for descriptor, wait in waits.items():
        poll.register(descriptor, wait.event)
    milliseconds = max(0, seconds) * 1000
    for descriptor, _ in poll.poll(milliseconds):
        waits[descriptor].handle()
