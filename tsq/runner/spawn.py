"""Starts the job's first process, as its submitter would have."""

import errno
import os
import resource
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence

from tsq.attempt.directory import Spec
from tsq.core.job.record import Context
from tsq.core.text import to_bytes

# Below the kernel's range for outgoing connections, and below torchrun's own 29500.
_PORTS = range(20000, 29000)


class LaunchError(Exception):
    pass


def reserve_port() -> tuple[int, socket.socket]:
    """A free port, and a reservation that keeps other runners off it meanwhile."""
    for step in range(len(_PORTS)):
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


def _at_most(wanted: int, most: int) -> int:
    if wanted < 0:
        return most
    return wanted if most == resource.RLIM_INFINITY else min(wanted, most)


def _limit_changes(wanted: Mapping[str, Sequence[int]]) -> dict[int, tuple[int, int]]:
    """A hard limit cannot be raised, so the job gets as much as there is."""
    changes = {}
    for name, (soft, hard) in wanted.items():
        if (kind := getattr(resource, name, None)) is not None:
            current = resource.getrlimit(kind)
            limits = _at_most(soft, current[1]), _at_most(hard, current[1])
            if limits != current:
                changes[kind] = limits
    return changes


def _explain(spec: Spec, error: OSError) -> str:
    program, cwd = spec.task.argv[0], spec.task.cwd
    if not os.path.isdir(cwd):
        return f"its directory {cwd} is gone"
    if error.errno == errno.ENOENT:
        return f"the program {program}, or its interpreter, was not found"
    if error.errno == errno.ENOEXEC:
        return f"{program} is not a program; a script needs a #! line"
    return f"cannot start {program}: {error.strerror}"


def _shell_descriptors() -> list[int]:
    """Those that `tsq run` was given, as by `<(command)`."""
    found = []
    for name in os.listdir("/proc/self/fd"):
        try:
            if int(name) > 2 and os.get_inheritable(int(name)):
                found.append(int(name))
        except OSError:
            continue  # The listing's own.
    return found


def spawn(
    spec: Spec,
    context: Context,
    env: Mapping[str, str],
    outputs: Sequence[int],
    leases: Sequence[int],
    foreground: bool,
    confine: Callable[[], None] | None,
    stdin: int | None = None,
    detach: Callable[[], None] | None = None,
) -> int:
    """Returns its pid. `detach` runs last before the exec."""
    changes = _limit_changes(context.rlimits)

    def prepare() -> None:
        for kind, limits in changes.items():
            resource.setrlimit(kind, limits)
        if confine:
            confine()
        if detach:
            detach()

    try:
        job = subprocess.Popen(
            [to_bytes(word) for word in spec.task.argv],
            cwd=to_bytes(spec.task.cwd),
            env={to_bytes(name): to_bytes(value) for name, value in env.items()},
            stdin=stdin if foreground else subprocess.DEVNULL,
            stdout=outputs[0],
            stderr=outputs[-1],
            # If the runner is killed, the card must stay taken while the job still uses it.
            pass_fds=[*leases, *(_shell_descriptors() if foreground else ())],
            # In the runner's group, a job's `trap 'kill 0' EXIT` would hit the runner.
            process_group=None if foreground else 0,
            umask=context.umask,
            # Without it Python can use vfork, which is a good deal faster.
            preexec_fn=prepare if changes or confine or detach else None,
        )
    except OSError as error:
        raise LaunchError(_explain(spec, error)) from None
    except (subprocess.SubprocessError, ValueError) as error:
        raise LaunchError(f"cannot start {spec.task.argv[0]}: {error}") from None
    job.returncode = 0  # The supervisor reaps it, so Popen must never try.
    return job.pid
