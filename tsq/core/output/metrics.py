"""The last value of each figure that a job prints."""

import contextlib
import heapq
import re
from collections.abc import Iterator

from tsq.core.output.lines import LONGEST, plain
from tsq.core.output.metric_names import SCORES, SPLITS, has_split, is_bookkeeping, is_held_out

Metrics = dict[str, float]

MOST_NAMES = 100

_NUMBER = r"[-+]?(?:(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?|nan|NaN|inf|Infinity)"
# Not the start of a date, a version, a size, a count such as 3/10, or a bar.
_WHOLE = r"(?![\w/]|[-:.]\d|,\d{3}\b|%(?:\|| [━─╸]| \d+/\d))"
_NAME = r"[A-Za-z][\w/@.-]{0,60}(?:\([\w.-]{1,12}\))?"
_QUALIFIER = rf"(?i:{SPLITS}|best|final|mean|avg|average|total|top-?\d|macro|micro|learning|grad)"
_PAIR = re.compile(
    rf"(?<![\w/@.-])(?P<before>(?:{_QUALIFIER} ){{0,3}})(?:"
    rf"(?P<name>{_NAME})(?:['\"]?(?: ?= {{0,12}}| ?: {{1,12}})|['\"]:|:(?=-?\d+\.\d))"
    r"(?:['\"]|(?:tensor|Array|array|np\.float\d+)\(\[?|\d+/\d+ \()?"
    # Without a sign between them, only a well-known name and a fraction are a pair.
    rf"|(?P<score>(?:\w{{1,20}}_)?(?i:{SCORES})(?:@\d+)?|lr) {{1,8}}(?=-?\d+[.e]|nan)"
    rf")(?P<value>{_NUMBER}){_WHOLE}"
)
# Lightning's table of test results, and the columns that `Trainer.log_metrics` pads.
_ROW = re.compile(
    rf"[│ ]*(?P<name>[A-Za-z]\w*[_/][\w/@.-]{{1,60}}|{SCORES}) +[│=]? +(?P<value>{_NUMBER})[│ ]*"
)
_HELD_OUT = re.compile(
    r"(?i)(?<![\w/.-])(val(?:id(?:ation)?)?|dev|test|eval(?:uation)?)(?![\w/.-])"
)
# Figures in these are about something that went wrong, or are source code.
_TROUBLE = re.compile(
    r'(?:Warning|[a-z]Error|Exception)\b|^\s*(?:\[rank\d+\]: +)?File "|│ [❱ ] +\d+ '
)
_MAY_HOLD_ONE = re.compile(
    rb"[A-Za-z)'\"][-_@.\d]{0,8}"
    rb"(?: *[=:][ '\"]*(?:[-+.]{0,2}\d|-?nan|NaN|-?[iI]nf|tensor|[aA]rray|np\.)"
    rb"| [ \xe2\x94\x82]*-?(?:\d+[.e]|nan))"
)
# Without these, the lines that one statement prints look alike.
_VARYING = b"0123456789 .-+#>\x08" + bytes(range(128, 256))


def _pairs(line: str) -> Iterator[tuple[str, float]]:
    if row := _ROW.fullmatch(line):
        yield row["name"], float(row["value"])
        return
    # In "val Loss: 0.3 Acc: 0.9", the accuracy is the validation's too.
    split, place = None, 0
    for match in _PAIR.finditer(line):
        name = match["name"] or match["score"]
        if match["before"]:
            name = f"{match['before']}{name}".replace(" ", "_").lower()
        if spoken_of := _HELD_OUT.findall(line, place, match.end("before")):
            split = spoken_of[-1]
        if has_split(name):
            split = split if is_held_out(name) else None
        elif split and not is_bookkeeping(name):
            name = f"{split}_{name}".lower()
        place = match.end()
        yield name, float(match["value"])


def in_line(line: str) -> Metrics:
    line = plain(line)
    return {} if _TROUBLE.search(line) else dict(_pairs(line))


def last_values(output: bytes, most_lines: int = -1) -> Metrics:
    """Of whole lines, the least recent first.

    It reads from the end, and passes over lines that look like one which told nothing new.
    """
    output = output.replace(b"\r", b"\n")
    lines = output.split(b"\n")[::-1]
    shapes = [*output.translate(None, _VARYING).split(b"\n")[::-1], b""]
    found: Metrics = {}
    places = [0]  # A heap, of the latest line of each shape that may yet tell something.
    for shape in list(dict.fromkeys(shapes[:-1]))[1:]:
        places.append(shapes.index(shape, places[-1]))
    while places and most_lines and len(found) < MOST_NAMES:
        line, names = lines[place := heapq.heappop(places)], len(found)
        is_source = b'File"' in shapes[place + 1] and b"  " in line
        if is_source or not _MAY_HOLD_ONE.search(line, 0, LONGEST):
            continue
        most_lines -= 1
        for name, value in reversed(in_line(line.decode("utf-8", "replace")).items()):
            found.setdefault(name, value)
        if len(found) > names:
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
