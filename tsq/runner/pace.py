"""Feeds a job's output to a reader, without ever holding the job up for long."""

import time
from collections.abc import Callable
from typing import Protocol

from tsq.core.units import KIB

_PIECE_BYTES = 16 * KIB
# Reading may take this long at a stretch, and this share of the time altogether.
_BURST_SECONDS = 0.04
_SHARE_OF_TIME = 0.02


class Reader(Protocol):
    """Anything that learns from a job's output, such as its progress."""

    def read(self, data: bytes, now: float) -> None: ...

    def skip(self) -> None:
        """Note that some output is left out before the next piece."""


class Pacer:
    """Gives a reader as much of the output as there is time for.

    That is all of an ordinary job's output. Of a flood the reader misses a part, but it always gets
    the end.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # The CPU seconds that the reader may still use, and when they were last topped up.
        self._allowance = _BURST_SECONDS
        self._topped_up_at = time.monotonic()
        # A little output waits here, so that a short job is not slowed by its reading.
        self._unread = bytearray()
        self._skipped = 0  # Bytes since the reader fell behind.

    def take(self, data: memoryview) -> None:
        """Take the next piece of output, and have it read now, later or never."""
        if not self._skipped and len(self._unread) + len(data) <= _PIECE_BYTES:
            self._unread += data
            return
        self._read_what_waits()
        done = 0
        while done < len(data) and not self._skipped and self._allowance > 0:
            self._read(bytes(data[done : done + _PIECE_BYTES]))
            done += _PIECE_BYTES
        self._skipped += max(0, len(data) - done)

    def _read_what_waits(self) -> None:
        if self._unread:
            self._read(bytes(self._unread))
            self._unread.clear()

    def _read(self, data: bytes) -> None:
        """Have the reader read, and charge the time that it takes to its allowance."""
        now = time.monotonic()
        earned = (now - self._topped_up_at) * _SHARE_OF_TIME
        self._allowance = min(_BURST_SECONDS, self._allowance + earned)
        self._topped_up_at = now
        began = time.process_time()
        self._reader.read(data, now)
        self._allowance -= time.process_time() - began

    def catch_up(self, tail: Callable[[int], bytes]) -> None:
        """Bring the reader up to date. `tail(size)` must return the output's last `size` bytes."""
        self._read_what_waits()
        if self._skipped:
            if self._skipped > _PIECE_BYTES:
                self._reader.skip()
            self._read(tail(min(self._skipped, _PIECE_BYTES)))
            self._skipped = 0
