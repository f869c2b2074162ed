"""The application behind `tsq top`: it refreshes the panels, and acts on keys."""

import asyncio
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Input

from tsq.api.queue import LocalQueue
from tsq.api.records import GpuReport, Job
from tsq.attempt.curves import curves_of
from tsq.cli.listing import tally_text
from tsq.cli.top.panels import Chart, Entry, GpuPanel, JobTable, LogPanel, selector
from tsq.cli.top.screens import Confirm, FullLog, Help
from tsq.cli.top.threads import REFRESH, Failed, in_thread
from tsq.client.read.forecast import ending
from tsq.client.read.overview import Sweep, overview, search
from tsq.client.read.runs import best_of, records_of
from tsq.core.curves.curve import Curve
from tsq.core.errors import TsqError
from tsq.core.job.states import FINAL
from tsq.core.output.lines import lines_of
from tsq.core.results.table import by_interest
from tsq.core.search.goal import goal_of
from tsq.core.text import assignments, inert
from tsq.core.units import format_figure
from tsq.home import presence

_MOST_WAITING = 100
_MOST_FINISHED = 50
_LOG_LINES = 100
_LOG_BYTES = 64 * 1024
_NO_JOBS = "no jobs yet; try tsq add -G 1 python train.py"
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
    """What is shown of the selected job."""

    job: Job
    lines: list[str]  # The end of its log.
    metrics: list[str]  # The most interesting first.
    metric: str | None  # The one that is charted.
    curve: Curve | None


