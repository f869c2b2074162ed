"""Reads every line of a job's output, and adds the figures in it to the job's curves."""

import itertools
import math
import operator
import re
from collections.abc import Iterator, Sequence

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import LOG, Curve, Key, Source
from tsq.core.metrics.layout import LONGEST, Kind, Layout, layout_of
from tsq.core.metrics.pairs import Pair
from tsq.core.metrics.steps import Moment, Steps
from tsq.core.metrics.tables import Row, Table
from tsq.core.metrics.words import name_and_label
from tsq.core.output.lines import end_of_whole_lines, without_escapes
from tsq.core.scores import has_split, is_bookkeeping, is_score

_LONGEST_UNFINISHED_LINE = 8 * LONGEST
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_CHARACTERS_OF_A_NUMBER = b"0123456789.,e-+"
# Each line gets a time of its own, so that the times keep the order of lines read at once.
_TICK = 1e-6
# So many lines in a row with one shape are read column by column, which is ten times as fast.
_LONG_RUN = 16
_RANK = re.compile(r"(?i)\[(?:rank|default|gpu) ?([0-9]{1,5})\]")
_BITS_OF_A_FLOAT = (16, 32, 64)  # As in `precision: 16`.


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _lines_and_shapes(data: bytes) -> tuple[list[str], list[str]]:
    text = data.decode("utf-8", "replace").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text or "\b" in text:
        text = without_escapes(text)
    shapes = text.encode().translate(_DIGITS_TO_ZERO).decode()
    return text.split("\n"), shapes.split("\n")


def _moment_of(line: str, layout: Layout) -> Moment:
    epoch, step, done = (place and _number(line[place]) for place in layout.counters[:3])
    return Moment(epoch, step, done, layout.is_provisional, *layout.counters[3:])


