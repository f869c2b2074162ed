"""Feeds a job's output to a reader, without ever holding the job up for long."""

import time
from collections.abc import Callable
from typing import Protocol

from tsq.core.units import KIB

_PIECE = 16 * KIB
# Reading may take this long at a stretch, and this share of the time altogether.
_BURST, _SHARE = 0.04, 0.02


class Reader(Protocol):
    def read(self, data: bytes, now: float) -> None: ...

    def skip(self) -> None:
        """Some output will not be read."""


class Pacer:
    """All of an ordinary job's output is read. Of a flood, what there is time for, and its end."""

    def __init__(self, reader: Reader, end_bytes: int = _PIECE) -> None:
        self._reader, self._end_bytes = reader, end_bytes
        self._allowance, self._counted_at = _BURST, time.monotonic()
        self._unread = bytearray()  # A short job ends before any is read.
        self._skipped = 0

    def take(self, data: memoryview) -> None:
        if not self._skipped and len(self._unread) + len(data) <= _PIECE:
            self._unread += data
            return
        self._read_what_waits()
        done = 0
        while done < len(data) and not self._skipped and self._allowance > 0:
            self._read(bytes(data[done : done + _PIECE]))
            done += _PIECE
        self._skipped += max(0, len(data) - done)

    def _read_what_waits(self) -> None:
        if self._unread:
            self._read(bytes(self._unread))
            self._unread.clear()

    def _read(self, data: bytes) -> None:
        began, earned = time.process_time(), (time.monotonic() - self._counted_at) * _SHARE
        self._counted_at = time.monotonic()
        self._reader.read(data, self._counted_at)
        self._allowance = min(_BURST, self._allowance + earned) - (time.process_time() - began)

    def catch_up(self, tail: Callable[[int], bytes]) -> None:
        """`tail` gives so many bytes of the end of the output."""
        self._read_what_waits()
        if self._skipped:
            if self._skipped > self._end_bytes:
                self._reader.skip()
            self._read(tail(min(self._skipped, self._end_bytes)))
            self._skipped = 0
