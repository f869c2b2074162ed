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
# From 0 to 1000. The higher it is, the sooner the kernel picks a process when memory runs out.
_OOM_SCORE_WITH_A_LIMIT = 500


def _kills_on_the_machine() -> int:
    return counter("/proc/vmstat", "oom_kill") or 0


class MemoryGuard:
    """Guards one job's host memory: by a cgroup in `scope`, or else by the runner's samples."""

    def __init__(self, spec: Spec, scope: str | None) -> None:
        self._task = spec.task
        self._name = f"job-{spec.job}-{spec.attempt}"
        self._untried_scope = scope  # None once a cgroup has been tried there.
        self.limit = 0 if spec.task.traits.enforces_limits else spec.task.ram
        self._cgroup: Cgroup | None = None
        # The machine's count of kills for want of memory, at each of the last two samples.
        self._kill_counts = deque[int](maxlen=2)
        if self.limit:
            self._make_cgroup()

    def _make_cgroup(self) -> None:
        """Try, only once, to make the job's cgroup."""
        scope = self._untried_scope
        self._untried_scope = None
        if scope:
            with contextlib.suppress(OSError):
                self._cgroup = Cgroup(scope, self._name, self.limit)

    @property
    def has_cgroup(self) -> bool:
        return self._cgroup is not None

    @property
    def before_exec(self) -> Callable[[], None] | None:
        """What the job's first process must call before its exec, if anything."""
        if self._cgroup:
            return self._cgroup.join
        return _go_first_in_an_oom if self.limit else None

    def check(self, used: int, processes: Callable[[], list[psutil.Process]]) -> Stop | None:
        """Take a sample of the bytes in use. Return a stop if the runner must enforce the limit."""
        self._kill_counts.append(_kills_on_the_machine())
        if self._untried_scope:
            # A job without a limit gets its cgroup only now, since joining would delay its start.
            self._make_cgroup()
            if self._cgroup:
                for _ in range(2):  # The second time is for any that forked meanwhile.
                    self._cgroup.take_in(each.pid for each in processes())
        is_over_limit = 0 < self.limit < used
        if self._cgroup or not is_over_limit:
            return None
        reason = (
            f"used {format_size(used)} of host memory, over its --ram {format_size(self.limit)}"
        )
        return Stop(reason, "host_oom", grace=min(self._task.grace, _LONGEST_GRACE))

    def explain_kill(self, shows_a_sigkill: bool) -> str | None:
        """Return why a failed job failed, if the kernel killed a part of it for want of memory."""
        if self._cgroup and self.limit and self._cgroup.count("oom"):
            return f"went over its --ram {format_size(self.limit)}"
        if self._has_kernel_killed(shows_a_sigkill):
            return "killed by the kernel for want of host memory; see --ram"
        return None

    def _has_kernel_killed(self, shows_a_sigkill: bool) -> bool:
        if self._cgroup:
            return self._cgroup.count("oom_kill") > 0
        # Without a cgroup, all that shows it is a SIGKILL just as the machine's count went up.
        if not (shows_a_sigkill and self._kill_counts):
            return False
        return _kills_on_the_machine() > self._kill_counts[0]

    def close(self) -> None:
        if self._cgroup:
            self._cgroup.remove()


def _go_first_in_an_oom() -> None:
    """Have the kernel kill this job before others, should it fill the machine between samples."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write(str(_OOM_SCORE_WITH_A_LIMIT))
