"""What all readers of a growing file have in common."""

from typing import Protocol

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Key, Source, Unit


class Damaged(Exception):
    """Nothing in the file can be trusted from here on."""


class OfAnotherKind(Exception):
    """The file only has the name of a tracker's."""


class Reader(Protocol):
    def read(self, data: bytes, now: float) -> None:
        """Take the next piece of the file, which was written by this Unix time."""

    def finish(self, is_whole: bool) -> None:
        """Note that no more will come. Unless `is_whole`, the writer may have been cut off."""


class TrackerReader:
    """Keeps what it cannot use yet, since a piece may end within a record."""

    def __init__(self, curves: Collection, source: Source) -> None:
        self._curves, self._source = curves, source
        self._unread = b""

    def _add(
        self, name: str, step: float | None, time: float, value: float, unit: Unit = "step"
    ) -> None:
        self._curves.add(Key(self._source, name[:200]), step, time, value, unit)

    def finish(self, is_whole: bool) -> None:
        """Half a record is left out."""
