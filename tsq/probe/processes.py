"""Lists the processes on a card, and finds out whose each one is."""

import os
import pwd
from typing import Any

import psutil
import pynvml

from tsq.core.gpu.cards import GpuProcess
from tsq.core.text import inert
from tsq.home.programs import RUNNER
from tsq.probe.calls import CardProblem, describe, first_supported

_RETRIES_OF_A_GROWING_LIST = 3


def processes_on(handle: Any) -> list[GpuProcess]:
    """Return each process that draws or computes on a card. One that does both is listed once."""
    try:
        graphics = _memory_by_pid(handle, "Graphics")
        compute = _memory_by_pid(handle, "MPSCompute") | _memory_by_pid(handle, "Compute")
    except pynvml.NVMLError_Unknown as error:
        # The card has just answered other calls, so it is not lost.
        raise CardProblem(None, f"its processes cannot be listed: {describe(error)}") from None
    return [
        _identified(GpuProcess(pid, memory, compute=pid in compute, graphics=pid in graphics))
        for pid, memory in (graphics | compute).items()
    ]


def _memory_by_pid(handle: Any, kind: str) -> dict[int, int | None]:
    return {process.pid: process.usedGpuMemory for process in _process_list(handle, kind)}


def _process_list(handle: Any, kind: str) -> list[Any]:
    """Ask NVML for one of its lists of processes: "Graphics", "Compute" or "MPSCompute"."""
    newer = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v3")
    older = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v2")
    for _ in range(_RETRIES_OF_A_GROWING_LIST):
        try:
            return first_supported(handle, newer, older) or []
        except pynvml.NVMLError_InsufficientSize:
            continue  # The list grew after the binding had asked for its size.
    return first_supported(handle, newer, older) or []


def _identified(listed: GpuProcess) -> GpuProcess:
    """Add what /proc says of a process. It says nothing of one in another pid namespace."""
    try:
        process = psutil.Process(listed.pid)
        uid = process.uids().real
        program = inert(process.name())
        argv = process.cmdline()
        runner = next((each.pid for each in process.parents() if each.name() == RUNNER), None)
    except (psutil.Error, ValueError, OverflowError):
        return listed
    is_python = bool(argv) and os.path.basename(argv[0]).startswith("python")
    return listed._replace(
        uid=uid, user=_user_name(uid), program=program, runner=runner, is_python=is_python
    )


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
