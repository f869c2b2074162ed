"""Writes and reads an attempt's `curves`.

The file is a series of updates. Each is a line of JSON that lists some curves, and then for each of
those its new steps, times and values, as doubles in the machine's order. An update that was cut
short is left out. When most of the file is out of date, it is replaced by one with a single update.
"""

import json
import os
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Curve, Key, Kind, Source, Unit
from tsq.core.units import KIB, MIB
from tsq.linux import files

_POINT_BYTES = 3 * 8
_LEAST_WASTE = 64 * KIB
_LONGEST_LINE = 4 * MIB


class _Entry(NamedTuple):
    kind: Kind
    path: str
    rank: int
    name: str
    label: str
    unit: Unit
    seen: int
    kept: int  # So many of the curve's earlier points stay,
    added: int  # and so many follow them.
    bests: list[int | None] | None  # As in a `Curve`, if the update has all of it.


def _update(curves: Mapping[Key, Curve]) -> bytes:
    entries, columns = [], []
    for (source, name, label), curve in curves.items():
        added = len(curve) - curve.saved
        bests = None if curve.saved else [curve.best(is_max=False), curve.best(is_max=True)]
        counts = curve.seen, curve.saved, added
        entries.append(_Entry(*source, name, label, curve.unit, *counts, bests))
        for column in (curve.steps, curve.times, curve.values):
            columns.append(column[curve.saved :].tobytes())
    return b"".join([json.dumps(entries).encode(), b"\n", *columns])


class CurveWriter:
    """Keeps a file up to date with a collection."""

    def __init__(self, path: str, collection: Collection) -> None:
        self._path, self._collection = path, collection
        self._size = 0
        self._updates = 0
        self._is_damaged = False  # A write has failed halfway.

    def save(self, *, is_over: bool = False) -> None:
        """Raise OSError if the disk is full. The next call then writes all that is missing."""
        curves = self._collection.curves
        changed = {key: curve for key, curve in curves.items() if curve.saved < len(curve)}
        needed = _POINT_BYTES * sum(map(len, curves.values()))
        is_wasteful = self._size > 2 * needed + _LEAST_WASTE or (is_over and self._updates > 1)
        must_replace = self._is_damaged or self._collection.has_lost_a_curve
        if must_replace or is_wasteful:
            self.replace()
        elif changed:
            self._is_damaged = True
            self._size += self._write(self._path, os.O_APPEND, changed)
            self._updates += 1
        self._is_damaged = self._collection.has_lost_a_curve = False

    def replace(self) -> None:
        """Write all the curves anew. Readers see the old file or the new one."""
        self._is_damaged = True
        for curve in self._collection.curves.values():
            curve.saved = 0
        new = f"{self._path}.{os.getpid()}"  # Two commands may read one old log at once.
        try:
            self._size = self._write(new, os.O_TRUNC, self._collection.curves)
            os.rename(new, self._path)
        finally:
            files.remove(new)
        self._updates = 1

    def _write(self, path: str, flag: int, curves: Mapping[Key, Curve]) -> int:
        update = _update(curves)
        descriptor = files.create(path, os.O_WRONLY | flag)
        try:
            files.write_all(descriptor, update)
        finally:
            os.close(descriptor)
        for curve in curves.values():
            curve.saved = len(curve)
        return len(update)


def _apply(entry: _Entry, file: BinaryIO, curves: dict[Key, Curve]) -> None:
    key = Key(Source(entry.kind, entry.path, entry.rank), entry.name, entry.label)
    curve = curves.setdefault(key, Curve(key.source, entry.unit))
    curve.unit, curve.seen, curve.bests = entry.unit, entry.seen, entry.bests
    for column in (curve.steps, curve.times, curve.values):
        del column[entry.kept :]
        column.fromfile(file, entry.added)


def read_curves(path: str) -> dict[Key, Curve] | None:
    """Return the curves in a file, or None if there is no such file."""
    curves: dict[Key, Curve] = {}
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while line := file.readline(_LONGEST_LINE):
                entries = [_Entry(*each) for each in json.loads(line)]
                if file.tell() + _POINT_BYTES * sum(each.added for each in entries) > size:
                    break
                for entry in entries:
                    _apply(entry, file, curves)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, EOFError):
        pass  # The runner is writing this update, or died as it did.
    return {key: each for key, each in curves.items() if len(each) == len(each.steps) > 0}
