"""The parts of `top`'s screen. Users' text reaches them as `Text`, never as markup."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, Sparkline, Static

from tsq.api.records import Gpu, GpuReport
from tsq.cli import cards, listing
from tsq.cli.table import COLOURS, clip
from tsq.client.read.overview import Sweep
from tsq.client.read.rows import Row
from tsq.core.curves.curve import Curve, format_step
from tsq.core.text import assignments, inert
from tsq.core.units import format_figure

Entry = Row | Sweep

_SPARKS = "▁▂▃▄▅▆▇█"
# A card's sparkline has one character for each refresh, and a third of the width that is spare.
_LONGEST_HISTORY = 40
_SHORTEST_HISTORY = 6
_WIDTH_WITHOUT_HISTORY = 60

_TIME, _NAME, _COMMAND, _NOTE = map(listing.HEADER.index, ("TIME", "NAME", "COMMAND", "NOTE"))
_LEAST_TIME_WIDTH = 6  # So that the columns stay put as times grow.
_LEAST_FOR_COMMAND_AND_NOTE = 16
_CELL_PADDING = 2
_SCROLLBAR_WIDTH = 1
_KEY_LENGTHS = (20, 4)  # To which parameters' names are cut, if they do not fit whole.


def _coloured(text: str, state: str) -> Text:
    return Text(text, COLOURS.get(state, ""))


def selector(row: Entry) -> str:
    """Return the word that selects a row's jobs: an id, or a sweep's range of ids."""
    return listing.cells(row).id


def _spark(percent: int | None) -> str:
    if percent is None:
        return " "
    level = percent * len(_SPARKS) // 100
    return _SPARKS[min(level, len(_SPARKS) - 1)]


class GpuPanel(Static):
    """Shows a line for each card, with a sparkline of its recent utilization."""

    def __init__(self) -> None:
        super().__init__()
        self._history: dict[object, deque[int | None]] = defaultdict(
            lambda: deque(maxlen=_LONGEST_HISTORY)
        )

    def _extend_sparkline(self, gpu: Gpu) -> str:
        """Note a card's utilization, and return as much of its history as there is room for."""
        history = self._history[gpu.uuid or gpu.index]
        history.append(gpu.utilization)
        room = (self.size.width - _WIDTH_WITHOUT_HISTORY) // 3
        length = max(_SHORTEST_HISTORY, min(_LONGEST_HISTORY, room))
        return "".join(map(_spark, history))[-length:].rjust(length)

    def _line(self, gpu: Gpu, number_width: int, state_width: int) -> Text:
        cells = cards.gpu_cells(gpu)
        note = cells.note
        if gpu.holders and gpu.state == "leased":
            note = ", ".join(cards.brief(each, gpu.jobs) for each in gpu.holders)
        if gpu.instance is not None:
            note = f"{cells.name}  {note}"
        return Text.assemble(
            f"{cells.number:>{number_width}} ",
            _coloured(f"{cells.state:<{state_width}} ", cells.state),
            f"{cells.memory:<21}",
            _coloured(self._extend_sparkline(gpu), "running"),
            f" {cells.utilization:>4}  {inert(note)}",
        )

    def show(self, report: GpuReport) -> None:
        waiting = cards.who_waits(report.users)
        self.border_title = Text(f"GPUs; {waiting}" if waiting else "GPUs")
        if not report.gpus:
            self.update(Text(inert(report.trouble or "no GPUs")))
            return
        state_width = max(len(gpu.state) for gpu in report.gpus)
        number_width = max(2, *(len(gpu.number or "") for gpu in report.gpus))
        lines = [self._line(gpu, number_width, state_width) for gpu in report.gpus]
        self.update(Text("\n").join(lines))


def _with_short_keys(params: Mapping[str, str], length: int) -> str:
    """Write parameters with the last part of each name, cut: `optim.decay=0` becomes `deca=0`."""
    words = []
    for key, value in params.items():
        _, _, last_part = key.rpartition(".")
        words.append(f"{last_part[:length]}={value}")
    return " ".join(words)


def _spellings(rows: Sequence[Entry]) -> Iterator[dict[int, str]]:
    """Yield the jobs' parameters, by the index of their rows, in ever shorter forms.

    They are shown in place of the command. The members of a sweep differ only in them, which a
    cut command would not show.
    """
    params = {
        place: row.job.shown_task.params
        for place, row in enumerate(rows)
        if isinstance(row, Row) and row.job.shown_task.params
    }
    yield {place: assignments(each) for place, each in params.items()}
    for length in _KEY_LENGTHS:
        yield {place: _with_short_keys(each, length) for place, each in params.items()}
    yield {place: " ".join(each.values()) for place, each in params.items()}


