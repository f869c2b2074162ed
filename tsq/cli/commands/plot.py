"""`tsq plot`."""

import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.grammar import JSON, MEAN_OVER, METRICS, SOME_JOBS, WHERE, switch, takes
from tsq.cli.notes import mention_left_out
from tsq.client.read.plot import NothingToDraw, as_data
from tsq.client.read.results import Question
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.states import UNFINISHED
from tsq.core.text import json_safe
from tsq.home.paths import Home

_SECONDS_BETWEEN_DRAWINGS = 2
_CLEAR_THE_SCREEN = "\x1b[H\x1b[J"


def plot(
    jobs: list[str] | None = SOME_JOBS,
    metric: list[str] | None = METRICS,
    mean_over: list[str] | None = MEAN_OVER,
    where: list[str] | None = WHERE,
    log: bool = switch("--log", "Use a logarithmic scale."),
    follow: bool = switch("-f --follow", "Draw it again and again, until the jobs have ended."),
    output: str | None = takes("-o --output FILE", "Write a PNG, SVG or PDF file."),
    as_json: bool = JSON,
) -> None:
    """Draw jobs' curves.

    \b
    Examples:
      tsq plot grid --metric val_acc --mean-over seed
      tsq plot grid --metric loss --log -o loss.pdf
    """
    check(as_json, output, follow)
    mention_left_out(jobs)
    queue = Queue()
    which: dict[str, Any] = {
        "metric": metric or (),
        "mean_over": mean_over or (),
        "where": where or (),
    }
    if as_json:
        console.print_json(json_safe(as_data(Home(), jobs, Question(**which))))
        return
    draw = partial(queue.plot, jobs, output=output, log=log, **which)
    keep_drawing(draw, lambda: bool(follow and queue.ids(jobs, state=UNFINISHED)), follow, output)


def check(as_json: bool, output: str | None, follow: bool) -> None:
    if as_json and (output or follow):
        raise UsageError("--json prints what would be drawn, and so takes neither -o nor -f")


def keep_drawing(
    draw: Callable[..., str], may_go_on: Callable[[], bool], follow: bool, output: str | None
) -> None:
    while True:
        goes_on = may_go_on()  # This is asked first, so that the last drawing comes after the end.
        try:
            drawing = _fitted(draw, output)
        except TsqError as error:
            is_early = isinstance(error, NothingToDraw) or "no job has the metric" in str(error)
            if not (goes_on and is_early):
                raise
            drawing = "waiting for the first points"
        if follow and sys.stdout.isatty() and not output:
            print(_CLEAR_THE_SCREEN + drawing, flush=True)
        elif not (goes_on or output):
            print(drawing)
        if not goes_on:
            return
        time.sleep(_SECONDS_BETWEEN_DRAWINGS)


def _fitted(draw: Callable[..., str], output: str | None) -> str:
    width = console.terminal_width() or console.USUAL_WIDTH
    try:
        return draw(
            colour=console.wants_colour(), width=width, height=shutil.get_terminal_size().lines
        )
    except OSError as error:
        raise TsqError(f"cannot write {output}: {error.strerror}") from None
