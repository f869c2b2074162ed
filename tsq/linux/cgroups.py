"""Makes a cgroup for each job, inside a scope that the user's systemd delegates to tsq."""

import contextlib
import os
from collections.abc import Iterable

from tsq.linux import systemd
from tsq.linux.machine import counter

_ROOT = "/sys/fs/cgroup"
# The cgroup inside the scope that holds the launcher and the runners themselves.
_RUNNERS = "tsq-runners"
# Written to `cgroup.procs`, this stands for the process that writes it.
_THIS_PROCESS = 0


def is_in_a_scope(pid: int) -> bool:
    """Return whether the process is in a scope of tsq's, and that scope can limit memory."""
    cgroup = systemd.cgroup_of(pid)
    return cgroup.endswith(f"/{_RUNNERS}") and _controls_memory(cgroup)


def _controls_memory(cgroup: str) -> bool:
    with open(f"{_ROOT}{cgroup}/cgroup.controllers") as file:
        return "memory" in file.read().split()


def _write(path: str, value: object) -> None:
    with open(path, "w") as file:
        file.write(str(value))


def _may_move(manager: str) -> bool:
    """Return whether jobs are no worse off under the user's systemd, whose cgroup is `manager`.

    Without lingering, logout ends that systemd, and with it jobs that would have outlived the
    logout. A process that is under it already has nothing to lose.
    """
    is_under_it = systemd.cgroup_of(os.getpid()).startswith(f"{manager}/")
    return is_under_it or bool(systemd.lingering())


def enter_scope() -> str | None:
    """Move this process into a scope of its own. Return the scope's path, or None if none is had.

    The service's own cgroup would not do: with a controller enabled there, systemd could not
    restart the service.
    """
    if not os.path.exists(f"{_ROOT}/cgroup.controllers"):
        return None
    manager = systemd.manager_property("ControlGroup")
    with contextlib.suppress(OSError):
        if manager is None or not (_controls_memory(manager) and _may_move(manager)):
            return None
        if (cgroup := systemd.enter_scope("tsq-jobs", delegated=True)) is None:
            return None
        scope = _ROOT + cgroup
        # A cgroup cannot both hold processes and hand a controller down, so move one level down.
        os.mkdir(f"{scope}/{_RUNNERS}")
        _write(f"{scope}/{_RUNNERS}/cgroup.procs", _THIS_PROCESS)
        _write(f"{scope}/cgroup.subtree_control", "+memory")
        return scope
    return None


class Cgroup:
    """One job's cgroup. `limit` is the most bytes of memory that it may use, or 0 for no limit."""

    def __init__(self, scope: str, name: str, limit: int) -> None:
        self._path = f"{scope}/{name}"
        os.mkdir(self._path)
        if limit:
            _write(f"{self._path}/memory.max", limit)
            # At the limit the kernel must kill every process, or a shell could go on and exit 0.
            _write(f"{self._path}/memory.oom.group", 1)
            with contextlib.suppress(FileNotFoundError, PermissionError):  # Swap is not counted.
                _write(f"{self._path}/memory.swap.max", 0)

    def join(self) -> None:
        """Move the calling process into this cgroup."""
        _write(f"{self._path}/cgroup.procs", _THIS_PROCESS)

    def take_in(self, pids: Iterable[int]) -> None:
        """Move running processes into this cgroup, passing over any that cannot be moved."""
        for pid in pids:
            with contextlib.suppress(OSError):
                _write(f"{self._path}/cgroup.procs", pid)

    def count(self, event: str) -> int:
        """Return how often a memory event, such as `oom_kill`, has happened in this cgroup."""
        return counter(f"{self._path}/memory.events", event) or 0

    def remove(self) -> None:
        with contextlib.suppress(OSError):  # If it stays now, it goes when its scope does.
            os.rmdir(self._path)