class MetricReader:
    """Takes output in pieces. What it finds does not depend on where those are cut."""

    def __init__(self, curves: Collection, source: Source = LOG) -> None:
        self._collection, self._source = curves, source
        self._unfinished_line = b""
        self._time = 0.0
        self._steps = Steps()
        # What the lines above mean for the next one.
        self._table: Table | None = None
        self._heading: tuple[str, ...] = ()
        self._lasting_heading: tuple[str, ...] = ()
        self._names_under_heading: set[str] = set()
        self._is_in_settings = self._is_source_code = False
        # How far its pass was, if a curve's last point is in one.
        self._passes: dict[Key, float] = {}

    def read(self, data: bytes, now: float) -> None:
        """Take the next piece of output, which was printed at this Unix time."""
        data = self._unfinished_line + data
        end = end_of_whole_lines(data)
        self._unfinished_line = data[end : end + _LONGEST_UNFINISHED_LINE]
        self._time = max(self._time, now)
        lines, shapes = _lines_and_shapes(data[:end])
        start = 0
        for shape, run in itertools.groupby(shapes[:-1]):
            stop = start + len(list(run))
            if _RANK.match(shape):
                self._read_lines_of_ranks(lines[start:stop], layout_of(shape[:LONGEST]))
            elif shape:  # A read may part the two characters that end a line.
                self._read_run(lines[start:stop], layout_of(shape[:LONGEST]))
            start = stop

    def finish(self, is_whole: bool = True) -> None:
        """Note that no more will come. Unless `is_whole`, a last number may have been cut short."""
        if not is_whole:
            self._unfinished_line = self._unfinished_line.rstrip(_CHARACTERS_OF_A_NUMBER)
        self.read(b"\n", self._time)

    def unfinished(self) -> dict[Key, float]:
        """Return the figures of the line that has no end yet, such as a bar's.

        A number at the very end of it may be cut short, and is left out.
        """
        (line,), (shape,) = _lines_and_shapes(self._unfinished_line.rstrip(_CHARACTERS_OF_A_NUMBER))
        layout = layout_of(shape[:LONGEST])
        return {
            self._key_of(line, pair, ()): _number(line[pair.value])
            for pair in layout.pairs
            if pair.value and not (pair.is_doubtful or self._is_in_settings or self._is_source_code)
        }

    def _read_lines_of_ranks(self, lines: Sequence[str], layout: Layout) -> None:
        """Each rank has its own figures, and so its own curves."""
        source = self._source
        for line in lines:
            self._source = source._replace(rank=int(_RANK.findall(line)[0]))
            self._read_line(line, layout)
        self._source = source

    def _read_run(self, lines: Sequence[str], layout: Layout) -> None:
        """Read lines that all have one layout."""
        for line in lines[:2]:  # After these, no heading and no traceback is in force.
            self._read_line(line, layout)
        rest = lines[2:]
        if not (len(rest) >= _LONG_RUN and self._read_columns(lines[1], rest, layout)):
            for line in rest:
                self._read_line(line, layout)

    def _read_line(self, line: str, layout: Layout) -> None:
        self._time += _TICK
        is_source_code = self._is_source_code and "  " in line
        self._is_source_code = layout.kind is Kind.FRAME
        if layout.kind in (Kind.FRAME, Kind.TROUBLE, Kind.RULE) or is_source_code:
            return
        if self._is_in_settings and layout.is_indented:
            return
        self._is_in_settings &= layout.is_one_key and not any(layout.counters[:2])
        moment = _moment_of(line, layout)
        if self._table and layout.content and (row := self._table.row(_content(line, layout))):
            self._read_row(row, moment)
            return
        is_only_a_bar = layout.counters.has_bar and not layout.pairs
        if self._table and not (self._table.is_a_history or is_only_a_bar):
            self._table, self._heading = None, ()
        self._steps.note(moment, has_figures=bool(layout.pairs))
        if layout.kind is Kind.HEADER:
            self._table = Table(_content(line, layout))
        elif layout.kind is not Kind.TEXT:
            self._begin_section(line, layout)
        elif not self._read_pairs(line, layout, moment) and not is_only_a_bar:
            self._heading = ()

    def _begin_section(self, line: str, layout: Layout) -> None:
        heading = tuple(line[word] for word in layout.heading)
        if layout.kind is Kind.LASTING_HEADING:
            self._lasting_heading = heading
        else:
            self._heading, self._names_under_heading = heading, set()
            self._is_in_settings |= layout.kind is Kind.SETTINGS_HEADING

    def _key_of(self, line: str, pair: Pair, heading: tuple[str, ...]) -> Key:
        name = tuple(line[word] for word in pair.name)
        label = (*heading, *(line[word] for word in pair.label))
        if pair.is_an_average and not has_split(name[0]):
            label += ("running",)  # A plain line with this name may well be the test's.
        return Key(
            self._source, *name_and_label((".".join(name),) if pair.is_nested else name, label)
        )

    def _heading_for(self, line: str, layout: Layout) -> tuple[str, ...]:
        """Return the heading that a line's pairs stand under.

        It ends at a line with a counter of its own, and at a name that comes a second time.
        """
        if "@[" in line:
            return self._lasting_heading
        if self._heading:
            names = {self._key_of(line, pair, ()).name for pair in layout.pairs}
            is_a_score = len(self._heading) == 1 and is_score(self._heading[0])
            has_moved_on = any(layout.counters[:3]) and not is_a_score
            if has_moved_on or not names.isdisjoint(self._names_under_heading):
                self._heading = ()
            self._names_under_heading |= names
        return self._heading

    def _keys_of(self, line: str, layout: Layout) -> Iterator[tuple[Key, Pair]]:
        heading = self._heading_for(line, layout) if layout.pairs else ()
        for pair in layout.pairs:
            key = self._key_of(line, pair, heading)
            if heading and is_bookkeeping(key.name):
                key = key._replace(label="")
            if not pair.is_doubtful or key in self._collection.curves:
                yield key, pair

    def _read_pairs(self, line: str, layout: Layout, moment: Moment) -> bool:
        """Return whether the line held any."""
        figures = {
            key: _number(line[pair.value]) if pair.value else math.nan
            for key, pair in self._keys_of(line, layout)
        }
        for key, value in figures.items():
            if not (value in _BITS_OF_A_FLOAT and key.name.lower() == "precision"):
                self._add(key, value, moment)
        return bool(figures)

    def _read_row(self, row: Row, moment: Moment) -> None:
        epoch, step = (None if each is None else float(each) for each in (row.epoch, row.step))
        moment = moment._replace(epoch=epoch, step=step)
        self._steps.note(moment, has_figures=True)
        heading = () if self._table and self._table.is_a_history else self._heading
        for figure in row.figures:
            key = Key(self._source, *name_and_label(figure.name, (*heading, *figure.label)))
            self._add(key, _number(figure.value), moment)

    def _add(self, key: Key, value: float, moment: Moment) -> None:
        curve = self._collection.curves.get(key)
        if curve is None:
            curve = self._collection.begin(key, self._steps.unit_for(moment))
        step = self._steps.step_for(curve, moment)
        is_at_the_last_step = bool(curve) and (curve.unit == "count" or curve.steps[-1] == step)
        done, done_before = moment.done or 0, self._passes.pop(key, math.inf)
        if moment.is_provisional:
            self._passes[key] = done
        has_a_counter = moment.epoch is not None or moment.step is not None
        # As when each rank prints it. As text, one NaN equals another.
        is_repeated = has_a_counter and is_at_the_last_step and repr(curve.last) == repr(value)
        goes_on = done > done_before or (done == done_before and (moment.has_bar or has_a_counter))
        if is_at_the_last_step and moment.is_provisional and goes_on:
            curve.revise(self._time, value)
        elif not is_repeated:
            curve.add(step, self._time, value)
            self._collection.note_added(1)

    def _read_columns(self, line_before: str, lines: Sequence[str], layout: Layout) -> bool:
        """Read a long run of lines as `_read_line` would. Return False if they are not plain."""
        if self._table or self._is_in_settings or (self._heading and layout.pairs):
            return False
        has_a_counter = any(layout.counters[:2])
        is_all_the_same = has_a_counter and lines.count(line_before) == len(lines)
        if is_all_the_same or not (layout.pairs or has_a_counter):
            self._read_line(lines[-1], layout)
            return True
        if layout.is_provisional or layout.kind is not Kind.TEXT:
            return False

        def column(place: slice) -> list[str]:
            return list(map(operator.itemgetter(place), lines))

        epoch, step = layout.counters[:2]
        moving = step or epoch
        names = [word for pair in layout.pairs for word in (*pair.name, *pair.label)]
        for fixed in filter(None, [*names, epoch if step else None]):
            if any(map(str.isdigit, line_before[fixed])) and {*column(fixed)} != {
                line_before[fixed]
            }:
                return False
        pairs = dict(self._keys_of(line_before, layout))
        places = [pair.value for pair in pairs.values() if pair.value]
        curves = [self._collection.curves.get(key) for key in pairs]
        has_commas = any("," in line_before[place] for place in filter(None, [*places, moving]))
        if has_commas or len(places) < len(pairs) or not all(curves):
            return False
        steps = list(map(float, column(moving))) if moving else None
        if not self._can_take_steps(curves, steps, _moment_of(line_before, layout)):
            return False

        times = [self._time + _TICK * number for number in range(1, len(lines) + 1)]
        for curve, place in zip(filter(None, curves), places, strict=True):
            own_steps = steps or itertools.repeat(curve.steps[-1], len(lines))
            curve.extend(own_steps, times, list(map(float, column(place))))
        self._time = times[-1]
        self._steps.note(_moment_of(lines[-1], layout), has_figures=bool(pairs))
        self._collection.note_added(len(lines) * len(pairs))
        return True

    def _can_take_steps(
        self, curves: Sequence[Curve | None], steps: list[float] | None, before: Moment
    ) -> bool:
        if steps is None:
            return True
        unit, last = ("epoch", before.epoch) if before.step is None else ("step", before.step)
        is_rising = all(map(operator.lt, [last or 0, *steps], steps))
        return is_rising and all(curve and curve.unit == unit for curve in curves)


def _content(line: str, layout: Layout) -> str:
    """Return a line without its prefix and its bar, and with its cells in their places."""
    assert layout.content
    return line[layout.content].expandtabs()
