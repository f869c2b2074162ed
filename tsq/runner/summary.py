"""Keeps `curves` and `summary.json` up to date with the job's metrics, result and readiness."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tsq.attempt.curve_file import CurveWriter
from tsq.attempt.directory import Attempt, Summary
from tsq.core.curves import choosing
from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import LOG
from tsq.core.job.calls import MOST_RESULT_BYTES
from tsq.core.job.record import Task
from tsq.core.metrics.reader import MetricReader
from tsq.core.output import returned
from tsq.core.search.goal import goal_of
from tsq.runner.matching import Matcher

_MOST_IGNORED = 10


class _Returned(NamedTuple):
    """What the job has written to $TSQ_RESULT, or else why that cannot be used."""

    result: Mapping[str, Any] | None = None
    complaint: str | None = None


def _open_without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _read_result(path: str) -> _Returned:
    try:
        # The job may have made it a FIFO. An empty one then reads as None.
        with open(path, "rb", opener=_open_without_blocking) as file:
            content = file.read(MOST_RESULT_BYTES + 1) or b""
            return _Returned(result=returned.parse(content))
    except FileNotFoundError:
        return _Returned()
    except OSError as error:
        return _Returned(complaint=f"$TSQ_RESULT was ignored: {error.strerror}")
    except ValueError as error:
        return _Returned(complaint=f"$TSQ_RESULT was ignored: {error}")


class Summariser:
    """Builds one attempt's summary from its output, and writes the file whenever that changes."""

    def __init__(self, attempt: Attempt, task: Task, before_ready: Callable[[], None]) -> None:
        self._attempt = attempt
        self._params = task.params
        self.curves = Collection()
        self._metrics = MetricReader(self.curves)
        self._writer = CurveWriter(attempt.curves, self.curves)
        self._has_printed = False
        self._trouble: str | None = None
        self._lack: str | None = None  # That of its goal's metric.
        self._ready = Matcher("--ready", task.ready) if task.ready else None
        self._before_ready = before_ready
        self.summary = Summary()
        self._written = self.summary  # As the file has it.

    def take(self, data: memoryview) -> None:
        """Read a piece of the job's output for metrics, and for a server's `--ready` pattern.

        All of it is read, so a job that prints faster than that waits, as it would for a terminal.
        """
        self._has_printed = True
        self._read(lambda: self._metrics.read(bytes(data), time.time()))
        if self._ready and not self.summary.is_ready:
            self._ready.read(bytes(data), time.monotonic())
            if self._ready.line is not None:
                self._before_ready()
                self.note(is_ready=True)

    def _read(self, work: Callable[[], None]) -> None:
        try:
            if not self._trouble:
                work()
        except Exception as error:  # No figure is worth failing a job for.
            self._trouble = f"no figures are taken from its log: {error!r}"
            self.curves.forget(LOG)

    @property
    def warning(self) -> str | None:
        if complaint := self.summary.complaint or next(iter(self.summary.ignored), None):
            return complaint
        return self._lack or (self._ready.warning if self._ready else None)

    def note(self, **news: Any) -> None:
        """Change these fields of the summary, and write the file if it is now out of date."""
        self.summary = self.summary._replace(**news)
        try:
            if self.summary != self._written:
                self._attempt.write_summary(self.summary)
                self._written = self.summary
        except OSError:
            pass  # The disk is full. The job goes on, and the next sample tries again.

    def _last_values(self, is_over: bool) -> tuple[dict[str, float], dict[str, str]]:
        """Return each metric's last value and its source, with the one given last at the end."""
        curves = choosing.last_parts(self.curves.curves, self._params)
        names = sorted(curves, key=lambda name: curves[name].times[-1])
        values = {name: curves[name].last for name in names}
        sources = {name: str(curves[name].source) for name in names}
        if not (is_over or self._trouble) and (unfinished := self._metrics.unfinished()):
            named = choosing.names_of({**self.curves.curves, **unfinished}, self._params)
            for key, value in unfinished.items():
                if sources.setdefault(named[key], str(LOG)) == str(LOG):
                    values[named[key]] = value
        return values, sources

    def finish(self, was_cut_off: bool) -> None:
        self._read(lambda: self._metrics.finish(is_whole=not was_cut_off))
        self.curves.keep_within_bounds()

    def update(self, task: Task, ignored: Sequence[str], *, is_over: bool = False) -> None:
        """Bring the files up to date. `ignored` says why some files give no figures."""
        result, complaint = _read_result(self._attempt.result_file)
        if complaint and not is_over:  # It may be half written.
            result, complaint = self.summary.result, None
        with contextlib.suppress(OSError):  # The disk is full, and the next sample tries again.
            self._writer.save(is_over=is_over)
        metrics, sources = self._last_values(is_over)
        names = [*metrics, *returned.numbers_in(result or {})]
        goal = goal_of(task)
        self._lack = goal.lack_among(names, is_over) if goal else None
        self.note(
            metrics=metrics,
            # A job that gives nothing is spared the file.
            sources=sources if sources or self._has_printed else None,
            ignored=tuple(filter(None, [self._trouble, *ignored[:_MOST_IGNORED]])),
            result=result,
            complaint=complaint,
        )
