"""Checks the set-up, for `tsq doctor`. Each problem comes with what to do about it."""

import contextlib
import os
import resource
import time
from collections.abc import Callable, Iterator

import psutil

from tsq.admin import service
from tsq.admin.card_check import check_cards
from tsq.admin.checks import Check, Status
from tsq.admin.repair import check_index
from tsq.api.queue import Queue
from tsq.api.records import Gpu
from tsq.client import daemon
from tsq.core.errors import TsqError
from tsq.core.text import count
from tsq.core.units import GIB, MIB, format_size
from tsq.home import paths, presence, settings, units
from tsq.home.programs import LAUNCHER
from tsq.linux import cgroups, files, inheritance, logout, systemd
from tsq.linux.mounts import network_filesystem
from tsq.sharing import leases
from tsq.version import __version__, is_newer

_AMPLE_DISK = GIB
_LEAST_DISK = 16 * MIB
_LAUNCHER_APPEARS_WITHIN = 5  # Seconds.
_SHARED_BY_ALL = 0o1777  # Anyone may add files to the directory, and remove only their own.
_CARD_MENDS = {  # By the card's state.
    "lost": "see dmesg; reset it or reboot, and it comes back by itself",
    "quarantined": "check or reset it, then run tsq gpus enable {index}",
    "unknown": "try nvidia-smi -i {index}",
}


def _settings(home: paths.Home) -> Iterator[Check]:
    path = paths.settings_path()
    settings.load()  # Raises if they are wrong.
    yield Check("settings", "ok", path if os.path.exists(path) else f"defaults ({path} is absent)")
    if os.path.exists(site := paths.site_settings_path()):
        yield Check("site", "ok", site)


def _index(home: paths.Home) -> Iterator[Check]:
    home.create()
    check_index(home)
    yield Check("index", "ok", home.index)


def _daemon(home: paths.Home) -> Iterator[Check]:
    """Check the daemon, first replacing one that has crashed or is of another version."""
    status = daemon.status(home)
    is_other_version = status["responding"] and status["version"] != __version__
    if (presence.has_crashed(home) or is_other_version) and presence.autostart_allowed():
        daemon.start(home)
        status = daemon.status(home)
    if not status["running"]:
        yield Check("daemon", "warning", "not running", "run tsq daemon start")
    elif not status["responding"]:
        yield Check("daemon", "problem", f"pid {status['pid']} is hung", "run tsq daemon restart")
    elif status["version"] != __version__:
        detail = f"it is version {status['version']}, and this command is {__version__}"
        is_ours_older = is_newer(status["version"] or "")
        mend = "upgrade this tsq" if is_ours_older else "run tsq daemon restart; jobs go on"
        yield Check("daemon", "problem", detail, mend)
        return
    elif status["trouble"]:
        yield Check("daemon", "problem", status["trouble"], "mend that, and work resumes by itself")
    else:
        yield Check("daemon", "ok", f"version {status['version']}, pid {status['pid']}")
    if status["responding"]:
        yield from _inheritance(status["pid"])
        yield _memory_limits(status["pid"])
        yield from _gpus(home)


def _launcher_pid(daemon_pid: int) -> int | None:
    """Find the daemon's launcher, which takes its name only once it has settled where it runs."""
    give_up_at = time.monotonic() + _LAUNCHER_APPEARS_WITHIN
    while time.monotonic() < give_up_at:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(daemon_pid).children():
                if child.name() == LAUNCHER:
                    return child.pid
        time.sleep(0.05)
    return None


def _memory_limits(daemon_pid: int) -> Check:
    """Say how `--ram` is enforced here."""
    launcher = _launcher_pid(daemon_pid)
    if launcher and cgroups.is_in_a_scope(launcher):
        return Check("memory", "ok", "each job has a cgroup, so the kernel enforces --ram")
    why = "a cgroup for each job needs tsq service install, and systemd to delegate memory"
    return Check("memory", "ok", f"the runner enforces --ram by sampling PSS; {why}")


def _inheritance(pid: int) -> Iterator[Check]:
    """Warn if the daemon, and so its jobs, is more restricted than this command is."""
    kinds = [name for name in vars(resource) if name.startswith("RLIMIT_")]
    hard_limits = {}
    for name in kinds:
        _, hard_limits[name] = resource.getrlimit(getattr(resource, name))
    if restrictions := inheritance.restrictions(pid, os.getpid(), hard_limits):
        yield Check(
            "daemon", "warning", f"jobs inherit {', '.join(restrictions)}", inheritance.MEND
        )


