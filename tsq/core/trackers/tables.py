"""Reads the files that have a line for each step: CSV logs, and those of MLflow's file store."""

import csv
import re
from collections.abc import Iterator

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Source, Unit
from tsq.core.metrics.words import LONE_SPLIT
from tsq.core.trackers.base import Damaged, OfAnotherKind, TrackerReader
from tsq.core.units import MIB

_LONGEST_LINE = MIB
_STEP = re.compile(r"(?i)(?:global[_ ]?)?step|iter(?:ation)?|(?:time/)?total_timesteps")
_EPOCH = re.compile(r"(?i)epoch")
# In these, the counters may stand in any column, since Lightning and Stable Baselines sort them.
_KNOWN_NAMES = ("/metrics.csv", "/progress.csv")
# In any other, only these may come before the counter. After `lr`, say, it is a table of results.
_BEFORE_THE_COUNTER = re.compile(r"(?i)|epoch|date|(?:wall_?)?time(?:stamp)?|split|phase|mode")
# These say what their row's figures are of, as in `epoch,split,acc` or `step,metric,value`.
_NAMES_ITS_ROW = re.compile(r"(?i)split|phase|mode|stage|(?:data|sub)?set|fold|metric|tag|key")


class _LineReader(TrackerReader):
    def _read_line(self, line: str, now: float) -> None:
        raise NotImplementedError

    def read(self, data: bytes, now: float) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            if text := line.decode("utf-8-sig", "replace").strip("\r "):
                self._read_line(text, now)
        if len(self._unread) > _LONGEST_LINE:
            raise OfAnotherKind

    def finish(self, is_whole: bool) -> None:
        if is_whole and self._unread:
            self.read(b"\n", self._curves.latest_time(self._source))


class CsvReader(_LineReader):
    """Reads what Lightning, Keras and Ultralytics write, and any table laid out likewise."""

    def __init__(self, curves: Collection, source: Source) -> None:
        super().__init__(curves, source)
        self._names: list[str] = []
        self._delimiter = ","
        self._counter: int | None = None  # Its column.
        self._unit: Unit = "step"

    def _cells(self, line: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=self._delimiter))]
        except csv.Error:
            raise OfAnotherKind from None

    def _counters(self) -> Iterator[tuple[int, Unit]]:
        is_known = self._source.path.endswith(_KNOWN_NAMES)
        within = 2 if _BEFORE_THE_COUNTER.fullmatch(self._names[0]) else 1
        names = self._names if is_known else self._names[:within]
        yield from ((place, "step") for place, name in enumerate(names) if _STEP.fullmatch(name))
        yield from ((place, "epoch") for place, name in enumerate(names) if _EPOCH.fullmatch(name))

    def _read_header(self, line: str) -> None:
        self._delimiter = max(",;\t", key=line.count)
        self._names = self._cells(line)
        self._counter, self._unit = next(self._counters(), (None, "step"))
        if self._counter is None or len(self._names) < 2:
            raise OfAnotherKind

    def _read_line(self, line: str, now: float) -> None:
        if self._counter is None:
            self._read_header(line)
            return
        cells = self._cells(line)
        if cells == self._names:  # A script that appends may write its header again.
            return
        if len(cells) != len(self._names):
            raise Damaged(f"a row has {len(cells)} cells, and the header {len(self._names)}")
        row = dict(zip(self._names, cells, strict=True))
        step = _number(row.pop(self._names[self._counter], ""))
        words = []
        for name, cell in list(row.items()):
            if cell and (_NAMES_ITS_ROW.fullmatch(name) or LONE_SPLIT.fullmatch(cell)):
                words.append(cell if _number(row.pop(name)) is None else f"{name}_{cell}")
        for name, cell in row.items():
            if name and (value := _number(cell)) is not None:
                whole_name = words if words and name == "value" else [*words, name]
                self._add("_".join(whole_name), step, now, value, self._unit)


def _number(cell: str) -> float | None:
    """Lightning leaves a cell empty, and Keras writes NA, where a row lacks that metric."""
    try:
        return float(cell)
    except ValueError:
        return None


class MlflowFileReader(_LineReader):
    """Reads `RUN/metrics/NAME`, in which a line is a time in milliseconds, a value and a step."""

    def _read_line(self, line: str, now: float) -> None:
        try:
            milliseconds, value, step = map(float, line.split()[:3])
        except ValueError:
            raise OfAnotherKind from None
        name = re.split(r"/[0-9a-f]{32}/metrics/", self._source.path)[-1]
        self._add(name, step, milliseconds / 1000, value)
