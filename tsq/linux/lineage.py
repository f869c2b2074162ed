"""Names this process and its ancestors, in words that no later process will have.

`tsq add` loads this module, so it reads /proc without psutil.
"""

import os

FOREIGN = "@"
_MOST_ANCESTORS = 32
# Places in /proc/PID/stat, counted from after the process's name.
_PARENT, _SESSION, _START_TIME = 1, 3, 19


def _status(pid: int) -> list[str] | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].decode().split() or None
    except OSError:
        return None


def _boot() -> str:
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read(8).decode()


def name_of(pid: int) -> str | None:
    status = _status(pid)
    return f"{pid}.{status[_START_TIME]}.{_boot()}" if status else None


def of_this_process() -> list[str]:
    """Return this process and its ancestors, nearest first, as far as they are in its terminal.

    Its parent counts in any case, as a program may start each command in a session of its own.
    """
    boot, session = _boot(), str(os.getsid(0))
    found: list[str] = []
    pid = os.getpid()
    while len(found) <= _MOST_ANCESTORS and (status := _status(pid)):
        if status[_SESSION] != session and len(found) > 1:
            break
        found.append(f"{pid}.{status[_START_TIME]}.{boot}")
        pid = int(status[_PARENT])
    return found


def may_be_alive(process: str) -> bool:
    """One of another machine has a mark before it, and cannot be looked at."""
    return process.startswith(FOREIGN) or is_alive(process)


def is_alive(process: str) -> bool:
    pid = process.partition(".")[0]
    return pid.isdecimal() and process == name_of(int(pid))
