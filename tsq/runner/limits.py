"""Says when a job must stop for its `--timeout`, `--stall`, `--fail-on` or `--fail-fast`."""

import math
import time
from typing import NamedTuple

from tsq.core.job.record import Stop, Task
from tsq.core.output.fatal import FatalWatch
from tsq.core.slurm.translation import time_to_stop
from tsq.core.units import format_duration
from tsq.runner.matching import Matcher

# After a match, the job has so long to finish its traceback and exit by itself.
_LAST_WORDS_SECONDS = 2.0
# Someone at a terminal is warned so many seconds before a time limit, or halfway to a short one.
_WARNINGS_AHEAD = (600, 60)
_MEND = "have it print (for Lightning, add TQDMProgressBar), or use --tty or a longer --stall"


class DueStop(NamedTuple):
    """A stop that a limit will call for, unless the job ends or prints first."""

    at: float  # On the monotonic clock.
    stop: Stop | None


_NEVER = DueStop(math.inf, None)


class Limits:
    """Watches one job's output and running time against the limits of its task."""

    def __init__(self, task: Task) -> None:
        self._task = task._replace(fail_on="")  # So that `change` takes the pattern for a new one.
        self._began = time.monotonic()
        self._fail_on: Matcher | None = None
        self._fail_fast: FatalWatch | None = None
        self.change(task)
        # The job's present silence: when it began, how much had been written to files by then,
        # and whether more has been since.
        self._silent_since: float | None = None
        self._written_before_silence = 0.0
        self._writes_files = False
        self._warned_of: set[tuple[float, float]] = set()  # Each time limit, and how long before.

    def change(self, task: Task) -> None:
        """Take on an edited task's limits. A new pattern applies only to later output."""
        if task.fail_on != self._task.fail_on:
            self._fail_on = Matcher("--fail-on", task.fail_on) if task.fail_on else None
        if not task.fail_fast:
            self._fail_fast = None
        elif self._fail_fast is None:
            self._fail_fast = FatalWatch()
        self._task = task

    def watch(self, data: memoryview) -> None:
        """Search a piece of the job's output for what `--fail-on` and `--fail-fast` look for."""
        for reader in (self._fail_on, self._fail_fast):
            if reader:
                reader.read(bytes(data), time.monotonic())

    def note_writes(self, written: float, last_output_at: float) -> None:
        """Note how many bytes the job has written to files so far, to explain a stall."""
        if last_output_at != self._silent_since:
            self._silent_since = last_output_at
            self._written_before_silence = written
        self._writes_files = written > self._written_before_silence

    @property
    def matched(self) -> Stop | None:
        """The stop that `--fail-on` calls for if no more output comes, or None."""
        if not (self._fail_on and self._fail_on.line):
            return None
        return Stop(f"output matched --fail-on: {self._fail_on.line}", "fatal_output")

    @property
    def warning(self) -> str | None:
        return self._fail_on.warning if self._fail_on else None

    def stall_warning(self, last_output_at: float) -> str | None:
        """Return a warning if a job that writes files has been silent for a third of `--stall`."""
        silence = time.monotonic() - last_output_at
        if not (self._task.stall and self._writes_files and silence > self._task.stall / 3):
            return None
        limit = format_duration(self._task.stall)
        return f"writes files but prints nothing, so --stall will stop it after {limit}; {_MEND}"

    def time_warning(self, job: int) -> str | None:
        """Return a warning that the time limit is near, if one has become due."""
        limit = self._task.timeout
        left = self._began + limit - time.monotonic()
        aheads = (min(ahead, limit / 2) for ahead in _WARNINGS_AHEAD)
        due = {(limit, ahead) for ahead in aheads if 0 < left <= ahead}
        if due <= self._warned_of:
            return None
        self._warned_of |= due
        return (
            f"job {job} reaches its time limit in {format_duration(math.ceil(left))}, and is then "
            f"ended; tsq edit {job} --timeout changes that"
        )

    def next_stop(self, last_output_at: float) -> DueStop:
        """Return the stop of the limit that will be reached first, if the job goes on as it is."""
        task = self._task
        stops = [_NEVER]
        if self._fail_on:
            stops.append(DueStop(self._fail_on.matched_at + _LAST_WORDS_SECONDS, self.matched))
        if self._fail_fast and self._fail_fast.fatal_at < math.inf:
            stop = Stop(f"output matched --fail-fast: {self._fail_fast.error}", "fatal_output")
            stops.append(DueStop(self._fail_fast.fatal_at + _LAST_WORDS_SECONDS, stop))
        if task.timeout:
            reason = f"reached its time limit of {format_duration(task.timeout)}"
            limit = time_to_stop(task) if task.traits.enforces_limits else task.timeout
            stops.append(DueStop(self._began + limit, Stop(reason, "timeout")))
        if task.stall:
            reason = f"printed nothing for {format_duration(task.stall)}"
            if self._writes_files and last_output_at == self._silent_since:
                reason += f", though it wrote files; {_MEND}"
            stops.append(DueStop(last_output_at + task.stall, Stop(reason, "stalled")))
        return min(stops, key=lambda each: each.at)
