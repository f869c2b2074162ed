"""Keeps the last value of each figure that a job prints.

Reading a line for its figures is slow, and a job may print millions. But most lines come from a few
print statements, and only the last line of each matters. Lines from one statement have the same
*shape*, which is what is left of a line without its numbers, padding and bars.
"""

import contextlib
import heapq
import math
import re
from collections import Counter

from tsq.core.output.figures import Metrics, in_line
from tsq.core.output.lines import LONGEST, end_of_whole_lines

MOST_NAMES = 100
_LONGEST_UNFINISHED_LINE = 4 * LONGEST

# A quick test that a line must pass before it is read for figures.
_MAY_HOLD_A_FIGURE = re.compile(
    # The end of a name comes first.
    rb"[A-Za-z)'\"][-_@.:\d]{0,12}"
    # Then comes a sign and the start of a value: `loss=0.5`, or `'loss': tensor(1)`
    rb"(?: *(?:[=:|]| is )[\t '\"\[]*(?:[-+.]{0,2}\d|-?(?i:nan|inf|array)|tensor|np\.)"
    # Or spaces, perhaps with the UTF-8 of a table's "│", and a fraction: `loss 0.5`
    rb"|[\t ][ \xe2\x94\x82]*-?(?:\d+[.e%]|nan))"
)
_BEYOND_ASCII = bytes(range(128, 256))
_NOT_PART_OF_A_SHAPE = b"0123456789 .-+#>\x08" + _BEYOND_ASCII
_DIGIT = re.compile(r"\d")
# Lines of one shape can differ in a name that has a digit, as top1 and top5 do. So such a shape is
# given up only after this many of its lines have told nothing new. Any other gets one try.
_TRIES_IF_NUMBERED = 4
_CHARACTERS_OF_A_NUMBER = b"0123456789.e-+"


def last_values(output: bytes, most_lines: float = math.inf) -> Metrics:
    """Return the last value of each name in these whole lines, the least recently printed first.

    It reads from the end, at most `most_lines` lines. Once a line tells nothing new, the earlier
    lines of its shape are passed over.
    """
    output = output.replace(b"\r", b"\n")
    # Both lists run backwards, so a line's place counts from the end of the output.
    lines = output.split(b"\n")[::-1]
    shapes = output.translate(None, _NOT_PART_OF_A_SHAPE).split(b"\n")[::-1]
    # This heap has the next line to read of each shape that may yet tell something.
    places = _first_place_of_each(shapes)
    found: Metrics = {}
    fruitless_tries = Counter[bytes]()
    lines_read = 0
    while places and lines_read < most_lines and len(found) < MOST_NAMES:
        place = heapq.heappop(places)
        line, shape = lines[place], shapes[place]
        shape_above = shapes[place + 1] if place + 1 < len(shapes) else b""
        is_code_in_a_traceback = b'File"' in shape_above and b"  " in line
        if is_code_in_a_traceback or not _MAY_HOLD_A_FIGURE.search(line, 0, LONGEST):
            continue

        lines_read += 1
        figures = in_line(line.decode("utf-8", "replace"))
        names_before = len(found)
        for name, value in reversed(figures.items()):
            found.setdefault(name, value)
        if len(found) == names_before:
            fruitless_tries[shape] += 1

        tries = _TRIES_IF_NUMBERED if _DIGIT.search("".join(figures)) else 1
        if fruitless_tries[shape] < tries:
            with contextlib.suppress(ValueError):  # No earlier line has this shape.
                heapq.heappush(places, shapes.index(shape, place + 1))
    newest_first = list(found.items())[:MOST_NAMES]
    return dict(reversed(newest_first))


def _first_place_of_each(shapes: list[bytes]) -> list[int]:
    """Return where each distinct shape first occurs, in rising order, which makes it a heap."""
    places = []
    place = 0
    for shape in dict.fromkeys(shapes):
        place = shapes.index(shape, place)
        places.append(place)
    return places


class MetricReader:
    """Keeps the last value of each name in output that arrives in pieces.

    Beyond `MOST_NAMES` names, it drops the one that has not been printed for longest.
    """

    def __init__(self) -> None:
        self._values: Metrics = {}
        self._unfinished_line = b""
        self._is_within_skipped_line = False

    def read(self, data: bytes, now: float = 0) -> None:
        """Take the next piece of output. Like every reader it is given the time, unused here."""
        if self._is_within_skipped_line:
            self._is_within_skipped_line = b"\n" not in data and b"\r" not in data
            data = from_next_line(data)
        data = self._unfinished_line + data
        end = end_of_whole_lines(data)
        self._unfinished_line = data[end : end + _LONGEST_UNFINISHED_LINE]
        self._values = _updated(self._values, last_values(data[:end]))

    def skip(self) -> None:
        """Note that some output will not be read, so that the next piece begins within a line."""
        self._unfinished_line = b""
        self._is_within_skipped_line = True

    def values(self, is_over: bool) -> Metrics:
        """Return the metrics so far. `is_over` says that no more output will come.

        The unfinished line counts too, since a bar has no end until it is redrawn. But a number at
        the very end of it may be cut short, so that is left out until the output is over.
        """
        line = self._unfinished_line
        if not is_over:
            line = line.rstrip(_CHARACTERS_OF_A_NUMBER)
        return _updated(self._values, last_values(line))


def from_next_line(data: bytes) -> bytes:
    """Drop all up to the first line break, from output that begins within a line."""
    line_break = re.search(rb"[\r\n]", data)
    return data[line_break.end() :] if line_break else b""


def _updated(older: Metrics, newer: Metrics) -> Metrics:
    """Merge two sets of metrics, and keep the `MOST_NAMES` that were printed last."""
    kept = [(name, value) for name, value in older.items() if name not in newer]
    oldest_first = [*kept, *newer.items()]
    return dict(oldest_first[-MOST_NAMES:])
