"""Keeps `summary.json` up to date: the job's metrics, its result, and whether it is ready."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from tsq.attempt.directory import Attempt, Summary
from tsq.core.job.record import Task
from tsq.core.output import returned
from tsq.core.output.metrics import MetricReader
from tsq.core.units import KIB
from tsq.runner.matching import Matcher
from tsq.runner.pace import Pacer


def _read_result(path: str) -> tuple[Mapping[str, Any] | None, str | None]:
    try:
        # Without blocking, in case the job has made it a FIFO.
        with open(path, "rb", opener=lambda at, how: os.open(at, how | os.O_NONBLOCK)) as file:
            return returned.parse(file.read(returned.MOST_BYTES + 1) or b""), None
    except FileNotFoundError:
        return None, None
    except OSError as error:
        return None, f"$TSQ_RESULT was ignored: {error.strerror}"
    except ValueError as error:
        return None, f"$TSQ_RESULT was ignored: {error}"


class Summariser:
    def __init__(self, attempt: Attempt, task: Task) -> None:
        self._attempt, self._metrics = attempt, MetricReader()
        self._pacer = Pacer(self._metrics, 128 * KIB)
        self._ready = Matcher("--ready", task.ready) if task.ready else None
        self._written = self.summary = Summary()

    def take(self, data: memoryview) -> None:
        self._pacer.take(data)
        if self._ready and not self.summary.is_ready:
            self._ready.read(bytes(data), time.monotonic())
            if self._ready.line is not None:
                self.note(is_ready=True)

    @property
    def warning(self) -> str | None:
        return self.summary.complaint or (self._ready.warning if self._ready else None)

    def note(self, **news: Any) -> None:
        self.summary = self.summary._replace(**news)
        try:
            if self.summary != self._written:
                self._attempt.write_summary(self.summary)
                self._written = self.summary
        except OSError:
            pass  # The disk is full. The job goes on, and the next sample tries again.

    def update(self, tail: Callable[[int], bytes], *, is_over: bool = False) -> None:
        self._pacer.catch_up(tail)
        result, complaint = _read_result(self._attempt.result_file)
        if complaint and not is_over:  # It may be half written.
            result, complaint = self.summary.result, None
        self.note(metrics=self._metrics.values(is_over), result=result, complaint=complaint)
