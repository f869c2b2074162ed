"""Reads metrics out of a log, where its runner's notes will not do."""

import os
import re
from collections.abc import Iterator

from tsq.attempt.directory import Attempt
from tsq.attempt.log import CHUNK, last_bytes
from tsq.core.output import metrics
from tsq.core.output.lines import without_escapes
from tsq.core.units import KIB

# So much of a log is read where no runner has: little enough for a thousand logs in a moment.
_TAIL_BYTES, _TAIL_LINES = 32 * KIB, 30
_POINT_BYTES = 32 * KIB


def at_the_end(attempt: Attempt) -> dict[str, float]:
    tail = last_bytes(attempt.log, _TAIL_BYTES)
    whole_lines = metrics.from_next_line(tail) if len(tail) == _TAIL_BYTES else tail
    return metrics.last_values(whole_lines, _TAIL_LINES)


def _windows(path: str, most: int, size: int) -> Iterator[bytes]:
    """Whole lines from before each of `most` evenly spaced places, or of all; the last first."""
    try:
        with open(path, "rb") as log:
            length = end = os.fstat(log.fileno()).st_size
            stride = -(-length // most) if most else size
            while end > 0:
                start = log.seek(max(0, end - min(stride, size)))
                data = log.read(end - start)
                data += log.readline(_POINT_BYTES) if end < length else b""
                yield metrics.from_next_line(data) if start else data
                end -= stride
    except FileNotFoundError:
        return


def history(attempt: Attempt, name: str, points: int) -> list[float]:
    """Its values through the whole log, at the same cost however long that is."""
    found = (
        metrics.last_values(each).get(name) for each in _windows(attempt.log, points, _POINT_BYTES)
    )
    return [each for each in found if each is not None][::-1]


def last_match(attempt: Attempt, pattern: re.Pattern[str]) -> float | None:
    """The last number that the pattern's first group, or else all of it, matches."""
    for window in _windows(attempt.log, 0, CHUNK // 16):
        text = without_escapes(window.decode("utf-8", "replace")).replace("\r", "\n")
        for match in reversed(list(pattern.finditer(text))):
            try:
                return float(match[bool(pattern.groups)] or "")
            except ValueError:
                continue
    return None
