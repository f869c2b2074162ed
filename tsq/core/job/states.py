"""Names a job's states and the causes of its end. They are stored and shown as this text."""

from typing import Literal, get_args

FinalState = Literal["succeeded", "failed", "cancelled", "skipped", "lost"]
State = Literal["queued", "held", "running", FinalState]
# Why an attempt ended, where tsq knows more than its exit status.
Cause = Literal[
    "launch",
    "timeout",
    "stalled",
    "gpu_idle",
    "fatal_output",
    "cuda_oom",
    "host_oom",
    "gpu_lost",
    "server_lost",
    "runner_died",
    "reboot",
    "node_failure",
    "requeued",
    "preempted",
    "stopped_early",
]
# What a failure's output points to: the program, its card, or the lack of a -G.
Blame = Literal["job", "device", "request"]

STATES: tuple[State, ...] = get_args(State)
FINAL: tuple[FinalState, ...] = get_args(FinalState)
WAITING: tuple[State, ...] = ("queued", "held")
UNFINISHED: tuple[State, ...] = (*WAITING, "running")
FAILURES: tuple[State, ...] = ("failed", "lost")
# These causes end only the attempt. Its job goes back to the queue.
PUT_BACK: tuple[Cause, ...] = ("requeued", "preempted")
# The states in which an attempt can end. Only a job can be skipped.
ENDINGS: tuple[State, ...] = ("succeeded", "failed", "cancelled", "lost")

_SIGNAL_BASE = 128  # A shell reports a death by signal N as 128 + N.


def exit_status(state: State, exit_code: int | None, signal: int | None) -> int:
    """Return the status with which `tsq wait` and `tsq run` exit for a job that ended so."""
    if state == "succeeded":
        return 0
    if exit_code:
        return exit_code
    if signal:
        return _SIGNAL_BASE + signal
    return 1
