"""Sleeps until a descriptor, a signal or a deadline needs the daemon."""

import select
import time
from collections.abc import Callable

# Even an idle daemon looks now and then whether its queue is still there.
_LONGEST_SLEEP = 30.0


class Wakeups:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._wake_at = 0.0

    def watch(
        self, descriptor: int, callback: Callable[[], object], writable: bool = False
    ) -> None:
        self._epoll.register(descriptor, select.EPOLLOUT if writable else select.EPOLLIN)
        self._callbacks[descriptor] = callback

    def forget(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def wake_in(self, seconds: float) -> None:
        """Holds for the next sleep only, so there are no timers to cancel."""
        self._wake_at = min(self._wake_at, time.monotonic() + seconds)

    def sleep(self) -> None:
        ready = self._epoll.poll(max(0, self._wake_at - time.monotonic()))
        self._wake_at = time.monotonic() + _LONGEST_SLEEP
        for descriptor, _ in ready:
            if callback := self._callbacks.get(descriptor):
                callback()
