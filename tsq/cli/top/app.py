"""`tsq top`."""

import asyncio
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Input

from tsq.api.queue import Queue
from tsq.api.records import GpuReport, Job
from tsq.attempt.directory import Attempt
from tsq.attempt.log_metrics import history
from tsq.cli.listing import tally_text
from tsq.cli.top.panels import Chart, Entry, GpuPanel, JobTable, LogPanel, selector
from tsq.cli.top.screens import Confirm, FullLog, Help
from tsq.cli.top.threads import REFRESH, in_thread
from tsq.client.read.forecast import ending
from tsq.client.read.overview import Sweep, overview, search
from tsq.core.errors import TsqError
from tsq.core.job.states import FINAL
from tsq.core.output.lines import lines_of
from tsq.core.results.table import by_interest
from tsq.core.text import assignments, inert
from tsq.home import presence

_LOG_BYTES = 1 << 16
_POINTS = 60
_KEYS = [
    Binding("enter", "log", "log", tooltip="Open the job's whole log"),
    Binding(
        "slash",
        "filter",
        "filter",
        priority=True,
        tooltip="Find jobs by name, state, parameter or command",
    ),
    Binding("escape", "show_all", show=False, tooltip="Clear the filter"),
    Binding("o", "open", show=False, tooltip="Open or fold a long sweep"),
    Binding("m", "metric", show=False, tooltip="Chart the next metric"),
    Binding("k", "kill", "kill", tooltip="Kill the job or the sweep, after asking"),
    Binding("h", "hold", "hold", tooltip="Hold it, or release it"),
    Binding("r", "retry", "retry", tooltip="Retry it; of a sweep, the jobs that failed"),
    Binding("u", "urgent", "put first", tooltip="Put it first"),
    Binding("question_mark", "help", "help", tooltip="Show these keys"),
    Binding("q", "quit", "quit", tooltip="Quit"),
]


