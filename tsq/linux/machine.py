"""Reads facts about this machine: its name, its boot, its clocks and the kernel's counters."""

import functools
import os
import time
from typing import NamedTuple

from tsq.linux import abi

# Places among the fields of /proc/PID/stat that follow the process's name.
_STATE, _USER_TICKS, _SYSTEM_TICKS = 0, 11, 12
_PCI_DEVICES, _NVIDIA, _DISPLAY_CLASS = "/sys/bus/pci/devices", "0x10de", "0x03"


def host_name() -> str:
    return os.uname().nodename


@functools.cache
def boot_id() -> str:
    """Return the random id that the kernel chose for this boot."""
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read().decode().strip()


def has_only_amd_gpus() -> bool:
    has_amd = os.path.exists("/dev/kfd") or os.path.exists("/sys/class/kfd")
    if not has_amd:
        return False
    return not (os.path.exists("/dev/nvidiactl") or os.path.exists("/proc/driver/nvidia"))


def lacks_an_nvidia_card() -> bool:
    """Return whether the PCI bus can be seen, and has no NVIDIA display or 3D controller."""

    def read(device: str, name: str) -> str:
        with open(f"{_PCI_DEVICES}/{device}/{name}") as file:
            return file.read().strip()

    try:
        of_nvidia = [each for each in os.listdir(_PCI_DEVICES) if read(each, "vendor") == _NVIDIA]
        return not any(read(each, "class").startswith(_DISPLAY_CLASS) for each in of_nvidia)
    except OSError:
        return False


def uptime() -> float:
    """Return the seconds since the boot. Unlike the time of day, this never goes back."""
    return time.clock_gettime(abi.CLOCK_BOOTTIME)


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def seconds_asleep() -> float:
    """Return for how long the machine has been suspended since it booted."""
    return uptime() - time.monotonic()


def counter(path: str, name: str) -> int | None:
    """Return one number from a file of `name number` lines, such as /proc/vmstat, or None."""
    try:
        with open(path) as file:
            for line in file:
                words = line.split()
                if words[0] == name:
                    return int(words[1])
    except OSError:
        pass
    return None


class CpuUse(NamedTuple):
    """How much CPU time a process has used, and whether it is using more."""

    ticks: int
    runs: bool  # It is on a CPU now, or waits for one.
    waits_for_a_disk: bool


def cpu_use(pid: int) -> CpuUse | None:
    """Return a process's use of the CPU, or None if there is no such process on this machine."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    ticks = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
    return CpuUse(ticks, runs=fields[_STATE] == b"R", waits_for_a_disk=fields[_STATE] == b"D")
