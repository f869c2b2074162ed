"""The last value of each figure that a job prints."""

import contextlib
import heapq
import re
from collections import Counter

from tsq.core.output.figures import Metrics, in_line
from tsq.core.output.lines import LONGEST

MOST_NAMES = 100

_MAY_HOLD_ONE = re.compile(
    rb"[A-Za-z)'\"][-_@.:\d]{0,12}"
    rb"(?: *(?:[=:|]| is )[\t '\"\[]*(?:[-+.]{0,2}\d|-?(?i:nan|inf|array)|tensor|np\.)"
    rb"|[\t ][ \xe2\x94\x82]*-?(?:\d+[.e%]|nan))"
)
# Without these, the lines that one statement prints look alike.
_VARYING = b"0123456789 .-+#>\x08" + bytes(range(128, 256))
# Lines that look alike may differ in a name, as top1 and top5 do.
_NUMBERED, _TRIES_IF_NUMBERED = re.compile(r"\d"), 4


def last_values(output: bytes, most_lines: int = -1) -> Metrics:
    """Of whole lines, the least recent first.

    It reads from the end, and passes over lines that look like one which told nothing new.
    """
    output = output.replace(b"\r", b"\n")
    lines = output.split(b"\n")[::-1]
    shapes = [*output.translate(None, _VARYING).split(b"\n")[::-1], b""]
    found: Metrics = {}
    in_vain = Counter[bytes]()
    places = [0]  # A heap, of the latest line of each shape that may yet tell something.
    for shape in list(dict.fromkeys(shapes[:-1]))[1:]:
        places.append(shapes.index(shape, places[-1]))
    while places and most_lines and len(found) < MOST_NAMES:
        line, names = lines[place := heapq.heappop(places)], len(found)
        is_source = b'File"' in shapes[place + 1] and b"  " in line
        if is_source or not _MAY_HOLD_ONE.search(line, 0, LONGEST):
            continue
        most_lines -= 1
        for name, value in reversed((figures := in_line(line.decode("utf-8", "replace"))).items()):
            found.setdefault(name, value)
        in_vain[shapes[place]] += len(found) == names
        if in_vain[shapes[place]] < (
            _TRIES_IF_NUMBERED if _NUMBERED.search("".join(figures)) else 1
        ):
            with contextlib.suppress(ValueError):
                heapq.heappush(places, shapes.index(shapes[place], place + 1, len(lines)))
    return dict(reversed(list(found.items())[:MOST_NAMES]))


class MetricReader:
    """Beyond `MOST_NAMES`, a name that has not been printed for longest is dropped."""

    def __init__(self) -> None:
        self._values: Metrics = {}
        self._rest = b""
        self._is_cut = False

    def read(self, data: bytes, now: float = 0) -> None:
        if self._is_cut:
            data, self._is_cut = from_next_line(data), not (b"\n" in data or b"\r" in data)
        data = self._rest + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._rest = data[end : end + 4 * LONGEST]
        self._values = _updated(self._values, last_values(data[:end]))

    def skip(self) -> None:
        """Some output will not be read, so what comes next begins within a line."""
        self._rest, self._is_cut = b"", True

    def values(self, is_over: bool) -> Metrics:
        """A bar has no end until it is redrawn. But a line may be cut short within a number."""
        rest = self._rest if is_over else self._rest.rstrip(b"0123456789.e-+")
        return _updated(self._values, last_values(rest))


def from_next_line(data: bytes) -> bytes:
    return data[found.end() :] if (found := re.search(rb"[\r\n]", data)) else b""


def _updated(values: Metrics, news: Metrics) -> Metrics:
    kept = [pair for pair in values.items() if pair[0] not in news]
    return dict([*kept, *news.items()][-MOST_NAMES:])
