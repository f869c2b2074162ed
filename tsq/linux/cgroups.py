"""A cgroup for each job, in a scope that the user's systemd delegates."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterable

from tsq.linux.machine import counter

_ROOT, _LEAF = "/sys/fs/cgroup", "tsq-runners"
_PATIENCE = 3


def _cgroup_of(pid: int) -> str:
    with open(f"/proc/{pid}/cgroup") as file:
        return next((line[3:].rstrip("\n") for line in file if line.startswith("0::")), "")


def is_in_a_scope(pid: int) -> bool:
    return _cgroup_of(pid).endswith(f"/{_LEAF}") and "memory" in _words(
        f"{_ROOT}{_cgroup_of(pid)}/cgroup.controllers"
    )


def _words(path: str) -> list[str]:
    with open(path) as file:
        return file.read().split()


def _write(path: str, value: object) -> None:
    with open(path, "w") as file:
        file.write(str(value))


def _ask(*argv: str) -> str:
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    done = subprocess.run(
        argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE, check=True
    )
    return os.fsdecode(done.stdout).strip()


def _may_move(manager: str) -> bool:
    """Without lingering, logout ends the manager, and would end jobs that had outlived it."""
    if _cgroup_of(os.getpid()).startswith(f"{manager}/"):
        return True
    return _ask("loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value") == "yes"


def enter_scope() -> str | None:
    """Moves this process into a scope of its own, and returns its path. None if there is none.

    Never the service's own cgroup: with a controller enabled there, it could not be restarted.
    """
    if not os.path.exists(f"{_ROOT}/cgroup.controllers"):
        return None
    pid, unit = os.getpid(), f"tsq-jobs-{os.getpid()}-{os.urandom(4).hex()}.scope"
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        manager = _ask("systemctl", "--user", "show", "--property=ControlGroup", "--value")
        if "memory" not in _words(f"{_ROOT}{manager}/cgroup.controllers") or not _may_move(manager):
            return None
        _ask(
            *("busctl", "--user", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"),
            *("org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", unit),
            *f"fail 5 PIDs au 1 {pid} Delegate b true OOMPolicy s continue".split(),
            *f"CollectMode s inactive-or-failed TasksMax t {2**64 - 1} 0".split(),
        )
        give_up_at = time.monotonic() + _PATIENCE
        while not (own := _cgroup_of(pid)).endswith(unit):
            if time.monotonic() > give_up_at:
                return None
            time.sleep(0.005)
        # A cgroup cannot both hold processes and hand a controller down.
        os.mkdir(leaf := f"{_ROOT}{own}/{_LEAF}")
        _write(f"{leaf}/cgroup.procs", 0)
        _write(f"{_ROOT}{own}/cgroup.subtree_control", "+memory")
        return _ROOT + own
    return None


class Cgroup:
    def __init__(self, scope: str, name: str, limit: int) -> None:
        """At a limit, the kernel must end all of it, or a shell could go on and exit with 0."""
        self._path = f"{scope}/{name}"
        os.mkdir(self._path)
        if limit:
            _write(f"{self._path}/memory.max", limit)
            _write(f"{self._path}/memory.oom.group", 1)
            with contextlib.suppress(FileNotFoundError, PermissionError):  # Swap is not counted.
                _write(f"{self._path}/memory.swap.max", 0)

    def join(self) -> None:
        _write(f"{self._path}/cgroup.procs", 0)

    def take_in(self, pids: Iterable[int]) -> None:
        for pid in pids:
            with contextlib.suppress(OSError):
                _write(f"{self._path}/cgroup.procs", pid)

    def count(self, event: str) -> int:
        return counter(f"{self._path}/memory.events", event) or 0

    def remove(self) -> None:
        with contextlib.suppress(OSError):  # It goes with its scope, then.
            os.rmdir(self._path)
