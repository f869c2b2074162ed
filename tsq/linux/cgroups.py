"""Makes a cgroup for each job, inside a scope that the user's systemd delegates to tsq."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterable

from tsq.linux.machine import counter

_ROOT = "/sys/fs/cgroup"
# The cgroup inside the scope that holds the launcher and the runners themselves.
_RUNNERS = "tsq-runners"
_SYSTEMD_SECONDS = 3
_SECONDS_BETWEEN_LOOKS = 0.005
# Written to `cgroup.procs`, this stands for the process that writes it.
_THIS_PROCESS = 0
_NO_TASK_LIMIT = 2**64 - 1


def _cgroup_of(pid: int) -> str:
    """Return the process's path in the version 2 hierarchy, or "" if it has none."""
    with open(f"/proc/{pid}/cgroup") as file:
        for line in file:
            if line.startswith("0::"):
                return line.removeprefix("0::").rstrip("\n")
    return ""


def is_in_a_scope(pid: int) -> bool:
    """Return whether the process is in a scope of tsq's, and that scope can limit memory."""
    cgroup = _cgroup_of(pid)
    return cgroup.endswith(f"/{_RUNNERS}") and _controls_memory(cgroup)


def _controls_memory(cgroup: str) -> bool:
    with open(f"{_ROOT}{cgroup}/cgroup.controllers") as file:
        return "memory" in file.read().split()


def _write(path: str, value: object) -> None:
    with open(path, "w") as file:
        file.write(str(value))


def _ask_systemd(*argv: str) -> str:
    """Run one of systemd's commands and return its output. Raise if it fails or is slow."""
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    done = subprocess.run(
        argv,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_SYSTEMD_SECONDS,
        check=True,
    )
    return os.fsdecode(done.stdout).strip()


def _may_move(manager: str) -> bool:
    """Return whether jobs are no worse off under the user's systemd, whose cgroup is `manager`.

    Without lingering, logout ends that systemd, and with it jobs that would have outlived the
    logout. A process that is under it already has nothing to lose.
    """
    if _cgroup_of(os.getpid()).startswith(f"{manager}/"):
        return True
    lingers = _ask_systemd(
        "loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value"
    )
    return lingers == "yes"


def _ask_for_scope(unit: str, pid: int) -> None:
    """Ask the user's systemd to make a delegated scope, and to move the process into it."""
    properties = [  # Each is a name, a D-Bus type and a value.
        f"PIDs au 1 {pid}",
        "Delegate b true",
        "OOMPolicy s continue",
        "CollectMode s inactive-or-failed",
        f"TasksMax t {_NO_TASK_LIMIT}",
    ]
    _ask_systemd(
        *("busctl", "--user", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"),
        *("org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"),
        unit,
        "fail",  # What to do if this conflicts with another request.
        str(len(properties)),
        *" ".join(properties).split(),
        "0",  # The number of further units.
    )


def _wait_until_moved(unit: str, pid: int) -> str | None:
    """Return the scope's path once systemd has moved the process there, or None if it is slow."""
    give_up_at = time.monotonic() + _SYSTEMD_SECONDS
    while not (cgroup := _cgroup_of(pid)).endswith(unit):
        if time.monotonic() > give_up_at:
            return None
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return _ROOT + cgroup


def enter_scope() -> str | None:
    """Move this process into a scope of its own. Return the scope's path, or None if none is had.

    The service's own cgroup would not do: with a controller enabled there, systemd could not
    restart the service.
    """
    if not os.path.exists(f"{_ROOT}/cgroup.controllers"):
        return None
    pid = os.getpid()
    unit = f"tsq-jobs-{pid}-{os.urandom(4).hex()}.scope"
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        manager = _ask_systemd("systemctl", "--user", "show", "--property=ControlGroup", "--value")
        if not (_controls_memory(manager) and _may_move(manager)):
            return None
        _ask_for_scope(unit, pid)
        scope = _wait_until_moved(unit, pid)
        if scope is None:
            return None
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
