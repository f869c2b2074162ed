"""Starts the job's first process, as its submitter would have."""

import errno
import os
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tsq.attempt.directory import Spec
from tsq.core.job.record import Context
from tsq.core.text import to_bytes
from tsq.linux import resource_limits
from tsq.linux.process import STDERR

# Below the kernel's range for outgoing connections, and below torchrun's own 29500.
_PORTS = range(20000, 29000)


class LaunchError(Exception):
    """The job cannot be started. The message becomes the reason that its user sees."""


class Setup(NamedTuple):
    """What the runner gives the job's first process."""

    env: Mapping[str, str]
    stdout: int
    stderr: int
    leases: Sequence[int]
    in_foreground: bool  # It shares the input and the process group of `tsq run`.
    confine: Callable[[], None] | None  # Called in the new process, to limit its memory.
    stdin: int | None = None  # In the foreground, this replaces the input of `tsq run`.
    detach: Callable[[], None] | None = None  # Called in the new process, last before the exec.


def reserve_port() -> tuple[int, socket.socket]:
    """Return a free port, and a socket that keeps other runners off the port while it is open."""
    for step in range(len(_PORTS)):
        # Each runner begins its search at another place, so few of them try the same port.
        port = _PORTS[(os.getpid() + step) % len(_PORTS)]
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0tsq-port-{port}")
            with socket.socket() as trial:
                trial.bind(("", port))
        except OSError:
            reservation.close()
        else:
            return port, reservation
    raise LaunchError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free")


def _explain(spec: Spec, error: OSError) -> str:
    """Return in plain words why the job's program could not be started."""
    program, cwd = spec.task.argv[0], spec.task.cwd
    if not os.path.isdir(cwd):
        return f"its directory {cwd} is gone"
    if error.errno == errno.ENOENT:
        return f"the program {program}, or its interpreter, was not found"
    if error.errno == errno.ENOEXEC:
        return f"{program} is not a program; a script needs a #! line"
    return f"cannot start {program}: {error.strerror}"


def _shell_descriptors() -> list[int]:
    """Return the extra descriptors that the shell gave `tsq run`, as for `<(command)`."""
    found = []
    for name in os.listdir("/proc/self/fd"):
        try:
            if int(name) > STDERR and os.get_inheritable(int(name)):
                found.append(int(name))
        except OSError:
            continue  # This was the listing's own descriptor, which is closed by now.
    return found


def spawn(spec: Spec, context: Context, setup: Setup) -> int:
    """Start the job's first process and return its pid, or raise LaunchError."""
    # On a node, the job keeps the limits that Slurm has given the runner.
    set_limits = resource_limits.setter({} if spec.task.traits.has_own_queue else context.rlimits)
    preparations = [each for each in (set_limits, setup.confine, setup.detach) if each]

    def prepare() -> None:
        for preparation in preparations:
            preparation()

    try:
        # If the runner is killed, the card must stay taken while the job still uses it.
        inherited = list(setup.leases)
        if setup.in_foreground:
            inherited += _shell_descriptors()
        job = subprocess.Popen(
            [to_bytes(word) for word in spec.task.argv],
            cwd=to_bytes(spec.task.cwd),
            env={to_bytes(name): to_bytes(value) for name, value in setup.env.items()},
            stdin=setup.stdin if setup.in_foreground else subprocess.DEVNULL,
            stdout=setup.stdout,
            stderr=setup.stderr,
            pass_fds=inherited,
            # 0 makes a new group. In the runner's, a job's `trap 'kill 0' EXIT` would hit it too.
            process_group=None if setup.in_foreground else 0,
            umask=context.umask,
            # Without this function Python can use vfork, which is a good deal faster.
            preexec_fn=prepare if preparations else None,
        )
    except OSError as error:
        raise LaunchError(_explain(spec, error)) from None
    except (subprocess.SubprocessError, ValueError) as error:
        raise LaunchError(f"cannot start {spec.task.argv[0]}: {error}") from None
    job.returncode = 0  # The supervisor reaps it, so Popen must never try.
    return job.pid
