"""Undoes or reports the restrictions that the daemon inherits from the shell that started it.

The daemon would otherwise pass them on to every job.
"""

import contextlib
import os
import resource
import signal
from collections.abc import Mapping

import psutil

MEND = "run tsq daemon restart from this shell; for a service, set it in the unit"
_UNLIMITED = resource.RLIM_INFINITY
# The soft limits that would bind the daemon and its runners. Jobs get their submitters'.
_BINDING = ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC")
# Some libcs count only the CPUs that are allowed now, so at least this many are asked for. The
# kernel drops those that the machine lacks.
_FEWEST_CPUS_TO_ASK_FOR = 1024
# In /proc/PID/limits, the columns of figures begin after a name of this width.
_LIMIT_NAME_WIDTH = 26


def _shed_limits() -> None:
    """Lift every hard limit that may be lifted, and raise the binding soft limits to match."""
    for name in vars(resource):
        if not name.startswith("RLIMIT_"):
            continue
        kind = getattr(resource, name)
        soft, hard = resource.getrlimit(kind)
        with contextlib.suppress(OSError, ValueError):  # Only root may raise a hard limit.
            resource.setrlimit(kind, (soft, _UNLIMITED))
            hard = _UNLIMITED
        if name.removeprefix("RLIMIT_") in _BINDING:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(kind, (hard, hard))


def undo_restrictions() -> None:
    """Undo nohup, taskset, ulimit, nice, ionice and chrt, as far as this user may."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    cpus = max(_FEWEST_CPUS_TO_ASK_FOR, os.sysconf("SC_NPROCESSORS_CONF"))
    os.sched_setaffinity(0, range(cpus))
    _shed_limits()
    # Step by step down to 0, since this user may be allowed only a part of the way.
    for niceness in reversed(range(os.getpriority(os.PRIO_PROCESS, 0))):
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, niceness)
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    with contextlib.suppress(OSError, psutil.Error):
        psutil.Process().ionice(psutil.IOPRIO_CLASS_NONE)


def _hard_limits(pid: int) -> list[int]:
    """Return a process's hard limits, as a list that the `resource.RLIMIT_*` numbers index."""
    with open(f"/proc/{pid}/limits") as table:
        _heading, *rows = table.readlines()
    limits = []
    for row in rows:
        _soft, hard, *_unit = row[_LIMIT_NAME_WIDTH:].split()
        limits.append(int(hard) if hard.isdigit() else _UNLIMITED)
    return limits


def restrictions(daemon: int, caller: int, wanted: Mapping[str, int]) -> list[str]:
    """List the ways in which the daemon's jobs are worse off than the caller, as "niceness 10".

    `daemon` and `caller` are pids. `wanted` has the caller's resource limits by name, where a
    negative one is unlimited.
    """
    found = []
    with contextlib.suppress(OSError):  # The caller may have gone, or be in another namespace.
        daemon_niceness = os.getpriority(os.PRIO_PROCESS, daemon)
        caller_niceness = os.getpriority(os.PRIO_PROCESS, caller)
        if daemon_niceness > max(caller_niceness, 0):
            found.append(f"niceness {daemon_niceness}")
        cpus = os.sched_getaffinity(daemon)
        if len(cpus) < len(os.sched_getaffinity(caller)):
            found.append(f"a limit to {len(cpus)} of the CPUs")
    hard_limits = _hard_limits(daemon)
    for name, limit in sorted(wanted.items()):
        kind = getattr(resource, name, None)
        if kind is None or name == "RLIMIT_OFILE":  # That is a second name of RLIMIT_NOFILE.
            continue
        hard = hard_limits[kind]
        if hard != _UNLIMITED and (limit < 0 or hard < limit):
            found.append(f"a hard {name} of {hard}")
    return found
