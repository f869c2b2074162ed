"""Whether a queue's daemon is running, and what it has to say.

The lock is a POSIX one, so on most filesystems the kernel names its holder. The daemon's status
overwrites the same file in place, which works on a full disk too.
"""

import errno
import fcntl
import json
import os
import time
from collections.abc import Callable
from typing import Any

from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.linux import files, lineage, locks
from tsq.linux.machine import boot_id, cpu_use, host_name
from tsq.version import __version__

_STATUS_BYTES = 2048
_MOST_STATUS_BYTES = 64 << 10
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)
_SECONDS_TO_ANNOUNCE = 0.5


class InUse(TsqError):
    """Another daemon has the queue."""


def _explain(home: Home, error: OSError) -> Exception:
    if error.errno not in _NO_LOCKS:
        return error
    return TsqError(
        f"the filesystem of {home.path} has no file locks ({error.strerror}); "
        "set TSQ_HOME to a local disk, or on Lustre have it mounted with -o flock"
    )


def take_lock(home: Home) -> int | None:
    """Become the queue's one writer, or return None if it has one.

    The holder must not open the file again, since closing any descriptor frees a POSIX lock.
    """
    descriptor = files.create(home.daemon_lock, os.O_RDWR)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return None
    except OSError as error:
        raise _explain(home, error) from None
    holder = {"host": host_name(), "boot": boot_id(), "process": lineage.name_of(os.getpid())}
    update_status(descriptor, holder, for_other_hosts=True)
    return descriptor


def daemon_pid(home: Home) -> int | None:
    """Return the daemon's pid, or None. It is 0 for one on another host or in another container."""
    try:
        with open(home.daemon_lock, "rb") as file:
            lock = locks.find_lock(file.fileno())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _explain(home, error) from None
    if lock is None or lock.pid > 0:
        return lock and lock.pid
    # Lustre and CephFS name no holder, even on its own host.
    process = read_status(home).get("process") or ""
    return int(process.partition(".")[0]) if lineage.is_alive(process) else 0


def _settled_pid(home: Home) -> int | None:
    """A daemon that has just taken the lock has yet to say who it is."""
    give_up_at = time.monotonic() + _SECONDS_TO_ANNOUNCE
    while (pid := daemon_pid(home)) == 0 and time.monotonic() < give_up_at:
        time.sleep(0.02)
    return pid


def in_use_elsewhere(home: Home) -> InUse:
    host = read_status(home).get("host")
    place = f"on {host}" if host and host != host_name() else "in another container"
    return InUse(f"{home.path} is in use {place}; run tsq there, or set another TSQ_HOME here")


def local_pid(home: Home) -> int | None:
    """Return the daemon's pid, or None if there is no daemon. Refuse one that is out of reach."""
    if (pid := _settled_pid(home)) == 0:
        raise in_use_elsewhere(home)
    return pid


def refuse_another_machines(home: Home) -> None:
    """Call this before opening the index. All who have that open must share one kernel's memory."""
    pid = daemon_pid(home)
    if pid:
        return
    status = read_status(home)
    is_this_host = status.get("host", host_name()) == host_name()
    if status.get("boot", boot_id() if is_this_host else None) == boot_id():
        return
    if pid == 0:
        local_pid(home)
    elif not is_this_host and files.read_json(home.stop_marker) is None:
        from tsq.linux import mounts  # It imports psutil.

        if option := mounts.option_that_keeps_locks_local(home.path):
            raise InUse(
                f"{home.path} may be in use on {status['host']}, which its mount option {option} "
                f"hides; run tsq daemon stop there, or if that host is gone, rm {home.daemon_lock}"
            )


def watch_for_work(home: Home) -> Callable[[], bool]:
    """Return a test of whether the daemon has computed since this call, or waits for a CPU.

    A hung daemon does neither.
    """
    pid = daemon_pid(home) or 0
    before = cpu_use(pid)

    def has_worked() -> bool:
        after = cpu_use(pid)
        return bool(before and after and (after.ticks > before.ticks or after.runs))

    return has_worked


def is_at_work(home: Home) -> bool:
    """Return whether the daemon computes within the next two seconds."""
    has_worked, give_up_at = watch_for_work(home), time.monotonic() + 2
    while not has_worked():
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.05)
    return True


def update_status(lock: int, news: dict[str, Any], *, for_other_hosts: bool = False) -> None:
    """Change some fields of the status. Only the lock's holder may."""
    try:
        status = dict(json.loads(os.pread(lock, _MOST_STATUS_BYTES, 0)))
    except (OSError, TypeError, ValueError):
        status = {}
    try:
        content = json.dumps(status | news).encode()
        os.pwrite(lock, content.ljust(max(_STATUS_BYTES, os.fstat(lock).st_size)), 0)
        if for_other_hosts:
            os.fsync(lock)
    except OSError:
        pass  # There is nowhere left to say it.


def read_status(home: Home) -> dict[str, Any]:
    """Return who the last daemon was, with its `version`, `next_id`, `trouble` and `refusal`."""
    status = files.read_json(home.daemon_lock)
    return status if isinstance(status, dict) else {}


def note_migration(lock: int, fraction: float | None) -> None:
    """Say how much of the index this daemon has migrated, or with None that it is done."""
    news = None if fraction is None else {"pid": os.getpid(), "fraction": fraction}
    trouble = None if fraction is None else f"the daemon is upgrading the index: {fraction:.0%}"
    update_status(lock, {"migration": news, "trouble": trouble, "version": __version__})


def migration(home: Home) -> float | None:
    """Return how much of the index the daemon has migrated, or None unless it is at that work."""
    news = read_status(home).get("migration")
    return news["fraction"] if news and news["pid"] == daemon_pid(home) else None


def does_migration_go_on(home: Home) -> bool:
    """Return False if the migration is over, or if the daemon has hung. It may take two seconds."""
    if migration(home) is None:
        return False
    use = cpu_use(daemon_pid(home) or 0)
    return bool(use and use.waits_for_a_disk) or is_at_work(home)


def mark_stopped(home: Home) -> None:
    """Note that the daemon was stopped on purpose. That holds until a start or a reboot."""
    try:
        files.write_json(home.stop_marker, boot_id())
    except OSError:
        pass  # At worst a stopped daemon is started again.


def was_stopped(home: Home) -> bool:
    return bool(files.read_json(home.stop_marker) == boot_id())


def autostart_allowed() -> bool:
    return os.environ.get("TSQ_AUTOSTART") != "0"


def has_crashed(home: Home) -> bool:
    return daemon_pid(home) is None and not was_stopped(home)
