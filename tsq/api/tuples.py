"""The named tuples that `Queue` returns. They are apart, as `records.py` is slow to import."""

from typing import NamedTuple


class Removed(NamedTuple):
    ids: list[int]
    kept: list[str]  # The places of snapshots in which jobs wrote files.


class LogLine(NamedTuple):
    id: int
    params: dict[str, str]
    line: str  # Without colours or its newline. Of one that was redrawn, one frame.
