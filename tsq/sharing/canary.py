"""How the daemon and the doctor start a canary, and read its answer."""

import json
import os
import signal
from typing import NamedTuple

from tsq.core.gpu import canary
from tsq.core.gpu.cards import lease_units
from tsq.core.stored import unpack
from tsq.home import programs
from tsq.sharing import leases

_CRASHES = signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE


class Order(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    lease: int  # For the canary to inherit. One that is stuck in the driver keeps the card.


def prepare(
    directory: str, uuid: str, index: int | None, memory: int | None, seconds: float
) -> Order | None:
    """None while a job has the whole card. On a shared one, it takes its place beside the jobs."""
    units = lease_units(memory or 0)
    lease = leases.take(directory, uuid, canary.LEASE_ID, 0, units)
    if lease is None and (lease := leases.take(directory, uuid, canary.LEASE_ID, 1, units)) is None:
        return None
    visible = uuid if uuid.startswith("GPU-") else str(index)
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return Order(programs.command("tsq.probe.canary", uuid, str(seconds)), env, lease)


def last_answer(output: str) -> canary.Answer:
    """The driver's libraries may print too."""
    lines = [line for line in output.split("\n")[:-1] if line.startswith('{"call":')]
    return unpack(canary.Answer, json.loads(lines[-1])) if lines else canary.Answer()


def finding(output: str, status: int, *, timed_out: bool, is_in_use: bool) -> canary.Finding:
    """One that someone else has killed says nothing of the card."""
    ending: canary.Ending = "crashed" if -status in _CRASHES else "exited"
    if timed_out or -status == signal.SIGALRM:
        ending = "timed out"
    return canary.judge(last_answer(output), ending, is_in_use)
