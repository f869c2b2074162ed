"""`tsq top`. All reading and asking happens in threads, so a slow disk or daemon stalls no key."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Footer, Label

from tsq.cli.listing import tally_text
from tsq.cli.top.panels import GpuPanel, JobTable, LogPanel, Row, selector
from tsq.client import gpus
from tsq.client.overview import Sweep, overview
from tsq.client.queue import Queue
from tsq.core.errors import TsqError
from tsq.core.output.lines import lines_of
from tsq.core.text import inert
from tsq.home import presence

_REFRESH = 1.0
_LOG_BYTES = 1 << 16
_Result = TypeVar("_Result")


async def _in_thread(work: Callable[[], _Result]) -> _Result | str:
    """Its result, or its error's text. A daemon thread, so that quitting never waits for it."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_Result | str] = loop.create_future()

    def run() -> None:
        try:
            result: _Result | str = work()
        except Exception as error:
            result = str(error)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(result))

    threading.Thread(target=run, daemon=True).start()
    return await future


class Confirm(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)"),
        ("n,escape,q", "dismiss(False)"),
    ]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        yield Label(Text(f"{self._question} (y/n)"))


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    GpuPanel, JobTable, LogPanel { border-top: solid $primary; border-title-color: $text; }
    GpuPanel, LogPanel { text-wrap: nowrap; text-overflow: ellipsis; }
    GpuPanel { height: auto; max-height: 40%; }
    JobTable { height: 3fr; max-height: 100%; overflow-x: hidden; scrollbar-size-vertical: 1; }
    LogPanel { height: 2fr; }
    Confirm { align: center middle; }
    Confirm Label { border: round $error; padding: 0 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("k", "kill", "kill"),
        Binding("h", "hold", "hold/release"),
        Binding("r", "retry", "retry"),
        Binding("u", "urgent", "put first"),
        Binding("o", "open", "open sweep"),
        Binding("q,ctrl+c", "quit", "quit"),
    ]

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self._queue = queue
        self._opened: set[int] = set()
        self._changed = asyncio.Event()
        self.gpu_panel, self.job_table, self.log_panel = GpuPanel(), JobTable(), LogPanel()

    def compose(self) -> ComposeResult:
        self.gpu_panel.border_title = "GPUs"
        yield from (self.gpu_panel, self.job_table, self.log_panel, Footer())

    def on_mount(self) -> None:
        self.run_worker(self._watch_jobs())
        self.run_worker(self._watch_gpus())

    async def _watch_jobs(self) -> None:
        home = self._queue.home
        while True:
            self._changed.clear()
            view = await _in_thread(lambda: overview(home, 100, 50, set(self._opened)))
            if isinstance(view, str):
                title = view
            else:
                self.job_table.show(view.rows)
                title = "; ".join(filter(None, (tally_text(view.tally), view.standstill)))
            self.job_table.border_title = Text(inert(title))
            await self._show_log()
            try:
                await asyncio.wait_for(self._changed.wait(), _REFRESH)
            except TimeoutError:
                pass

    def _read_gpus(self) -> gpus.Report:
        if presence.was_stopped(self._queue.home):
            raise TsqError("the daemon is stopped; run tsq daemon start")
        return gpus.report(self._queue.home, routine=True)

    async def _watch_gpus(self) -> None:
        while True:
            report = await _in_thread(self._read_gpus)
            self.gpu_panel.show(
                gpus.Report([], report, False) if isinstance(report, str) else report
            )
            await asyncio.sleep(_REFRESH)

    def _read_log(self, row: Row) -> tuple[str, list[str]]:
        job = self._queue.job(selector(row))
        title = ": ".join(filter(None, (f"job {job.id}", job.reason or job.command)))
        return title, lines_of(b"".join(self._queue.tail(job, lines=100))[-_LOG_BYTES:])

    async def _show_log(self) -> None:
        if (row := self.job_table.selected) is None:
            self.log_panel.show("no jobs yet; try tsq add -G 1 python train.py", [])
            return
        found = await _in_thread(lambda: self._read_log(row))
        if (now := self.job_table.selected) and selector(now) == selector(row):
            self.log_panel.show(*((found, []) if isinstance(found, str) else found))

    def on_data_table_row_highlighted(self) -> None:
        self.run_worker(self._show_log, group="log", exclusive=True)  # type: ignore[arg-type]

    def on_resize(self) -> None:
        self._changed.set()

    def _act(self, change: Callable[[], object]) -> None:
        async def act() -> None:
            if isinstance(error := await _in_thread(change), str):
                self.notify(inert(error), severity="error", markup=False)
            self._changed.set()

        self.run_worker(act())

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
