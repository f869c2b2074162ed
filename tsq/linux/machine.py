"""Which machine this is, and which boot."""

import functools
import os
import time
from typing import NamedTuple

from tsq.linux import abi


def host_name() -> str:
    return os.uname().nodename


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read().decode().strip()


def has_only_amd_gpus() -> bool:
    amd, nvidia = ("/dev/kfd", "/sys/class/kfd"), ("/dev/nvidiactl", "/proc/driver/nvidia")
    return any(map(os.path.exists, amd)) and not any(map(os.path.exists, nvidia))


def uptime() -> float:
    """Unlike the time of day, it never goes back."""
    return time.clock_gettime(abi.CLOCK_BOOTTIME)


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def seconds_asleep() -> float:
    """For how long the machine has been suspended since it booted."""
    return uptime() - time.monotonic()


def counter(path: str, name: str) -> int | None:
    """From a file of names and numbers, such as /proc/vmstat."""
    try:
        with open(path) as file:
            return next((int(line.split()[1]) for line in file if line.split()[0] == name), None)
    except OSError:
        return None


class CpuUse(NamedTuple):
    ticks: int
    runs: bool


def cpu_use(pid: int) -> CpuUse | None:
    """None if there is no such process here."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return CpuUse(int(fields[10]) + int(fields[11]), state == b"R")
