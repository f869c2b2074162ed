"""Reads TensorBoard's event files, as torch, tensorboardX and TensorFlow write them.

A record is its length, a checksum of that, an event, and a checksum of the event.
"""

import struct
from typing import Any

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Source
from tsq.core.trackers import schema
from tsq.core.trackers.base import Damaged, TrackerReader
from tsq.core.units import MIB

_HEAD, _CHECKSUM, _FLOAT = struct.Struct("<QI"), struct.Struct("<I"), struct.Struct("<f")
_LARGEST_WITH_FIGURES = MIB  # A larger record is an image or a graph.
_PACKING_OF_DTYPE = {1: _FLOAT, 2: struct.Struct("<d")}
# Lightning writes this for a run that has no such metric.
_PLACEHOLDER = b"hp_metric", -1


def _masked_checksum(data: bytes) -> int:
    import google_crc32c

    checksum: int = google_crc32c.value(data)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _as_it_was_logged(value: float) -> float:
    """Return 0.9 for 0.8999999761581421, which is what 32 bits make of it."""
    for digits in (6, 7, 8):
        shorter = float(f"{value:.{digits}g}")
        if abs(shorter) < 3.4e38 and _FLOAT.pack(shorter) == _FLOAT.pack(value):
            return shorter
    return value


class EventReader(TrackerReader):
    def __init__(self, curves: Collection, source: Source) -> None:
        super().__init__(curves, source)
        self._to_skip = 0  # The bytes that are left of a large record.
        self._scalar_tags: set[bytes] = set()  # Only a tag's first tensor need say what it is.

    def read(self, data: bytes, now: float) -> None:
        skipped = min(self._to_skip, len(data))
        self._to_skip -= skipped
        data, start = self._unread + data[skipped:], 0
        while start + _HEAD.size <= len(data):
            length, checksum = _HEAD.unpack_from(data, start)
            if checksum != _masked_checksum(data[start : start + 8]):
                raise Damaged("a record's length is wrong")
            end = start + _HEAD.size + length + _CHECKSUM.size
            if length > _LARGEST_WITH_FIGURES:
                self._to_skip = max(0, end - len(data))
            elif end > len(data):
                break
            else:
                self._read_record(data[start + _HEAD.size : end])
            start = end
        self._unread = data[start:]

    def _read_record(self, record: bytes) -> None:
        payload = record[: -_CHECKSUM.size]
        if _CHECKSUM.pack(_masked_checksum(payload)) != record[-_CHECKSUM.size :]:
            raise Damaged("a record's checksum is wrong")
        event = schema.message("Event").FromString(payload)
        for value in event.summary.values:
            number = self._number_in(value)
            if number is not None and (value.tag, number) != _PLACEHOLDER:
                self._add(value.tag.decode(errors="replace"), event.step, event.wall_time, number)

    def _number_in(self, value: Any) -> float | None:
        if value.HasField("simple_value"):
            return _as_it_was_logged(value.simple_value)
        if value.metadata.plugin.name == b"scalars":
            self._scalar_tags.add(value.tag)
        tensor = value.tensor
        packing = _PACKING_OF_DTYPE.get(tensor.dtype)
        if value.tag not in self._scalar_tags or packing is None:
            return None
        numbers = [*tensor.floats, *tensor.doubles]
        if len(tensor.content) == packing.size:
            numbers = list(packing.unpack(tensor.content))
        if len(numbers) != 1:
            return None
        return _as_it_was_logged(numbers[0]) if packing is _FLOAT else float(numbers[0])
