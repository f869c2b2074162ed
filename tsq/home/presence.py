"""Whether a queue's daemon is running, and what it has to say.

The lock is a POSIX one, so the kernel names its holder and no stored pid can go stale. The
daemon's status overwrites the same file in place, which works on a full disk too.
"""

import fcntl
import json
import os
from typing import Any

from tsq.home.paths import Home
from tsq.linux import files, locks
from tsq.linux.machine import boot_id

_STATUS_BYTES = 2048


def take_lock(home: Home) -> int | None:
    """Become the queue's one writer; None if it has one. The holder must not reopen the file."""
    descriptor = files.create(home.daemon_lock, os.O_RDWR)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return None
    return descriptor


def daemon_pid(home: Home) -> int | None:
    """None without a daemon; 0 or less for one on another host or in another container."""
    try:
        with open(home.daemon_lock, "rb") as file:
            lock = locks.find_lock(file.fileno())
    except (FileNotFoundError, NotADirectoryError):
        return None
    return lock and lock.pid


def write_status(descriptor: int, status: dict[str, Any]) -> None:
    try:
        os.pwrite(descriptor, json.dumps(status).encode().ljust(_STATUS_BYTES), 0)
    except OSError:
        pass  # There is nowhere left to say it.


def read_status(home: Home) -> dict[str, Any]:
    """`version`, `host`, `next_id` and `trouble`, as the last daemon left them."""
    status = files.read_json(home.daemon_lock)
    return status if isinstance(status, dict) else {}


def mark_stopped(home: Home) -> None:
    """Holds until a daemon starts or the machine reboots."""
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
