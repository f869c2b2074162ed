"""CPU time, memory and I/O of the job's whole process tree."""

import resource
import time
from collections.abc import Callable

import psutil

_BLOCK = 512
# Reading PSS walks every page, so it gets only this share of the time; more when near a limit.
_SHARE, _SHARE_NEAR_A_LIMIT = 0.01, 0.1


def _pss(process: psutil.Process, rss: int) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.NoSuchProcess:
        return 0
    except psutil.AccessDenied:
        return rss


class Usage:
    """What has ended is counted by the kernel as it is reaped; what still runs is sampled."""

    def __init__(self, processes: Callable[[], list[psutil.Process]], limit: int) -> None:
        self._processes, self._limit = processes, limit
        self.memory = 0
        self._pss_read_at = self._pss_cost = 0.0
        self.totals: dict[str, float | None] = {}
        self.warning: str | None = None
        self._reaped = {"cpu_seconds": 0.0, "read_bytes": 0.0, "write_bytes": 0.0}

    def _record(self, figures: dict[str, float]) -> None:
        for key, value in figures.items():
            rounded = round(value, 3) if key == "cpu_seconds" else int(value)
            self.totals[key] = max(self.totals.get(key) or 0, rounded)

    def add_reaped(self, used: resource.struct_rusage) -> None:
        self._reaped["cpu_seconds"] += used.ru_utime + used.ru_stime
        self._reaped["read_bytes"] += used.ru_inblock * _BLOCK
        self._reaped["write_bytes"] += used.ru_oublock * _BLOCK
        self._record(self._reaped)
        # A child starts out with its parent's peak, so a smaller figure says nothing.
        if used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._record({"peak_rss": used.ru_maxrss * 1024})

    def _measure_memory(self, resident: dict[psutil.Process, int]) -> None:
        """By PSS, since each forked worker's RSS counts the pages that they all share."""
        is_near = 0 < self._limit < sum(resident.values())
        share = _SHARE_NEAR_A_LIMIT if is_near else _SHARE
        if len(resident) < 2 and not is_near:
            self.memory = sum(resident.values())
        elif time.monotonic() >= self._pss_read_at + self._pss_cost / share:
            began = time.process_time()
            self.memory = sum(map(_pss, resident, resident.values()))
            self._pss_read_at, self._pss_cost = time.monotonic(), time.process_time() - began
        self._record({"peak_rss": max([self.memory, *resident.values()])})

    def sample(self) -> None:
        figures, resident = dict(self._reaped), {}
        try:
            for process in self._processes():
                try:
                    with process.oneshot():
                        figures["cpu_seconds"] += sum(process.cpu_times()[:4])
                        resident[process] = process.memory_info().rss
                        counters = process.io_counters()
                except (psutil.NoSuchProcess, psutil.AccessDenied):
                    continue
                figures["read_bytes"] += counters.read_bytes
                figures["write_bytes"] += counters.write_bytes
            self._measure_memory(resident)
        except Exception as error:  # No figure is worth a job.
            self.warning = self.warning or f"usage cannot be sampled: {error!r}"
        self._record(figures)
