"""sd_notify: tells systemd that the daemon is ready, and that it is not hung."""

import os
import socket
import time

from tsq.daemon.wakeups import Events


class Supervision:
    def __init__(self) -> None:
        # Popped, so that the daemon's children do not speak for it.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._interval = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6 / 3
        self._due = 0.0

    def tell(self, message: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                try:
                    connection.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
                except OSError:
                    pass  # The manager is restarting.

    def keep_up(self, events: Events) -> None:
        if self._interval:
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + self._interval
                self.tell("WATCHDOG=1")
            events.wake_in(self._due - time.monotonic())
