"""Prepares a canary, the process that tries CUDA on one card, and reads its answer.

The daemon and the doctor both use this, and each starts the process in its own way.
"""

import json
import os
import signal
from typing import NamedTuple

from tsq.core.gpu import canary
from tsq.core.gpu.cards import is_known_to_cuda, lease_units
from tsq.core.stored import unpack
from tsq.home import programs
from tsq.sharing import leases

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class Invocation(NamedTuple):
    """All that it takes to start a canary."""

    argv: list[str]
    env: dict[str, str]
    lease: int  # A descriptor for it to inherit, so one that is stuck in the driver keeps the card.


def prepare(
    directory: str, uuid: str, index: int | None, memory: int | None, seconds: float
) -> Invocation | None:
    """Lease a card for a canary, and return how to start it. Return None if there is no room.

    It takes an idle card whole. On a shared card it takes one unit, beside the jobs.
    """
    capacity = lease_units(memory or 0)
    lease = leases.take(directory, uuid, canary.LEASE_ID, leases.WHOLE_CARD, capacity)
    if lease is None:
        lease = leases.take(directory, uuid, canary.LEASE_ID, units=1, capacity=capacity)
    if lease is None:
        return None
    visible = uuid if is_known_to_cuda(uuid) else str(index)
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return Invocation(programs.command("tsq.probe.canary", uuid, str(seconds)), env, lease)


def last_answer(output: str) -> canary.Answer:
    """Return the last answer in a canary's output, or an empty one if it gave none."""
    *whole_lines, _unfinished = output.split("\n")
    # The driver's libraries may print lines of their own.
    answers = [line for line in whole_lines if line.startswith('{"call":')]
    if not answers:
        return canary.Answer()
    return unpack(canary.Answer, json.loads(answers[-1]))


def finding(output: str, status: int, *, timed_out: bool, is_in_use: bool) -> canary.Finding:
    """Judge a card by its canary's output and `status`, which is -N for a death by signal N."""
    killed_by = -status if status < 0 else None
    ending: canary.Ending
    if timed_out or killed_by == signal.SIGALRM:
        ending = "timed out"
    elif killed_by in _CRASHES:
        ending = "crashed"
    else:
        ending = "exited"  # Or someone else has killed it, which says nothing of the card.
    return canary.judge(last_answer(output), ending, is_in_use)
