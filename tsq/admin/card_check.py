"""Runs real CUDA work on each card that nobody is using, for `tsq doctor --gpus`."""

import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Iterator

from tsq.admin.checks import Check
from tsq.api.queue import Queue
from tsq.api.records import Gpu
from tsq.home import paths, settings
from tsq.sharing import canary
from tsq.version import __version__

_RETRY_EVERY = 0.2  # Seconds.
_TIME_TO_EXIT = 2  # Seconds that the canary gets beyond its own limit.


def _lease_for_canary(gpu: Gpu, directory: str, seconds: float) -> canary.Invocation | None:
    """Lease a card, and return how to run the canary on it. Return None if it is in use."""
    if not gpu.uuid or gpu.holders or gpu.jobs or gpu.state == "busy":
        return None
    give_up_at = time.monotonic() + seconds
    while time.monotonic() < give_up_at:
        if invocation := canary.prepare(directory, gpu.uuid, gpu.index, gpu.memory_total, seconds):
            return invocation
        time.sleep(_RETRY_EVERY)  # The daemon's own canary may have the card for a moment.
    return None


def _run_canary(invocation: canary.Invocation, seconds: float) -> tuple[str, int | None]:
    """Return what the canary printed, and its exit code, which is None if it ran out of time."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(
            invocation.argv,
            env=invocation.env,
            stdout=output,
            stderr=output,
            pass_fds=[invocation.lease],
        )
        os.close(invocation.lease)
        try:
            child.wait(seconds + _TIME_TO_EXIT)
        except subprocess.TimeoutExpired:  # It is stuck in the driver, and would never be reaped.
            child.kill()
        output.seek(0)
        return output.read(), child.returncode


def _cuda_version(number: int) -> str:
    """Write the driver's number for a version of CUDA: 12040 is 12.4."""
    major, rest = divmod(number, 1000)
    return f"{major}.{rest // 10}"


def _check_card(gpu: Gpu, directory: str, seconds: float) -> Check:
    topic = f"CUDA {gpu.number or '-'}"
    card = f"{gpu.name}, {gpu.uuid}"
    if not gpu.uuid:
        return Check(topic, "problem", "it has never answered", "see dmesg; reset it or reboot")
    invocation = _lease_for_canary(gpu, directory, seconds)
    if invocation is None:
        return Check(topic, "warning", f"not tried, as it is in use ({card})")
    began = time.monotonic()
    said, exit_code = _run_canary(invocation, seconds)
    found = canary.finding(said, exit_code or 0, timed_out=exit_code is None, is_in_use=False)
    if version := canary.last_answer(said).version:
        card += f", CUDA {_cuda_version(version)}"
    detail = f"{found.reason}, after {time.monotonic() - began:.1f}s ({card})"
    if found.is_failure:
        return Check(topic, "problem", detail, found.mend)
    if found.verdict != "passed":
        return Check(topic, "warning", detail, found.mend)
    if gpu.state == "quarantined":
        mend = f"wait for it to come back, or run tsq gpus enable {gpu.number}"
        return Check(topic, "ok", detail, mend)
    return Check(topic, "ok", detail, found.mend)


def _driver_version() -> str:
    try:
        with open("/proc/driver/nvidia/version", errors="replace") as file:
            return " ".join(file.readline().split())
    except OSError:
        return "no /proc/driver/nvidia/version"


def check_cards(home: paths.Home) -> Iterator[Check]:
    """Yield the versions that a bug report needs, and then a check of each card."""
    versions = f"tsq {__version__}, Python {platform.python_version()}, {platform.platform()}"
    yield Check("versions", "ok", f"{versions}; {_driver_version()}")
    report = Queue(home.path).gpu_report()
    seconds = settings.load().gpu.probe_timeout
    if not report.gpus:
        yield Check(
            "CUDA", "problem", report.trouble or "the driver lists no GPU", "try nvidia-smi"
        )
    for gpu in report.gpus:
        if gpu.state != "partitioned":  # Its instances are tried in its place.
            yield _check_card(gpu, report.lease_directory, seconds)
