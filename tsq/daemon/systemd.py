"""Tells systemd, by sd_notify, that the daemon is ready and that it is not hung."""

import os
import socket
import time

from tsq.daemon.wakeups import Wakeups

_MICROSECONDS = 1e6
_SIGNS_PER_DEADLINE = 3


class Supervision:
    def __init__(self) -> None:
        # Popped, so that the daemon's children do not speak for it.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._deadline = int(os.environ.pop("WATCHDOG_USEC", 0))
        self._next_sign_at = 0.0

    def tell(self, message: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                try:
                    connection.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
                except OSError:
                    pass  # The manager is restarting.

    def give_sign_of_life(self) -> None:
        """Feed the watchdog if that is due. During a migration, this gains time to start up too."""
        if self._deadline and time.monotonic() >= self._next_sign_at:
            interval = self._deadline / _MICROSECONDS / _SIGNS_PER_DEADLINE
            self._next_sign_at = time.monotonic() + interval
            self.tell(f"WATCHDOG=1\nEXTEND_TIMEOUT_USEC={self._deadline}")

    def keep_up(self, wakeups: Wakeups) -> None:
        if self._deadline:
            self.give_sign_of_life()
            wakeups.wake_in(self._next_sign_at - time.monotonic())