class _Selected(NamedTuple):
    job: Job
    lines: list[str]
    metrics: list[str]
    metric: str | None
    values: list[float]


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "JobTable, Log"
    CSS = """
    GpuPanel, JobTable, Chart, LogPanel, Log {
        border-top: solid $primary; border-title-color: $text;
    }
    GpuPanel, LogPanel { text-wrap: nowrap; text-overflow: ellipsis; }
    GpuPanel { height: auto; max-height: 40%; }
    JobTable { height: 3fr; max-height: 100%; overflow-x: hidden; scrollbar-size-vertical: 1; }
    Chart { height: 3; display: none; }
    LogPanel { height: 2fr; }
    Input { display: none; }
    Confirm, Help { align: center middle; }
    Confirm Label { border: round $error; padding: 0 2; }
    Help Label { border: round $primary; padding: 0 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [*_KEYS, Binding("ctrl+c", "quit", show=False)]

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self._queue = queue
        self._opened: set[int] = set()
        self._changed = asyncio.Event()
        self._metric: str | None = None  # As chosen. It holds from job to job.
        self._selected: _Selected | None = None
        self.gpu_panel, self.job_table, self.log_panel = GpuPanel(), JobTable(), LogPanel()
        self.chart, self.filter = Chart(), Input(placeholder="filter", compact=True)

    def compose(self) -> ComposeResult:
        self.gpu_panel.border_title = "GPUs"
        yield from (self.gpu_panel, self.job_table, self.filter, self.chart, self.log_panel)
        yield Footer()

    def on_mount(self) -> None:
        self.run_worker(self._watch_jobs())
        self.run_worker(self._watch_gpus())

    def _read_jobs(self) -> tuple[str, list[Entry]]:
        """A title, and the rows: what runs, what waits, and then what has ended, latest first."""
        if text := self.filter.value.strip():
            rows: list[Entry] = [*search(self._queue.home, text)]
            title = f"the newest that match {text}" if rows else f"no job matches {text}"
            return title, sorted(rows, key=lambda row: (row.state in FINAL, row.state != "running"))
        view = overview(self._queue.home, 100, 50, set(self._opened), finished_last=True)
        end = view.end and ending(view.end, "held" in view.tally)
        return "; ".join(filter(None, (tally_text(view.tally), view.standstill, end))), view.rows

    async def _watch_jobs(self) -> None:
        while True:
            self._changed.clear()
            if isinstance(found := await in_thread(self._read_jobs), str):
                title = found
            else:
                title, rows = found
                self.job_table.show(rows)
            self.job_table.border_title = Text(inert(title))
            await self._show_selected()
            try:
                await asyncio.wait_for(self._changed.wait(), REFRESH)
            except TimeoutError:
                pass

    def _read_gpus(self) -> GpuReport:
        if presence.was_stopped(self._queue.home):
            raise TsqError("the daemon is stopped; run tsq daemon start")
        return self._queue.gpu_report(routine=True)

    async def _watch_gpus(self) -> None:
        while True:
            report = await in_thread(self._read_gpus)
            self.gpu_panel.show(
                GpuReport([], [], trouble=report) if isinstance(report, str) else report
            )
            await asyncio.sleep(REFRESH)

    def _read_selected(self, row: Entry) -> _Selected:
        job = self._queue.job(selector(row))
        lines = lines_of(b"".join(self._queue.tail(job, lines=100))[-_LOG_BYTES:])
        metrics, attempt = by_interest(job.metrics), Attempt(self._queue.home, job.id, job.attempt)
        if self._metric and self._metric in metrics:
            return _Selected(
                job, lines, metrics, self._metric, history(attempt, self._metric, _POINTS)
            )
        # One that was printed once has no curve.
        for name in metrics[:3]:
            if len(values := history(attempt, name, _POINTS)) > 1:
                return _Selected(job, lines, metrics, name, values)
        return _Selected(job, lines, metrics, None, [])

    async def _show_selected(self) -> None:
        found: _Selected | str = (
            "" if self.filter.value else "no jobs yet; try tsq add -G 1 python train.py"
        )
        if row := self.job_table.selected:
            found = await in_thread(lambda: self._read_selected(row))
            if not (now := self.job_table.selected) or selector(now) != selector(row):
                return
        self._selected = None if isinstance(found, str) else found
        if isinstance(found, str):
            self.log_panel.show(found, [])
            self.chart.show(None, [])
        else:
            job = found.job
            about = job.reason or assignments(job.params) or job.command
            self.log_panel.show(f"job {job.id}: {about}", found.lines)
            self.chart.show(found.metric, found.values)

    def on_data_table_row_highlighted(self) -> None:
        self.run_worker(self._show_selected, group="log", exclusive=True)  # type: ignore[arg-type]

    def on_input_changed(self) -> None:
        self._changed.set()

    def on_input_submitted(self) -> None:
        self.filter.display = bool(self.filter.value)
        self.job_table.focus()

    def on_resize(self) -> None:
        self._changed.set()

    def _act(self, change: Callable[[], object]) -> None:
        async def act() -> None:
            if isinstance(error := await in_thread(change), str):
                self.notify(inert(error), severity="error", markup=False)
            self._changed.set()

        self.run_worker(act())

    def action_log(self) -> None:
        async def open_log(row: Entry) -> None:
            job = await in_thread(lambda: self._queue.job(selector(row)))
            if isinstance(job, Job) and job.log:
                self.push_screen(FullLog(job, job.log))
            else:
                why = f"job {job.id} has no log, as it has not run" if isinstance(job, Job) else job
                self.notify(inert(why), markup=False)

        if row := self.job_table.selected:
            self.run_worker(open_log(row), group="full log", exclusive=True)

    def action_filter(self) -> None:
        self.filter.display = True
        self.set_focus(self.filter)  # At once, or keys that came with the slash would act on jobs.

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "filter" or self.focused is self.job_table

    def action_show_all(self) -> None:
        self.filter.clear()
        self.on_input_submitted()

    def action_help(self) -> None:
        self.push_screen(Help(_KEYS))

    def action_metric(self) -> None:
        if self._selected and (names := self._selected.metrics):
            shown = self._selected.metric
            self._metric = names[(names.index(shown) + 1) % len(names) if shown else 0]
            self._changed.set()

    def action_kill(self) -> None:
        def answered(yes: bool | None) -> None:
            if yes:
                self._act(lambda: self._queue.kill(jobs))

        if row := self.job_table.selected:
            jobs = selector(row)
            noun = "jobs" if isinstance(row, Sweep) else "job"
            self.push_screen(Confirm(f"Kill {noun} {jobs}?"), answered)

    def action_hold(self) -> None:
        if row := self.job_table.selected:
            is_held = row.tally.get("held") if isinstance(row, Sweep) else row.state == "held"
            self._act(lambda: (self._queue.release if is_held else self._queue.hold)(selector(row)))

    def action_retry(self) -> None:
        if row := self.job_table.selected:
            self._act(lambda: self._queue.retry(selector(row), failed=isinstance(row, Sweep)))

    def action_urgent(self) -> None:
        if row := self.job_table.selected:
            self._act(lambda: self._queue.urgent(selector(row)))

    def action_open(self) -> None:
        if isinstance(row := self.job_table.selected, Sweep):
            self._opened ^= {row.batch}
            self._changed.set()
