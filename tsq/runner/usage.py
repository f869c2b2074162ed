"""CPU time, memory and I/O of the job's whole process tree."""

import resource
import time
from collections.abc import Callable

import psutil

from tsq.core.units import KIB
from tsq.linux import tree

_BLOCK = 512
# Reading PSS walks every page, so it gets only this share of the time.
_SHARE, _SHARE_WITH_A_LIMIT = 0.01, 0.05


def _pss(pid: int, rss: int) -> tuple[int, int]:
    """All of it; and less the pages of files, which the kernel can drop."""
    try:
        with open(f"/proc/{pid}/smaps_rollup") as file:
            sizes = {words[0]: words[1] for words in map(str.split, file)}
    except PermissionError:
        return rss, rss
    except OSError:
        return 0, 0
    total, of_files = (int(sizes.get(name, 0)) * KIB for name in ("Pss:", "Pss_File:"))
    return total, total - of_files


class Usage:
    """What has ended is counted by the kernel as it is reaped; what still runs is sampled."""

    def __init__(self, processes: Callable[[], list[psutil.Process]], limit: int) -> None:
        self._processes, self._limit = processes, limit
        self.memory = 0
        self._pids: set[int] = set()
        self._clocks: dict[int, int] | None = None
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

    def _measure_memory(self, resident: dict[int, int]) -> bool:
        """By PSS, since each forked worker's RSS counts the pages that they all share.

        False if that had to be put off.
        """
        peak = max(resident.values(), default=0)
        share = _SHARE_WITH_A_LIMIT if self._limit else _SHARE
        is_due = time.monotonic() >= self._pss_read_at + self._pss_cost / share
        if is_due and (self._limit or len(resident) > 1):
            began = time.process_time()
            sizes = [_pss(pid, rss) for pid, rss in resident.items()]
            self._pss_read_at, self._pss_cost = time.monotonic(), time.process_time() - began
            self.memory = sum(held for _, held in sizes)
            peak = max(peak, sum(total for total, _ in sizes))
        self._record({"peak_rss": peak})
        return is_due

    @property
    def is_asleep(self) -> bool:
        """Whether no process has run since before the last sample, so none has grown or forked."""
        return bool(self._clocks) and self._clocks == tree.cpu_clocks(self._pids)

    def sample(self) -> None:
        if self.is_asleep:
            return
        figures, resident = dict(self._reaped), {}
        self._clocks = tree.cpu_clocks(self._pids)
        try:
            processes = self._processes()
            self._pids = {each.pid for each in processes}
            for process in processes:
                try:
                    with process.oneshot():
                        figures["cpu_seconds"] += sum(process.cpu_times()[:4])
                        resident[process.pid] = process.memory_info().rss
                        counters = process.io_counters()
                except (psutil.NoSuchProcess, psutil.AccessDenied):
                    continue
                figures["read_bytes"] += counters.read_bytes
                figures["write_bytes"] += counters.write_bytes
            if not self._measure_memory(resident):
                self._clocks = None
        except Exception as error:  # No figure is worth a job.
            self.warning = self.warning or f"usage cannot be sampled: {error!r}"
        self._record(figures)
