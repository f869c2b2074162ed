"""Checks the set-up. Each problem comes with its mend."""

import contextlib
import os
import resource
import time
from collections.abc import Iterator

import psutil

from tsq.admin import service
from tsq.admin.card_check import check_cards
from tsq.admin.checks import Check, Status
from tsq.admin.repair import check_index
from tsq.api.queue import Queue
from tsq.client import daemon
from tsq.core.errors import TsqError
from tsq.core.text import count
from tsq.core.units import GIB, MIB, format_size
from tsq.home import paths, presence, settings, startup
from tsq.home.programs import LAUNCHER
from tsq.linux import cgroups, files, inheritance
from tsq.sharing import leases
from tsq.version import __version__, is_newer

_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.", "9p")
_CARD_MENDS = {
    "lost": "see dmesg; reset it or reboot, and it comes back by itself",
    "quarantined": "check or reset it, then run tsq gpus enable {index}",
    "unknown": "try nvidia-smi -i {index}",
}


def _settings(home: paths.Home) -> Iterator[Check]:
    path = paths.settings_path()
    settings.load()
    yield Check("settings", "ok", path if os.path.exists(path) else f"defaults ({path} is absent)")
    if os.path.exists(site := paths.site_settings_path()):
        yield Check("site", "ok", site)


def _index(home: paths.Home) -> Iterator[Check]:
    home.create()
    check_index(home)
    yield Check("index", "ok", home.index)


def _daemon(home: paths.Home) -> Iterator[Check]:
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


def _memory_limits(pid: int) -> Check:
    """The launcher takes its name once it has settled where it runs."""
    give_up_at, launchers = time.monotonic() + 5, list[int]()
    while not launchers and time.monotonic() < give_up_at:
        with contextlib.suppress(psutil.NoSuchProcess):
            launchers = [
                each.pid for each in psutil.Process(pid).children() if each.name() == LAUNCHER
            ]
        time.sleep(0 if launchers else 0.05)
    if launchers and cgroups.is_in_a_scope(launchers[0]):
        return Check("memory", "ok", "each job has a cgroup, so the kernel enforces --ram")
    why = "a cgroup for each job needs tsq service install, and systemd to delegate memory"
    return Check("memory", "ok", f"the runner enforces --ram by sampling PSS; {why}")


def _inheritance(pid: int) -> Iterator[Check]:
    kinds = [name for name in vars(resource) if name.startswith("RLIMIT_")]
    wanted = {name: resource.getrlimit(getattr(resource, name))[1] for name in kinds}
    if restrictions := inheritance.restrictions(pid, os.getpid(), wanted):
        yield Check(
            "daemon", "warning", f"jobs inherit {', '.join(restrictions)}", inheritance.MEND
        )


def _gpus(home: paths.Home) -> Iterator[Check]:
    report = Queue(home.path).gpu_report()
    if report.no_driver and not report.gpus:
        yield Check("NVML", "ok", "there is no NVIDIA driver, so only CPU jobs can run")
    elif report.trouble:
        yield Check("NVML", "problem", report.trouble, "try nvidia-smi; GPU jobs wait meanwhile")
    else:
        yield Check("NVML", "ok", count(len(report.gpus), "GPU"))
    for gpu in report.gpus:
        detail = ": ".join(filter(None, (gpu.state, gpu.reason)))
        mend = _CARD_MENDS.get(gpu.state)
        if mend and gpu.mend:
            detail, _, mend = detail.partition("; ")
        word = gpu.uuid if gpu.index is None else gpu.index
        yield Check(
            f"GPU {word}", "problem" if mend else "ok", detail, mend and mend.format(index=word)
        )


def network_filesystem(path: str) -> str | None:
    path = os.path.realpath(path) + "/"
    mounts = [
        m
        for m in psutil.disk_partitions(all=True)
        if path.startswith(m.mountpoint.rstrip("/") + "/")
    ]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return kind if kind.startswith(_NETWORK_FILESYSTEMS) else None


def _disk(home: paths.Home) -> Iterator[Check]:
    free = files.free_bytes(home.path)
    status: Status = "ok" if free > GIB else "warning" if free > 16 * MIB else "problem"
    mend = None if status == "ok" else "free some, as with tsq clean --older-than 7d"
    yield Check("disk", status, f"{format_size(free)} free", mend)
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
    elif os.stat(path).st_mode & 0o1777 != 0o1777:
        status: Status = "warning" if os.access(path, os.W_OK) else "problem"
        yield Check("leases", status, f"not every user can safely lease in {path}", mend)
    else:
        yield Check("leases", "ok", path)


def _lingering(home: paths.Home) -> Iterator[Check]:
    installed, lingers = startup.has_service(home), service.lingering()
    if not installed and service.has_systemd():
        detail = "not installed, so nothing restarts the queue after a reboot"
        yield Check("service", "warning", detail, "run tsq service install")
    elif not installed:
        yield Check("service", "ok", "there is no systemd here; commands start the daemon")
    elif lingers:
        yield Check("service", "ok", "installed, and lingering is on")
    else:
        status: Status = "warning" if lingers is None else "problem"
        word = "unknown" if lingers is None else "off"
        detail = f"lingering is {word}; without it, logout ends your jobs"
        yield Check("service", status, detail, "run loginctl enable-linger")


def examine(home: paths.Home, with_cuda: bool = False) -> list[Check]:
    checks: list[Check] = []
    for check in (
        _settings,
        _index,
        _daemon,
        _disk,
        _leases,
        _lingering,
        *[check_cards] * with_cuda,
    ):
        try:
            checks += check(home)
        except (TsqError, OSError, psutil.Error) as error:
            detail, _, mend = str(error).partition("; ")
            checks.append(
                Check(check.__name__.strip("_"), "problem", detail, mend or "correct that")
            )
    return checks
