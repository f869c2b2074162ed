"""`top` for several hosts: all their cards and jobs, and a key for each host's own `top`."""

import asyncio
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, Footer, Static

from tsq.api import link
from tsq.api.hosts import Host
from tsq.api.queue import Queue
from tsq.api.records import GpuReport
from tsq.cli import listing
from tsq.cli.cards import lines_of_hosts
from tsq.cli.hosts.asking import complaint
from tsq.cli.table import COLOURS, clip
from tsq.cli.top.threads import REFRESH, Failed, in_thread
from tsq.core.errors import TsqError
from tsq.core.text import inert
from tsq.home import programs

_WIDEST_CELL = 48


class Hosts(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    Static, DataTable { border-top: solid $primary; border-title-color: $text; }
    Static { height: auto; max-height: 50%; text-wrap: nowrap; text-overflow: ellipsis; }
    DataTable { height: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "this host's top", priority=True),
        Binding("q,ctrl+c", "quit", "quit"),
    ]

    def __init__(self, hosts: Sequence[Host]) -> None:
        super().__init__()
        self._hosts = hosts
        self._reports: dict[Host, GpuReport] = {}
        self._rows: dict[Host, list[list[str]]] = {host: [] for host in hosts}
        self._troubles: dict[Host, str] = {}
        self._cards, self._jobs = Static(), DataTable[Text](cursor_type="row")

    def compose(self) -> ComposeResult:
        self._cards.border_title, self._jobs.border_title = "GPUs", "Jobs"
        yield from (self._cards, self._jobs, Footer())

    def on_mount(self) -> None:
        for host in self._hosts:  # Each by itself, so that a slow one holds up no other.
            self.run_worker(self._watch(host))

    async def _watch(self, host: Host) -> None:
        def read() -> tuple[GpuReport, Any]:
            return Queue(host=host).gpu_report(routine=True), link.call(host, "listing", ids=None)

        while True:
            found = await in_thread(read)
            if isinstance(found, Failed):  # What it last said would pass for how it stands now.
                self._troubles[host] = complaint(host, TsqError(found.message))
                self._reports.pop(host, None)
                self._rows[host] = []
            else:
                self._troubles.pop(host, None)
                self._reports[host], self._rows[host] = found[0], found[1]["rows"]
            self._show()
            await asyncio.sleep(REFRESH)

    def _show(self) -> None:
        reports = {host.name: self._reports[host] for host in self._hosts if host in self._reports}
        lines = [*lines_of_hosts(reports), *map(inert, self._troubles.values())]
        self._cards.update(Text.from_ansi("\n".join(lines)))
        place, scrolled = self._jobs.cursor_row, self._jobs.scroll_y
        self._jobs.clear(columns=True)
        self._jobs.add_columns("HOST", *listing.HEADER)
        for host, rows in self._rows.items():
            for row in rows:
                texts = (clip(inert(cell), _WIDEST_CELL) for cell in (host.name, *row))
                self._jobs.add_row(*(Text(text, COLOURS.get(text, "")) for text in texts))
        self._jobs.scroll_y = scrolled
        self._jobs.move_cursor(row=place)

    def action_open(self) -> None:
        owners = [host for host, rows in self._rows.items() for _ in rows]
        if self._jobs.cursor_row < len(owners):
            with self.suspend():
                subprocess.run(
                    programs.command("tsq", "-H", owners[self._jobs.cursor_row].name, "top")
                )


def watch(hosts: Sequence[Host]) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise TsqError("top needs a terminal; use tsq list in scripts")
    Hosts(hosts).run()
    return 0
