"""The words for where a job stands. They are literals, since they are stored and shown as text."""

from typing import Literal, get_args

FinalState = Literal["succeeded", "failed", "cancelled", "skipped", "lost"]
State = Literal["queued", "held", "running", FinalState]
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
]
# What a failure's output points to: the program, its card, or the lack of a -G.
Blame = Literal["job", "device", "request"]

STATES: tuple[State, ...] = get_args(State)
FINAL: tuple[FinalState, ...] = get_args(FinalState)
WAITING: tuple[State, ...] = ("queued", "held")
UNFINISHED: tuple[State, ...] = (*WAITING, "running")
RETRYABLE: tuple[State, ...] = ("failed", "lost")
PUT_BACK: tuple[Cause, ...] = ("requeued", "preempted")  # Of an attempt alone.
ENDINGS: tuple[State, ...] = ("succeeded", "failed", "cancelled", "lost")  # Of an attempt.


def exit_status(state: State, exit_code: int | None, signal: int | None) -> int:
    """What `wait` and `run` exit with for this job."""
    if state == "succeeded":
        return 0
    return exit_code or (128 + signal if signal else 1)
