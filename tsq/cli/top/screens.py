"""The screens that open over `top`: a question, the keys, and a whole log."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Footer, Label, Log

from tsq.api.records import Job
from tsq.attempt.log import LogReader
from tsq.cli.top.threads import REFRESH, Failed, in_thread
from tsq.client.read.many_logs import Lines, last_frame
from tsq.core.text import inert
from tsq.core.units import MIB

_MOST_LINES = 100_000
_LONGEST_LINE = 2000


class Confirm(ModalScreen[bool]):
    """Asks a question that takes yes or no."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)"),
        ("n,escape,q", "dismiss(False)"),
    ]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        yield Label(Text(f"{self._question} (y/n)"))


class Help(ModalScreen[None]):
    """Lists the keys."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape,q,question_mark,enter", "dismiss")]

    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._keys = bindings

    def compose(self) -> ComposeResult:
        rows = (f"{self.app.get_key_display(each):<6} {each.tooltip}" for each in self._keys)
        yield Label(Text("\n".join(rows)))


class FullLog(ModalScreen[None]):
    """Shows a job's whole log, and follows it while it is scrolled to the end."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,escape,enter", "dismiss", "back")]

    def __init__(self, job: Job, path: str) -> None:
        super().__init__()
        self._job = job
        self._path = path
        self._lines = Lines()
        self._view = Log(max_lines=_MOST_LINES)

    def compose(self) -> ComposeResult:
        self._view.border_title = Text(inert(f"job {self._job.id}: {self._job.command}"))
        yield from (self._view, Footer())

    def on_mount(self) -> None:
        self.run_worker(self._follow())

    def _read(self, log: LogReader, is_first: bool) -> list[str]:
        """Return the lines that are new. Of a long log, the first read takes only the end."""
        is_long = is_first and os.path.exists(self._path) and os.path.getsize(self._path) > MIB
        chunks = log.last_lines(_MOST_LINES - 1) if is_long else log.read_new()
        texts = self._lines.take(chunks, is_last=is_first and self._job.finished)
        frames: list[str] = []
        for text in texts:
            frames += map(last_frame, text.split("\n"))
        if is_long and len(frames) >= _MOST_LINES - 2:
            frames.insert(0, f"[tsq: for earlier lines, run tsq log {self._job.id}]")
        # The widget would drop an empty line.
        return [inert(each[:_LONGEST_LINE].expandtabs()) or " " for each in frames]

    async def _follow(self) -> None:
        with LogReader(self._path) as log:
            is_first = True
            while True:
                found = await in_thread(partial(self._read, log, is_first))
                lines = [inert(found.message)] if isinstance(found, Failed) else found
                if lines:  # Even writing none would undo a scroll that the user has just begun.
                    self._view.write_lines(lines, scroll_end=self._view.is_vertical_scroll_end)
                is_first = False
                await asyncio.sleep(REFRESH)
