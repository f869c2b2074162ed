"""Finds the line that matters in a job's output, and says how a job ended."""

import re
import signal
from collections.abc import Iterable
from typing import NamedTuple

from tsq.core.job.record import Outcome, Stop, Task
from tsq.core.job.states import Blame, Cause, FinalState
from tsq.core.text import inert

_LINES_READ = 400
_LINE_WIDTH = 240
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_RANK = r"(?:\[(?:rank|default)\d+\]: ?)?"

# The first kind that matches a line wins.
_KINDS = {
    "oom": (
        r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY"
        r"|CUBLAS_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation|RESOURCE_EXHAUSTED: Out of memory"
    ),
    "no_gpu": (
        r"No CUDA GPUs are available|no CUDA-capable device|CUDA_ERROR_NO_DEVICE"
        r"|Found no NVIDIA driver|torch\.cuda\.is_available\(\) is False"
        r"|^ *assert .*cuda\.is_available"
    ),
    "device": (
        r"CUDA unknown error|CUDA driver initialization failed|GPU is lost|uncorrectable ECC"
        r"|CUDA error: (?:unknown error|unspecified launch failure|initialization error)"
        r"|busy or unavailable|Unable to determine the device handle"
        r"|error from cudaGetDeviceCount|CUDA_ERROR_(?:UNKNOWN|ECC_UNCORRECTABLE|NOT_INITIALIZED)"
    ),
    "cuda": r"CUDA error: |device-side assert triggered|CUDNN_STATUS_\w*(?:FAILED|ERROR)",
    # These two follow another process's death, so they matter only when nothing else was printed.
    "peer": (
        r"NCCL error|nccl[A-Z]\w+Error|Watchdog caught collective operation timeout"
        r"|DistBackendError|DistNetworkError|gloo.*Connection (?:closed|reset) by peer"
    ),
    "launcher": r"ChildFailedError|CalledProcessError|failed \(exitcode: -?\d+\) local_rank",
    "exception": (
        rf"^{_RANK}(?:\w+\.)*(?:[A-Z]\w*(?:Error|Exception)|Exception|KeyboardInterrupt)(?::|$)"
    ),
}
_PATTERNS = {kind: re.compile(source) for kind, source in _KINDS.items()}
_TRACEBACK = r"Traceback \(most recent call last\):"
_FRAME = re.compile(rf'{_RANK} +File ".*", line \d+')
_UNINDENTED = re.compile(rf"(?>{_RANK})[A-Za-z_][\w.<>]*(?::|$)")

FATAL = "|".join([_TRACEBACK, *(_KINDS[kind] for kind in _KINDS if kind != "exception")])


class Finding(NamedTuple):
    kind: str
    line: str


def lines_of(output: bytes) -> list[str]:
    text = _ESCAPES.sub("", output.decode("utf-8", "replace"))
    return [line[:2000].rstrip() for line in text.splitlines() if line.strip()]


def shorten(line: str) -> str:
    line = inert(line.strip())
    return line if len(line) <= _LINE_WIDTH else line[: _LINE_WIDTH - 1] + "…"


def classify(line: str) -> str | None:
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(line)), None)


def diagnose(lines: Iterable[str]) -> Finding | None:
    """The last error of the job's own; failing that, the first that another rank caused."""
    own, secondary, in_traceback = None, None, False
    for line in list(lines)[-_LINES_READ:]:
        kind = classify(line)
        if _FRAME.match(line):
            in_traceback = True
        elif in_traceback and _UNINDENTED.match(line):
            kind, in_traceback = kind or "exception", False
        if kind in ("peer", "launcher"):
            secondary = secondary or Finding(kind, shorten(line))
        elif kind and not (own and own.kind == "no_gpu" and "AssertionError" in line):
            own = Finding(kind, shorten(line))
    return own or secondary


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _explain(task: Task, ending: Outcome, finding: Finding | None) -> str:
    if ending.signal:
        killed = f"killed by {signal_name(ending.signal)}"
        if ending.signal == signal.SIGKILL:
            return f"{killed}, by someone else or for want of memory"
        return f"{killed}: {finding.line}" if finding else killed
    if finding is None:
        code = ending.exit_code or 0
        likely = f", as a shell does after {signal_name(code - 128)}" if 128 < code < 160 else ""
        return f"exited with code {code}{likely}"
    if finding.kind == "no_gpu" and not task.gpus:
        return "no GPU was requested; add -G 1"
    if finding.kind == "oom" and "CUDA out of memory" in finding.line:
        return finding.line[finding.line.index("CUDA out of memory") :]
    return finding.line


def _blame(task: Task, finding: Finding | None, exit_code: int | None) -> Blame | None:
    """Whether the job or its card is at fault; None if it could be either."""
    if finding is None:
        # The codes for wrong usage, and for a program that a shell cannot run.
        return "job" if exit_code in (2, 126, 127) else None
    if finding.kind == "no_gpu" and not task.gpus:
        return "request"
    if finding.kind in ("device", "no_gpu"):
        return "device"
    is_about_gpus = re.search(r"(?i)cuda|cudnn|cublas|gpu", finding.line)
    return (
        "job"
        if finding.kind == "oom" or (finding.kind == "exception" and not is_about_gpus)
        else None
    )


def judge(task: Task, ending: Outcome, stop: Stop | None, output: bytes) -> Outcome:
    """Fill in the state, cause and reason, given the exit status and the end of the output."""
    if stop and stop.cause != "fatal_output":
        state: FinalState = "cancelled" if stop.then == "cancel" else "failed"
        return ending._replace(state=state, cause=stop.cause, reason=stop.reason)
    if ending.exit_code == 0 and not stop:
        return ending._replace(state="succeeded")
    finding = diagnose(lines_of(output))
    kind = finding.kind if finding else None
    ending = ending._replace(state="failed", blame=_blame(task, finding, ending.exit_code))
    if stop:
        reason = finding.line if finding and task.fail_fast else stop.reason
        return ending._replace(cause="cuda_oom" if kind == "oom" else stop.cause, reason=reason)
    out_of_memory = kind == "oom" and ending.signal in (None, signal.SIGABRT)
    cause: Cause | None = "cuda_oom" if out_of_memory else None
    return ending._replace(cause=cause, reason=_explain(task, ending, finding))
