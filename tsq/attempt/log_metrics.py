"""Reads metrics out of a log, for the questions that the runner's summary cannot answer."""

import math
import os
import re
from collections.abc import Iterator

from tsq.attempt.directory import Attempt
from tsq.attempt.log import last_bytes
from tsq.core.output import metrics
from tsq.core.output.lines import without_escapes
from tsq.core.units import KIB

# So much is read of a log that has no summary. A thousand such logs take only a moment.
_TAIL_BYTES, _TAIL_LINES = 32 * KIB, 30
# So much is read for each point of a metric's history.
_POINT_BYTES = 32 * KIB
# A search for a user's pattern reads so much at a time.
_SEARCH_BYTES = 64 * KIB


def at_the_end(attempt: Attempt) -> dict[str, float]:
    """Return the last value of each metric that the final lines of the attempt's log mention."""
    tail = last_bytes(attempt.log, _TAIL_BYTES)
    whole_lines = metrics.from_next_line(tail) if len(tail) == _TAIL_BYTES else tail
    return metrics.last_values(whole_lines, _TAIL_LINES)


def _windows(path: str, size: int, most: int | None = None) -> Iterator[bytes]:
    """Yield pieces of a log, each of whole lines and about `size` bytes, from its end backwards.

    Without `most` they cover the whole log. With it, at most so many are spread evenly over it.
    """
    try:
        with open(path, "rb") as log:
            length = os.fstat(log.fileno()).st_size
            stride = math.ceil(length / most) if most else size
            end = length
            while end > 0:
                start = max(0, end - min(stride, size))
                log.seek(start)
                data = log.read(end - start)
                if end < length:
                    data += log.readline(_POINT_BYTES)  # The rest of the last line.
                yield metrics.from_next_line(data) if start > 0 else data
                end -= stride
    except FileNotFoundError:
        return


def history(attempt: Attempt, name: str, points: int) -> list[float]:
    """Return up to `points` values of a metric, from all through the log and in order.

    The cost is the same however long the log is.
    """
    values = []
    for window in _windows(attempt.log, _POINT_BYTES, most=points):
        value = metrics.last_values(window).get(name)
        if value is not None:
            values.append(value)
    values.reverse()
    return values


def last_match(attempt: Attempt, pattern: re.Pattern[str]) -> float | None:
    """Return the last number in the log that the pattern matches, by its first group if any."""
    group = 1 if pattern.groups else 0
    for window in _windows(attempt.log, _SEARCH_BYTES):
        text = without_escapes(window.decode("utf-8", "replace")).replace("\r", "\n")
        for match in reversed(list(pattern.finditer(text))):
            try:
                return float(match[group] or "")
            except ValueError:
                continue
    return None