def _gpus(home: paths.Home) -> Iterator[Check]:
    report = Queue(home.path).gpu_report()
    if report.no_driver and not report.gpus:
        yield Check("NVML", "ok", f"{report.trouble}, so only CPU jobs can run")
    elif report.trouble:
        yield Check("NVML", "problem", report.trouble, "try nvidia-smi; GPU jobs wait meanwhile")
    else:
        yield Check("NVML", "ok", count(sum(gpu.instance is None for gpu in report.gpus), "GPU"))
    working = {gpu.index for gpu in report.gpus if gpu.state == "partitioned"}
    # The trouble of a partitioned card is told once, and not for each of its instances.
    yield from (_card(gpu) for gpu in report.gpus if gpu.instance is None or gpu.index in working)


def _card(gpu: Gpu) -> Check:
    name = gpu.number or gpu.uuid
    detail = f"{gpu.state}: {gpu.reason}" if gpu.reason else gpu.state
    mend = _CARD_MENDS.get(gpu.state)
    if mend and gpu.mend:  # The reason ends with advice of its own.
        detail, _, mend = detail.partition("; ")
    if mend:
        return Check(
            f"GPU {name}",
            "problem",
            detail,
            mend.format(index=gpu.uuid if gpu.index is None else gpu.index),
        )
    return Check(f"GPU {name}", "ok", detail, mend)


def _disk(home: paths.Home) -> Iterator[Check]:
    free = files.free_bytes(home.path)
    taken = Queue(home.path).space()
    detail = (
        f"{format_size(free)} free; the queue takes {format_size(taken['total'])}, "
        f"and tsq clean --logs would free {format_size(taken['finished_logs'])}"
    )
    if free > _AMPLE_DISK:
        yield Check("disk", "ok", detail)
    else:
        status: Status = "warning" if free > _LEAST_DISK else "problem"
        yield Check("disk", status, detail, "free some, as with tsq clean --older-than 7d")
    if kind := network_filesystem(home.path):
        mend = "use it from this host only; unless Slurm needs it, set TSQ_HOME to a local disk"
        yield Check("disk", "warning", f"the queue is on a network filesystem ({kind})", mend)


def _leases(home: paths.Home) -> Iterator[Check]:
    path = paths.lease_directory()
    mend = f"run sudo install -d -m 1777 {path}"
    try:
        os.close(leases.open_directory(path))
    except OSError as error:
        yield Check(
            "leases",
            "problem",
            f"{path}: {error.strerror}",
            f"remove it if it is there, and {mend}",
        )
        return
    if kind := network_filesystem(path):
        yield Check(
            "leases", "warning", f"{path} is on {kind}", "set TSQ_LEASE_DIR to a local disk"
        )
    elif os.stat(path).st_mode & _SHARED_BY_ALL != _SHARED_BY_ALL:
        status: Status = "warning" if os.access(path, os.W_OK) else "problem"
        yield Check("leases", status, f"not every user can safely lease in {path}", mend)
    else:
        yield Check("leases", "ok", path)


def _lingering(home: paths.Home) -> Iterator[Check]:
    """Check that the queue survives a reboot and a logout."""
    installed, lingers = units.service_of(home), systemd.lingering()
    if not installed and (pid := presence.daemon_pid(home)) and logout.would_end(pid):
        mend = f"{logout.mend()}, then run tsq daemon restart"
        yield Check("logout", "problem", logout.WARNING, mend)
    if not installed and service.has_systemd():
        detail = "not installed, so nothing restarts the queue after a reboot"
        yield Check("service", "warning", detail, "run tsq service install")
    elif not installed:
        yield Check("service", "ok", "there is no systemd here; commands start the daemon")
    elif lingers:
        yield Check("service", "ok", f"{installed} is installed, and lingering is on")
    else:
        status: Status = "warning" if lingers is None else "problem"
        word = "unknown" if lingers is None else "off"
        detail = f"lingering is {word}; without it, logout ends your jobs"
        yield Check("service", status, detail, "run loginctl enable-linger")


def examine(home: paths.Home, with_cuda: bool = False) -> list[Check]:
    """Run every check. An error in one becomes a problem, and the rest still run."""
    examinations: dict[str, Callable[[paths.Home], Iterator[Check]]] = {
        "settings": _settings,
        "index": _index,
        "daemon": _daemon,
        "disk": _disk,
        "leases": _leases,
        "service": _lingering,
    }
    if with_cuda:
        examinations["CUDA"] = check_cards
    checks: list[Check] = []
    for topic, examination in examinations.items():
        try:
            checks += examination(home)
        except (TsqError, OSError, psutil.Error) as error:
            detail, _, mend = str(error).partition("; ")
            checks.append(Check(topic, "problem", detail, mend or "correct that"))
    return checks
