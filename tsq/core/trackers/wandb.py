"""Reads the `.wandb` file of a Weights & Biases run, online or offline.

After its header come chunks, none of which crosses a boundary of 32 KiB. A chunk is a checksum, a
length, a type and its data, and a record is one chunk or several.
"""

import contextlib
import struct
import zlib
from collections.abc import Iterable
from typing import Any

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Key, Source
from tsq.core.trackers import schema
from tsq.core.trackers.base import Damaged, OfAnotherKind, TrackerReader
from tsq.core.units import KIB, MIB

_MAGIC, _HEADER_BYTES, _BLOCK_BYTES = b":W&B", 7, 32 * KIB
_CHUNK = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_LARGEST_RECORD = 16 * MIB
_NOT_FINITE = ('"NaN"', '"Infinity"', '"-Infinity"')  # Any other text is no number.
# W&B's own `_step` counts the calls of `log`. Trainers add theirs under one of these names.
_STEPS = ("trainer/global_step", "train/global_step", "global_step", "_step")


def _numbers_in(items: Iterable[Any]) -> dict[str, float]:
    """Leave out the fields of an image, a table or a histogram, which has a `_type` beside them."""
    paths = [(tuple(item.nested_key) or (item.key,), item.json) for item in items]
    objects = {path[:-1] for path, _ in paths if path[-1] == "_type"}
    numbers = {}
    for path, text in paths:
        if not any(path[: len(each)] == each for each in objects if each):
            with contextlib.suppress(ValueError):
                if text in _NOT_FINITE or not text.startswith('"'):
                    numbers[".".join(path)] = float(text.strip('"'))
    return numbers


class RunReader(TrackerReader):
    def __init__(self, curves: Collection, source: Source) -> None:
        super().__init__(curves, source)
        self._position = 0  # In the file, of the first unread byte.
        self._record = b""  # Its chunks so far.
        self._summary: dict[str, float] = {}
        self._read_at = 0.0

    def read(self, data: bytes, now: float) -> None:
        data, start = self._unread + data, 0
        if self._position == 0 and len(data) >= _HEADER_BYTES:
            if not data.startswith(_MAGIC):
                raise OfAnotherKind
            start = _HEADER_BYTES
        while self._position + start > 0:
            left_in_block = -(self._position + start) % _BLOCK_BYTES
            chunk_at = start + (left_in_block if left_in_block < _CHUNK.size else 0)
            if chunk_at + _CHUNK.size > len(data):
                break
            checksum, length, kind = _CHUNK.unpack_from(data, chunk_at)
            end = chunk_at + _CHUNK.size + length
            if end > len(data):
                break
            if checksum != zlib.crc32(data[chunk_at + _CHUNK.size - 1 : end]):
                raise Damaged("a record's checksum is wrong")
            self._take_chunk(kind, data[end - length : end], now)
            start = end
        self._position += start
        self._unread = data[start:]

    def _take_chunk(self, kind: int, chunk: bytes, now: float) -> None:
        if kind in (_WHOLE, _FIRST):
            self._record = b""
        if len(self._record) <= _LARGEST_RECORD:
            self._record += chunk
        if kind in (_WHOLE, _LAST) and len(self._record) <= _LARGEST_RECORD:
            self._read_record(schema.message("Record").FromString(self._record), now)

    def _read_record(self, record: Any, now: float) -> None:
        row = _numbers_in(record.history.items)
        step = next((row[name] for name in _STEPS if name in row), None)
        for name, value in row.items():
            if not name.startswith("_"):
                self._add(name, step, row.get("_timestamp", now), value)
        self._summary |= _numbers_in(record.summary.items)
        self._read_at = now

    def finish(self, is_whole: bool) -> None:
        """Add what the script has put into `run.summary` alone, such as a final test."""
        after_all = max(self._read_at, self._curves.latest_time(self._source)) + 0.001
        for name, value in self._summary.items():
            if not (name.startswith("_") or Key(self._source, name) in self._curves.curves):
                self._add(name, None, after_all, value)
