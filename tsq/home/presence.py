"""Whether a queue's daemon is running, and what it has to say.

The lock is a POSIX one, so the kernel names its holder and no stored pid can go stale. The
daemon's status overwrites the same file in place, which works on a full disk too.
"""

import fcntl
import json
import os
import time
from collections.abc import Callable
from typing import Any

from tsq.home.paths import Home
from tsq.linux import files, locks
from tsq.linux.machine import boot_id, cpu_use

_STATUS_BYTES = 2048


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
    return descriptor


def daemon_pid(home: Home) -> int | None:
    """Return the daemon's pid, or None. It is 0 or less for one on another host or container."""
    try:
        with open(home.daemon_lock, "rb") as file:
            lock = locks.find_lock(file.fileno())
    except (FileNotFoundError, NotADirectoryError):
        return None
    return lock and lock.pid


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


def write_status(descriptor: int, status: dict[str, Any]) -> None:
    try:
        os.pwrite(descriptor, json.dumps(status).encode().ljust(_STATUS_BYTES), 0)
    except OSError:
        pass  # There is nowhere left to say it.


def read_status(home: Home) -> dict[str, Any]:
    """Return `version`, `host`, `next_id` and `trouble`, as the last daemon has left them."""
    status = files.read_json(home.daemon_lock)
    return status if isinstance(status, dict) else {}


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
