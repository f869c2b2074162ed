"""What a process gets from the shell that started it, and would pass on to every job."""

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


def _shed_limits() -> None:
    for name in (name for name in vars(resource) if name.startswith("RLIMIT_")):
        kind = getattr(resource, name)
        soft, hard = resource.getrlimit(kind)
        with contextlib.suppress(OSError, ValueError):  # Only root may raise a hard limit.
            resource.setrlimit(kind, (soft, _UNLIMITED))
            hard = _UNLIMITED
        if name.removeprefix("RLIMIT_") in _BINDING:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(kind, (hard, hard))


def shed() -> None:
    """Undo nohup, taskset, ulimit, nice, ionice and chrt, as far as this user may."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Some libcs count only the CPUs that are allowed now. The kernel drops those that are absent.
    os.sched_setaffinity(0, range(max(1024, os.sysconf("SC_NPROCESSORS_CONF"))))
    _shed_limits()
    for niceness in range(os.getpriority(os.PRIO_PROCESS, 0) - 1, -1, -1):
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, niceness)
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    with contextlib.suppress(OSError, psutil.Error):
        psutil.Process().ionice(psutil.IOPRIO_CLASS_NONE)


def _hard_limits(pid: int) -> list[int]:
    """By the number of their kind, which is the order of this table's rows."""
    with open(f"/proc/{pid}/limits") as table:
        words = [row[26:].split()[1] for row in table.readlines()[1:]]
    return [int(word) if word.isdigit() else _UNLIMITED for word in words]


def burdens(daemon: int, caller: int, wanted: Mapping[str, int]) -> list[str]:
    """Where the daemon's jobs are worse off than the caller, who wants these resource limits."""
    found = []
    with contextlib.suppress(OSError):  # The caller may have gone, or be in another namespace.
        mine, theirs = (os.getpriority(os.PRIO_PROCESS, pid) for pid in (daemon, caller))
        if mine > max(theirs, 0):
            found.append(f"niceness {mine}")
        cpus = os.sched_getaffinity(daemon)
        if len(cpus) < len(os.sched_getaffinity(caller)):
            found.append(f"a limit to {len(cpus)} of the CPUs")
    hard_limits = _hard_limits(daemon)
    for name, limit in sorted(wanted.items()):
        if name != "RLIMIT_OFILE" and (kind := getattr(resource, name, None)) is not None:
            hard = hard_limits[kind]
            if hard != _UNLIMITED and (limit < 0 or hard < limit):
                found.append(f"a hard {name} of {hard}")
    return found