def _texts(cells: Sequence[str], widths: Sequence[int]) -> list[Text]:
    """Cut a row's cells to their columns, and colour its state."""
    return [
        _coloured(clip(cell, width), cell if name == "STATE" else "")
        for name, cell, width in zip(listing.HEADER, cells, widths, strict=True)
    ]


class JobTable(DataTable[Text]):
    """Shows the jobs and long sweeps, one of which is selected."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "app.log", "log")]

    def __init__(self) -> None:
        super().__init__(cursor_type="row", cursor_foreground_priority="renderable")
        self._jobs: list[Entry] = []
        self._shape: tuple[list[str], list[int]] | None = None  # Rows' keys and columns' widths.

    @property
    def selected(self) -> Entry | None:
        return self._jobs[self.cursor_row] if self.cursor_row < len(self._jobs) else None

    def _widths(self, table: Sequence[Sequence[str]]) -> list[int]:
        """Return each column's width. The command and the note share what the others leave."""
        widths = [max(map(len, column)) for column in zip(listing.HEADER, *table, strict=True)]
        widths[_TIME] = max(widths[_TIME], _LEAST_TIME_WIDTH)
        widths[_NAME] = min(widths[_NAME], self.size.width // 8)
        taken = sum(widths[:_COMMAND]) + _CELL_PADDING * len(widths) + _SCROLLBAR_WIDTH
        spare = max(_LEAST_FOR_COMMAND_AND_NOTE, self.size.width - taken)
        # The command may have two thirds, or all that the note does not need.
        most_for_command = max(spare * 2 // 3, spare - widths[_NOTE])
        widths[_COMMAND] = min(widths[_COMMAND], most_for_command)
        widths[_NOTE] = spare - widths[_COMMAND]
        return widths

    def show(self, rows: list[Entry]) -> None:
        table = [list(map(inert, listing.cells(row))) for row in rows]
        for spelling in _spellings(rows):
            for place, text in spelling.items():
                table[place][_COMMAND] = inert(text)
            widths = self._widths(table)
            if all(len(text) <= widths[_COMMAND] for text in spelling.values()):
                break
        keys = [job_ids for job_ids, *_ in table]
        texts = [_texts(cells, widths) for cells in table]
        was_selected = self.selected
        self._jobs = rows
        if (keys, widths) == self._shape:
            self._change_cells(keys, texts)
            return
        self._shape = keys, widths
        place, scrolled = self.cursor_row, self.scroll_y
        self._fill_anew(keys, texts, widths)
        # The cursor stays on its job, so that a key press never hits another that took its row.
        if was_selected and selector(was_selected) in keys:
            place = keys.index(selector(was_selected))
        self.scroll_y = scrolled
        self.move_cursor(row=place)

    def _change_cells(self, keys: list[str], texts: list[list[Text]]) -> None:
        for key, cells in zip(keys, texts, strict=True):
            for name, cell in zip(listing.HEADER, cells, strict=True):
                if cell != self.get_cell(key, name):
                    self.update_cell(key, name, cell)

    def _fill_anew(self, keys: list[str], texts: list[list[Text]], widths: list[int]) -> None:
        self.clear(columns=True)
        for name, width in zip(listing.HEADER, widths, strict=True):
            self.add_column(name, key=name, width=width)
        for key, cells in zip(keys, texts, strict=True):
            self.add_row(*cells, key=key)


class Chart(Sparkline):
    """Shows the curve of one metric of the selected job, and hides itself if there is none."""

    def show(self, name: str | None, curve: Curve | None) -> None:
        self.display = bool(name and curve)
        if not (name and curve):
            return
        finite = list(filter(math.isfinite, curve.values))
        self.data = finite
        title = f"{name} {format_figure(curve.last)}"
        if curve.has_steps:
            title += f" at {curve.unit} {format_step(curve.steps[-1])}"
        if finite:
            title += f", between {format_figure(min(finite))} and {format_figure(max(finite))}"
        self.border_title = Text(inert(title))


class LogPanel(Static):
    """Shows the last lines of the selected job's log."""

    def show(self, title: str, lines: Sequence[str]) -> None:
        self.border_title = Text(inert(title))
        last = lines[-max(1, self.size.height) :]
        self.update(Text("\n".join(inert(line.expandtabs()) for line in last)))
