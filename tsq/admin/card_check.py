"""`tsq doctor --gpus`: real CUDA work on each card that nobody is using."""

import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Iterator

from tsq.admin.checks import Check, Status
from tsq.api.queue import Queue
from tsq.api.records import Gpu
from tsq.home import paths, settings
from tsq.sharing import canary
from tsq.version import __version__


def _try(gpu: Gpu, directory: str, seconds: float) -> Check:
    topic = f"CUDA {'-' if gpu.index is None else gpu.index}"
    card = f"{gpu.name}, {gpu.uuid}"
    if not gpu.uuid:
        return Check(topic, "problem", "it has never answered", "see dmesg; reset it or reboot")
    is_in_use = gpu.holders or gpu.jobs or gpu.state == "busy"
    give_up_at, invocation = time.monotonic() + seconds, None
    # The daemon's own canary may have the card for a moment.
    while not is_in_use and not invocation and time.monotonic() < give_up_at:
        invocation = canary.prepare(directory, gpu.uuid, gpu.index, gpu.memory_total, seconds)
        time.sleep(0 if invocation else 0.2)
    if not invocation:
        return Check(topic, "warning", f"not tried, as it is in use ({card})")
    began = time.monotonic()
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
            child.wait(seconds + 2)
        except subprocess.TimeoutExpired:  # It is stuck in the driver, and would never be reaped.
            child.kill()
        output.seek(0)
        said = output.read()
    timed_out, version = child.returncode is None, canary.last_answer(said).version
    found = canary.finding(said, child.returncode or 0, timed_out=timed_out, is_in_use=False)
    if found.verdict == "passed" and gpu.state == "quarantined":
        found = found._replace(mend=f"wait for it to come back, or run tsq gpus enable {gpu.index}")
    cuda = f", CUDA {version // 1000}.{version % 1000 // 10}" if version else ""
    how: Status = (
        "problem" if found.is_failure else "ok" if found.verdict == "passed" else "warning"
    )
    return Check(
        topic,
        how,
        f"{found.reason}, after {time.monotonic() - began:.1f}s ({card}{cuda})",
        found.mend,
    )


def _driver() -> str:
    try:
        with open("/proc/driver/nvidia/version", errors="replace") as file:
            return " ".join(file.readline().split())
    except OSError:
        return "no /proc/driver/nvidia/version"


def check_cards(home: paths.Home) -> Iterator[Check]:
    versions = f"tsq {__version__}, Python {platform.python_version()}, {platform.platform()}"
    yield Check("versions", "ok", f"{versions}; {_driver()}")
    report, seconds = Queue(home.path).gpu_report(), settings.load().gpu.probe_timeout
    if not report.gpus:
        yield Check(
            "CUDA", "problem", report.trouble or "the driver lists no GPU", "try nvidia-smi"
        )
    for gpu in report.gpus:
        yield _try(gpu, report.lease_directory, seconds)
