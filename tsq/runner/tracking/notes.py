"""Reads the notes that `site/tsq_track.py` leaves from within the job's Python."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from tsq.attempt.directory import Attempt, Spec
from tsq.core.units import MIB

_END = b"\0\n"
_MOST_AT_ONCE = 8 * MIB


class Note(NamedTuple):
    kind: str  # "write", "copy", "rename", "read", "output", "database" or "tensorflow".
    pid: int
    rank: int
    start: int  # So many bytes of the file were there before, and are not the job's.
    modified_before: int  # In nanoseconds, or 0 for a file that did not exist.
    path: str
    renamed_from: str


def tag_of(spec: Spec) -> str:
    """Return a name that no other job has, even one with the same id in another queue."""
    return f"{spec.job}-{int(spec.created_at * 1000):x}"


def path_of(attempt: Attempt, spec: Spec) -> str:
    return f"{attempt.path}/writes.{tag_of(spec)}"


class NoteReader:
    def __init__(self, path: str) -> None:
        self.path = path
        self._position = 0

    def news(self) -> Iterator[Note]:
        while True:
            try:
                with open(self.path, "rb") as file:
                    file.seek(self._position)
                    *records, _unfinished = file.read(_MOST_AT_ONCE).split(_END)
            except OSError:
                return
            if not records:
                return
            for record in records:
                self._position += len(record) + len(_END)
                try:
                    kind, *numbers, path, other = os.fsdecode(record).split("\0")
                    pid, rank, start, before = (int(n) if n.isdigit() else 0 for n in numbers)
                except ValueError:  # A full disk has cut it short.
                    continue
                yield Note(kind, pid, rank, start, before, path, other)
