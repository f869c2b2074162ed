"""The parts of the screen. Users' text reaches them as `Text`, never as markup."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, Sparkline, Static

from tsq.api.records import GpuReport
from tsq.cli import cards, listing
from tsq.cli.table import COLOURS, clip
from tsq.client.read.overview import Sweep
from tsq.client.read.rows import Row
from tsq.core.text import assignments, inert
from tsq.core.units import format_figure

Entry = Row | Sweep

_SPARKS = "▁▂▃▄▅▆▇█"
_HISTORY = 40


def _coloured(text: str, state: str) -> Text:
    return Text(text, COLOURS.get(state, (0, ""))[1])


def selector(row: Entry) -> str:
    return listing.cells(row)[0]


class GpuPanel(Static):
    def __init__(self) -> None:
        super().__init__()
        self._history: dict[object, deque[int]] = defaultdict(lambda: deque(maxlen=_HISTORY))

    def show(self, report: GpuReport) -> None:
        span = max(6, min(_HISTORY, (self.size.width - 60) // 3))
        lines, width = [], max((len(gpu.state) for gpu in report.gpus), default=0)
        for gpu in report.gpus:
            history = self._history[gpu.uuid or gpu.index]
            history.append(gpu.utilization or 0)
            sparks = "".join(_SPARKS[min(7, value * 8 // 100)] for value in history)
            index, state, _, memory, utilization, note = cards.gpu_cells(gpu)
            if gpu.holders and gpu.state == "leased":
                note = ", ".join(cards.brief(each, gpu.jobs) for each in gpu.holders)
            lines.append(
                Text.assemble(
                    f"{index:>2} ",
                    _coloured(f"{state:<{width}} ", state),
                    f"{memory:<21}",
                    _coloured(f"{sparks[-span:]:>{span}}", "running"),
                    f" {utilization:>4}  {inert(note)}",
                )
            )
        self.border_title = Text("; ".join(filter(None, ("GPUs", cards.who_waits(report.users)))))
        self.update(Text("\n").join(lines) if lines else Text(inert(report.trouble or "no GPUs")))


def _spellings(rows: Sequence[Entry]) -> Iterator[dict[int, str]]:
    """The jobs' parameters by their places, in ever shorter forms.

    The members of a sweep differ only in those, which a cut command would not show.
    """
    params = {at: row.job.shown_task.params for at, row in enumerate(rows) if isinstance(row, Row)}
    params = {at: each for at, each in params.items() if each}
    yield {at: assignments(each) for at, each in params.items()}
    for length in (20, 4):
        yield {
            at: " ".join(
                f"{key.rpartition('.')[2][:length]}={value}" for key, value in each.items()
            )
            for at, each in params.items()
        }
    yield {at: " ".join(each.values()) for at, each in params.items()}


class JobTable(DataTable[Text]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "app.log", "log")]

    def __init__(self) -> None:
        super().__init__(cursor_type="row", cursor_foreground_priority="renderable")
        self._jobs: list[Entry] = []
        self._shape: object = None

    @property
    def selected(self) -> Entry | None:
        return self._jobs[self.cursor_row] if self.cursor_row < len(self._jobs) else None

    def _widths(self, table: Sequence[Sequence[str]]) -> list[int]:
        widths = [max(map(len, column)) for column in zip(listing.HEADER, *table, strict=True)]
        widths[3], widths[4] = max(6, widths[3]), min(widths[4], self.size.width // 8)
        spare = max(16, self.size.width - sum(widths[:5]) - 2 * len(widths) - 1)
        widths[5] = min(widths[5], max(spare * 2 // 3, spare - widths[6]))
        widths[6] = spare - widths[5]
        return widths

    def show(self, rows: list[Entry]) -> None:
        table = [list(map(inert, listing.cells(row))) for row in rows]
        for spelt in _spellings(rows):
            for place, text in spelt.items():
                table[place][5] = inert(text)
            widths = self._widths(table)
            if all(len(text) <= widths[5] for text in spelt.values()):
                break
        keys = [cells[0] for cells in table]
        texts = [
            [
                _coloured(clip(cell, width), cell if name == "STATE" else "")
                for name, cell, width in zip(listing.HEADER, cells, widths, strict=True)
            ]
            for cells in table
        ]
        earlier, self._jobs = self.selected, rows
        if (keys, widths) == self._shape:
            for key, cells in zip(keys, texts, strict=True):
                for name, cell in zip(listing.HEADER, cells, strict=True):
                    if cell != self.get_cell(key, name):
                        self.update_cell(key, name, cell)
            return
        self._shape, place, scrolled = (keys, widths), self.cursor_row, self.scroll_y
        self.clear(columns=True)
        for name, width in zip(listing.HEADER, widths, strict=True):
            self.add_column(name, key=name, width=width)
        for key, cells in zip(keys, texts, strict=True):
            self.add_row(*cells, key=key)
        # The cursor stays on its job, so that a key press never hits another that took its row.
        if earlier and selector(earlier) in keys:
            place = keys.index(selector(earlier))
        self.scroll_y = scrolled
        self.move_cursor(row=place)


class Chart(Sparkline):
    def show(self, name: str | None, values: Sequence[float]) -> None:
        self.data = finite = [each for each in values if math.isfinite(each)]
        self.display = bool(name and values)
        if name and values:
            span = (
                f", between {format_figure(min(finite))} and {format_figure(max(finite))}"
                if finite
                else ""
            )
            self.border_title = Text(inert(f"{name} {format_figure(values[-1])}{span}"))


class LogPanel(Static):
    def show(self, title: str, lines: Sequence[str]) -> None:
        self.border_title = Text(inert(title))
        last = lines[-max(1, self.size.height) :]
        self.update(Text("\n".join(inert(line.expandtabs()) for line in last)))
