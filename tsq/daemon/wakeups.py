"""Sleeps until a descriptor, a signal or a deadline needs the daemon."""

import select
import time
from collections.abc import Callable

# Even an idle daemon looks now and then whether its queue is still there.
_LONGEST_SLEEP = 30.0


class Wakeups:
    """The descriptors and the deadline that end the daemon's next sleep."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._wake_at = 0.0

    def watch(
        self, descriptor: int, callback: Callable[[], object], writable: bool = False
    ) -> None:
        """Have `callback` called whenever the descriptor can be read, or else written to."""
        self._epoll.register(descriptor, select.EPOLLOUT if writable else select.EPOLLIN)
        self._callbacks[descriptor] = callback

    def forget(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def wake_in(self, seconds: float) -> None:
        """End the next sleep after so many seconds at the latest.

        This holds for that one sleep, so there are no timers to cancel. A caller that still has
        something to wait for asks again in each cycle.
        """
        self._wake_at = min(self._wake_at, time.monotonic() + seconds)

    def sleep(self) -> None:
        """Wait for the deadline or a descriptor, and run the callback of each that is ready."""
        ready = self._epoll.poll(max(0, self._wake_at - time.monotonic()))
        self._wake_at = time.monotonic() + _LONGEST_SLEEP
        for descriptor, _ in ready:
            if callback := self._callbacks.get(descriptor):
                callback()
