"""`--timeout`, `--stall`, `--fail-on` and `--fail-fast`."""

import math
import time

from tsq.core.job.record import Stop, Task
from tsq.core.output.fatal import FatalWatch
from tsq.core.slurm.translation import time_to_stop
from tsq.core.units import format_duration
from tsq.runner.matching import Matcher

# After a match, the job may finish its traceback and exit by itself.
_LAST_WORDS = 2.0
_MEND = "have it print (for Lightning, add TQDMProgressBar), or use --tty or a longer --stall"


class Limits:
    def __init__(self, task: Task) -> None:
        self._task = task._replace(fail_on="")
        self._began = time.monotonic()
        self._fail_on: Matcher | None = None
        self._fatal: FatalWatch | None = None
        self.change(task)
        self._silent_since: float | None = None
        self._written = 0.0
        self._writes_files = False

    def change(self, task: Task) -> None:
        """A new pattern applies to what the job prints from now on."""
        if task.fail_on != self._task.fail_on:
            self._fail_on = Matcher("--fail-on", task.fail_on) if task.fail_on else None
        self._task, self._fatal = task, (self._fatal or FatalWatch()) if task.fail_fast else None

    def watch(self, data: memoryview) -> None:
        for reader in (self._fail_on, self._fatal):
            if reader:
                reader.read(bytes(data), time.monotonic())

    def note_writes(self, written: float, last_output_at: float) -> None:
        """`written` is how much the job has written to files so far."""
        if last_output_at != self._silent_since:
            self._silent_since, self._written = last_output_at, written
        self._writes_files = written > self._written

    @property
    def matched(self) -> Stop | None:
        """What `--fail-on` has matched, if the output ends here."""
        line = self._fail_on and self._fail_on.line
        return Stop(f"output matched --fail-on: {line}", "fatal_output") if line else None

    @property
    def warning(self) -> str | None:
        return self._fail_on.warning if self._fail_on else None

    def stall_warning(self, last_output_at: float) -> str | None:
        silence = time.monotonic() - last_output_at
        if not (self._task.stall and self._writes_files and silence > self._task.stall / 3):
            return None
        limit = format_duration(self._task.stall)
        return f"writes files but prints nothing, so --stall will stop it after {limit}; {_MEND}"

    def next_stop(self, last_output_at: float) -> tuple[float, Stop | None]:
        """The limit that will be reached first, and when, on the monotonic clock."""
        task = self._task
        stops: list[tuple[float, Stop | None]] = [(math.inf, None)]
        if self._fail_on:
            stops.append((self._fail_on.matched_at + _LAST_WORDS, self.matched))
        if self._fatal and self._fatal.fatal_at < math.inf:
            stop = Stop(f"output matched --fail-fast: {self._fatal.error}", "fatal_output")
            stops.append((self._fatal.fatal_at + _LAST_WORDS, stop))
        if task.timeout:
            reason = f"reached its time limit of {format_duration(task.timeout)}"
            limit = time_to_stop(task) if task.traits.enforces_limits else task.timeout
            stops.append((self._began + limit, Stop(reason, "timeout")))
        if task.stall:
            reason = f"printed nothing for {format_duration(task.stall)}"
            if self._writes_files and last_output_at == self._silent_since:
                reason += f", though it wrote files; {_MEND}"
            stops.append((last_output_at + task.stall, Stop(reason, "stalled")))
        return min(stops, key=lambda each: each[0])
