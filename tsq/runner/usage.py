"""CPU time, memory and I/O of the job's whole process tree."""

import resource
from collections.abc import Callable

import psutil

_BLOCK = 512


class Usage:
    """What has ended is counted by the kernel as it is reaped; what still runs is sampled."""

    def __init__(self, processes: Callable[[], list[psutil.Process]]) -> None:
        self._processes = processes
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

    def sample(self) -> None:
        figures = self._reaped | {"peak_rss": 0.0}
        try:
            for process in self._processes():
                try:
                    with process.oneshot():
                        figures["cpu_seconds"] += sum(process.cpu_times()[:4])
                        figures["peak_rss"] += process.memory_info().rss
                        counters = process.io_counters()
                except (psutil.NoSuchProcess, psutil.AccessDenied):
                    continue
                figures["read_bytes"] += counters.read_bytes
                figures["write_bytes"] += counters.write_bytes
        except Exception as error:  # No figure is worth a job.
            self.warning = self.warning or f"usage cannot be sampled: {error!r}"
        self._record(figures)