class Top(App[None]):
    """Shows the cards, the jobs, and the selected job's chart and log."""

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

    def __init__(self, queue: LocalQueue) -> None:
        super().__init__()
        self._queue = queue
        self._opened: set[int] = set()  # The batches of the long sweeps that show their jobs.
        self._changed = asyncio.Event()  # Setting it refreshes the jobs at once.
        self._metric: str | None = None  # As the user chose it. It holds from job to job.
        self._selected: _Selected | None = None
        self._leaders: dict[object, str] = {}
        self.gpu_panel = GpuPanel()
        self.job_table = JobTable()
        self.log_panel = LogPanel()
        self.chart = Chart()
        self.filter = Input(placeholder="filter", compact=True)

    def compose(self) -> ComposeResult:
        self.gpu_panel.border_title = "GPUs"
        yield from (self.gpu_panel, self.job_table, self.filter, self.chart, self.log_panel)
        yield Footer()

    def on_mount(self) -> None:
        self.run_worker(self._watch_jobs())
        self.run_worker(self._watch_gpus())

    def _read_jobs(self) -> tuple[str, list[Entry]]:
        """Return a title and the rows: what runs, what waits, and what has ended, latest first."""
        if text := self.filter.value.strip():
            rows: list[Entry] = [*search(self._queue.home, text)]
            title = f"the newest that match {text}" if rows else f"no job matches {text}"
            return title, sorted(rows, key=lambda row: (row.state in FINAL, row.state != "running"))
        opened = set(self._opened)  # A copy, since keys change it while this thread reads.
        view = overview(self._queue.home, _MOST_WAITING, _MOST_FINISHED, opened, finished_last=True)
        end = ending(view.end, "held" in view.tally) if view.end else None
        title = "; ".join(filter(None, (tally_text(view.tally), view.standstill, end)))
        return title, [
            self._with_leader(row) if isinstance(row, Sweep) else row for row in view.rows
        ]

    def _with_leader(self, sweep: Sweep) -> Sweep:
        """Name its best job, if it has a goal. That changes only when another job succeeds."""
        goal = goal_of(sweep.example.job.task)
        key = sweep.batch, sweep.tally.get("succeeded"), goal
        if goal and key not in self._leaders:
            jobs = records_of(self._queue.home, f"{sweep.ids[0]}-{sweep.ids[-1]}")
            goal, best = best_of(self._queue.home, jobs) or (goal, None)
            figure = best and format_figure(best.metrics[goal.name])
            self._leaders[key] = f"best {goal.name} {figure}: job {best.id}" if best else ""
        return sweep._replace(leader=self._leaders.get(key, ""))

    async def _watch_jobs(self) -> None:
        while True:
            self._changed.clear()
            found = await in_thread(self._read_jobs)
            if isinstance(found, Failed):
                title = found.message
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
            if isinstance(report, Failed):
                report = GpuReport([], [], trouble=report.message)
            self.gpu_panel.show(report)
            await asyncio.sleep(REFRESH)

    def _read_selected(self, row: Entry) -> _Selected:
        job = self._queue.job(selector(row))
        tail = b"".join(self._queue.tail(job, lines=_LOG_LINES))
        lines = lines_of(tail[-_LOG_BYTES:])
        (record,) = records_of(self._queue.home, job.id)
        curves, goal = curves_of(self._queue.home, record), goal_of(record.task)
        its_goal = goal and goal.name_among(curves)
        metrics = sorted(by_interest(curves), key=lambda name: name != its_goal)
        # A metric that was given once has no curve.
        name = next((each for each in metrics if len(curves[each]) > 1), None)
        name = self._metric if self._metric in curves else name
        return _Selected(job, lines, metrics, name, curves[name] if name else None)

    def _show_no_job(self, why: str) -> None:
        self._selected = None
        self.log_panel.show(why, [])
        self.chart.show(None, None)

    async def _show_selected(self) -> None:
        row = self.job_table.selected
        if row is None:
            self._show_no_job("" if self.filter.value else _NO_JOBS)
            return
        found = await in_thread(lambda: self._read_selected(row))
        row_now = self.job_table.selected
        if row_now is None or selector(row_now) != selector(row):
            return  # The cursor has moved on meanwhile.
        if isinstance(found, Failed):
            self._show_no_job(found.message)
            return
        self._selected = found
        job = found.job
        about = job.reason or assignments(job.params) or job.command
        self.log_panel.show(f"job {job.id}: {about}", found.lines)
        self.chart.show(found.metric, found.curve)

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
        """Change the queue in the background, show any error, and then refresh."""

        async def act() -> None:
            result = await in_thread(change)
            if isinstance(result, Failed):
                self.notify(inert(result.message), severity="error", markup=False)
            self._changed.set()

        self.run_worker(act())

    def action_log(self) -> None:
        async def open_log(row: Entry) -> None:
            job = await in_thread(lambda: self._queue.job(selector(row)))
            if isinstance(job, Failed):
                self.notify(inert(job.message), markup=False)
            elif job.log:
                self.push_screen(FullLog(job, job.log))
            else:
                self.notify(f"job {job.id} has no log, as it has not run", markup=False)

        if row := self.job_table.selected:
            self.run_worker(open_log(row), group="full log", exclusive=True)

    def action_filter(self) -> None:
        self.filter.display = True
        self.set_focus(self.filter)  # At once, or keys that came with the slash would act on jobs.

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Let the slash open the filter only from the table. Elsewhere it is a character."""
        return action != "filter" or self.focused is self.job_table

    def action_show_all(self) -> None:
        self.filter.clear()
        self.on_input_submitted()

    def action_help(self) -> None:
        self.push_screen(Help(_KEYS))

    def action_metric(self) -> None:
        if not (self._selected and self._selected.metrics):
            return
        names, shown = self._selected.metrics, self._selected.metric
        following = names.index(shown) + 1 if shown else 0
        self._metric = names[following % len(names)]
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
            change = self._queue.release if is_held else self._queue.hold
            self._act(lambda: change(selector(row)))

    def action_retry(self) -> None:
        if row := self.job_table.selected:
            self._act(lambda: self._queue.retry(selector(row), failed=isinstance(row, Sweep)))

    def action_urgent(self) -> None:
        if row := self.job_table.selected:
            self._act(lambda: self._queue.urgent(selector(row)))

    def action_open(self) -> None:
        row = self.job_table.selected
        if not isinstance(row, Sweep):
            return
        if row.batch in self._opened:
            self._opened.remove(row.batch)
        else:
            self._opened.add(row.batch)
        self._changed.set()
