"""Which machine this is, and which boot."""

import functools
import os


def host_name() -> str:
    return os.uname().nodename


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read().decode().strip()


def has_only_amd_gpus() -> bool:
    amd, nvidia = ("/dev/kfd", "/sys/class/kfd"), ("/dev/nvidiactl", "/proc/driver/nvidia")
    return any(map(os.path.exists, amd)) and not any(map(os.path.exists, nvidia))
