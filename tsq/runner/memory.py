"""Keeps a job within its `--ram`, and tells when the kernel has killed it for want of memory."""

import contextlib
from collections import deque
from collections.abc import Callable

import psutil

from tsq.attempt.directory import Spec
from tsq.core.job.record import Stop
from tsq.core.units import format_size
from tsq.linux.cgroups import Cgroup
from tsq.linux.machine import counter

# A job that leaks should not have its whole grace to go on doing so.
_LONGEST_GRACE = 5.0


def _kills_on_the_machine() -> int:
    return counter("/proc/vmstat", "oom_kill") or 0


class MemoryGuard:
    def __init__(self, spec: Spec, scope: str | None) -> None:
        self._task, self._scope, self._name = spec.task, scope, f"job-{spec.job}-{spec.attempt}"
        self.limit = 0 if spec.task.traits.enforces_limits else spec.task.ram
        self._cgroup: Cgroup | None = None
        self._kills = deque[int](maxlen=2)  # At the last looks.
        if self.limit:
            self._make_cgroup()

    def _make_cgroup(self) -> None:
        scope, self._scope = self._scope, None
        with contextlib.suppress(OSError):
            self._cgroup = Cgroup(scope, self._name, self.limit) if scope else None

    @property
    def has_cgroup(self) -> bool:
        return self._cgroup is not None

    @property
    def before_exec(self) -> Callable[[], None] | None:
        if self._cgroup:
            return self._cgroup.join
        return _go_first_in_an_oom if self.limit else None

    def check(self, held: int, processes: Callable[[], list[psutil.Process]]) -> Stop | None:
        """A job without a limit gets its cgroup only now, since joining would delay its start."""
        self._kills.append(_kills_on_the_machine())
        if self._scope:
            self._make_cgroup()
            for _ in range(2 if self._cgroup else 0):  # Again, for any that forked meanwhile.
                assert self._cgroup
                self._cgroup.take_in(each.pid for each in processes())
        if self._cgroup or not 0 < self.limit < held:
            return None
        reason = (
            f"used {format_size(held)} of host memory, over its --ram {format_size(self.limit)}"
        )
        return Stop(reason, "host_oom", min(self._task.grace, _LONGEST_GRACE))

    def kernels_kill(self, was_killed: bool) -> str | None:
        """Why a job that has failed did, if the kernel killed a part of it.

        Without a cgroup, all that shows it is a SIGKILL just as the machine's count went up.
        """
        if self._cgroup and self.limit and self._cgroup.count("oom"):
            return f"went over its --ram {format_size(self.limit)}"
        if self._cgroup:
            was_killed = self._cgroup.count("oom_kill") > 0
        elif was_killed:
            was_killed = bool(self._kills) and _kills_on_the_machine() > self._kills[0]
        return "killed by the kernel for want of host memory; see --ram" if was_killed else None

    def close(self) -> None:
        if self._cgroup:
            self._cgroup.remove()


def _go_first_in_an_oom() -> None:
    """If it grows faster than it is sampled."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("500")
