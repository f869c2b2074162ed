"""Keeps `summary.json` up to date: the job's metrics, its result, and whether it is ready."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tsq.attempt.directory import Attempt, Summary
from tsq.core.job.calls import MOST_RESULT_BYTES
from tsq.core.job.record import Task
from tsq.core.output import returned
from tsq.core.output.metrics import MetricReader
from tsq.core.units import KIB
from tsq.runner.matching import Matcher
from tsq.runner.pace import Pacer

# Of a flood of output, so much of the end is always read for metrics.
_END_BYTES = 128 * KIB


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
        self._metrics = MetricReader()
        self._pacer = Pacer(self._metrics, _END_BYTES)
        self._ready = Matcher("--ready", task.ready) if task.ready else None
        self._before_ready = before_ready
        self.summary = Summary()
        self._written = self.summary  # As the file has it.

    def take(self, data: memoryview) -> None:
        """Read a piece of the job's output for metrics, and for a server's `--ready` pattern."""
        self._pacer.take(data)
        if self._ready and not self.summary.is_ready:
            self._ready.read(bytes(data), time.monotonic())
            if self._ready.line is not None:
                self._before_ready()
                self.note(is_ready=True)

    @property
    def warning(self) -> str | None:
        if self.summary.complaint:
            return self.summary.complaint
        return self._ready.warning if self._ready else None

    def note(self, **news: Any) -> None:
        """Change these fields of the summary, and write the file if it is now out of date."""
        self.summary = self.summary._replace(**news)
        try:
            if self.summary != self._written:
                self._attempt.write_summary(self.summary)
                self._written = self.summary
        except OSError:
            pass  # The disk is full. The job goes on, and the next sample tries again.

    def update(self, tail: Callable[[int], bytes], *, is_over: bool = False) -> None:
        """Bring the metrics and the result up to date. `tail` gives the end of the job's output."""
        self._pacer.catch_up(tail)
        result, complaint = _read_result(self._attempt.result_file)
        if complaint and not is_over:  # It may be half written.
            result, complaint = self.summary.result, None
        self.note(metrics=self._metrics.values(is_over), result=result, complaint=complaint)
