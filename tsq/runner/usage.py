"""Measures the CPU time, memory and I/O of all a job's processes."""

import resource
import time
from collections.abc import Callable

import psutil

from tsq.core.units import KIB
from tsq.linux import accounting, tree

_BLOCK_BYTES = 512
# Reading PSS walks every page of a process, so it gets only this share of the time.
_PSS_SHARE = 0.01
_PSS_SHARE_WITH_A_LIMIT = 0.05


def _cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of a process, with that of the children that it has reaped."""
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


class Usage:
    """Keeps the totals of what one job has used. `limit` is its `--ram`, or 0.

    The kernel counts what a process used when the process is reaped. Those that still run are
    sampled.
    """

    def __init__(self, processes: Callable[[], list[psutil.Process]], limit: int) -> None:
        self._processes = processes
        self._limit = limit
        self.totals: dict[str, float | None] = {}
        self.memory = 0  # The bytes that count against the limit now.
        self.warning: str | None = None
        self._reaped = {"cpu_seconds": 0.0, "read_bytes": 0.0, "write_bytes": 0.0}
        # The processes that the last sample found, and the CPU clocks as they were just before it.
        self.pids: set[int] = set()
        self._clocks: dict[int, int] | None = None
        # When PSS was last read, and how many CPU seconds that took.
        self._pss_read_at = 0.0
        self._pss_cost = 0.0

    def _record(self, figures: dict[str, float]) -> None:
        """Raise the totals to these figures. A total never goes down."""
        for key, value in figures.items():
            rounded = round(value, 3) if key == "cpu_seconds" else int(value)
            self.totals[key] = max(self.totals.get(key) or 0, rounded)

    def add_reaped(self, used: resource.struct_rusage) -> None:
        """Count what a process used that the runner has just reaped."""
        self._reaped["cpu_seconds"] += used.ru_utime + used.ru_stime
        self._reaped["read_bytes"] += used.ru_inblock * _BLOCK_BYTES
        self._reaped["write_bytes"] += used.ru_oublock * _BLOCK_BYTES
        self._record(self._reaped)
        # A child starts out with its parent's peak, so a smaller figure says nothing.
        if used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._record({"peak_rss": used.ru_maxrss * KIB})

    def _measure_memory(self, rss_by_pid: dict[int, int]) -> bool:
        """Measure the job's memory. Return False if it is too soon to read PSS again.

        A sum of RSS would not do, since each forked worker's counts the pages that they all share.
        """
        peak = max(rss_by_pid.values(), default=0)
        share = _PSS_SHARE_WITH_A_LIMIT if self._limit else _PSS_SHARE
        is_due = time.monotonic() >= self._pss_read_at + self._pss_cost / share
        if is_due and (self._limit or len(rss_by_pid) > 1):
            began = time.process_time()
            memory = accounting.memory_of(rss_by_pid)
            self._pss_read_at = time.monotonic()
            self._pss_cost = time.process_time() - began
            self.memory = memory.without_files
            peak = max(peak, memory.total)
        self._record({"peak_rss": peak})
        return is_due

    @property
    def is_asleep(self) -> bool:
        """Whether no process has run since before the last sample, so none has grown or forked."""
        return bool(self._clocks) and self._clocks == tree.cpu_clocks(self.pids)

    def sample(self) -> None:
        """Update the totals from the processes that run now, unless none of them has run since."""
        if self.is_asleep:
            return
        figures = dict(self._reaped)
        rss_by_pid = {}
        self._clocks = tree.cpu_clocks(self.pids)
        try:
            processes = self._processes()
            self.pids = {each.pid for each in processes}
            for process in processes:
                try:
                    with process.oneshot():
                        figures["cpu_seconds"] += _cpu_seconds(process)
                        rss_by_pid[process.pid] = process.memory_info().rss
                except (psutil.NoSuchProcess, psutil.AccessDenied):
                    continue
                if io := accounting.io_of(process.pid):
                    figures["read_bytes"] += io.read_from_disk
                    figures["write_bytes"] += io.written_to_disk
            if not self._measure_memory(rss_by_pid):
                self._clocks = None  # The next sample must then be taken, even if the job sleeps.
        except Exception as error:  # No figure is worth failing a job for.
            self.warning = self.warning or f"usage cannot be sampled: {error!r}"
        self._record(figures)
