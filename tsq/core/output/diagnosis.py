"""Says how a job ended, from its exit status and the end of its output."""

import re
import signal

from tsq.core.job.record import Outcome, Stop, Task
from tsq.core.job.states import Blame, Cause
from tsq.core.job.stopping import signal_name
from tsq.core.output import collisions
from tsq.core.output.debuggers import quit_a_debugger
from tsq.core.output.errors import Finding
from tsq.core.output.lines import lines_of, shorten
from tsq.core.output.root_cause import root_cause
from tsq.core.output.rules import SHORTAGES, SIGNAL_DESCRIPTIONS, Kind

_WHY_KILLED = ", by someone else or for want of memory"
# A shell whose child was killed exits with this plus the signal's number.
_SHELL_SIGNAL_BASE = 128
_ORDINARY_SIGNALS = range(1, 32)
# The exit codes for wrong usage, and for a program that a shell cannot run or cannot find.
_CODES_OF_A_BAD_COMMAND = (2, 126, 127)
# Some libraries abort or crash when an allocation fails.
_SIGNALS_AFTER_OOM = (signal.SIGABRT, signal.SIGSEGV)
_LAST_BYTES_SEARCHED = 8192
_NOBODY_TYPES = "it stopped in a debugger, where nobody can type; to debug it, use tsq run"


def judge(task: Task, ending: Outcome, stop: Stop | None, output: bytes) -> Outcome:
    """Complete an attempt's outcome with its state, cause, reason and blame.

    `ending` has the exit status, and `stop` says why tsq stopped the job, if it did.
    """
    if stop and stop.cause != "fatal_output":
        return ending._replace(state=stop.state, cause=stop.cause, reason=stop.reason)
    if not (stop or task.waiter) and quit_a_debugger(output[-_LAST_BYTES_SEARCHED:], ending):
        # `python -m pdb` then exits with 0, though the program has not run.
        return ending._replace(state="failed", reason=_NOBODY_TYPES, blame="job")
    if ending.exit_code == 0 and not stop:
        return ending._replace(state="succeeded")

    error = root_cause(lines_of(output))
    is_gpu_oom = error is not None and _is_gpu_oom(task, error)
    cause: Cause | None
    if stop:  # The output matched --fail-fast or --fail-on.
        cause = "cuda_oom" if is_gpu_oom else stop.cause
        reason = _describe_error(task, error) if error and task.fail_fast else stop.reason
    else:
        could_be_of_oom = ending.signal is None or ending.signal in _SIGNALS_AFTER_OOM
        cause = "cuda_oom" if is_gpu_oom and could_be_of_oom else None
        collision = collisions.explanation(error.line.text, output) if error else None
        reason = collision or _describe_ending(task, ending, error)
    blame = _blame(task, error, ending.exit_code)
    return ending._replace(state="failed", cause=cause, reason=reason, blame=blame)


def shows_a_sigkill(ending: Outcome, output: bytes) -> bool:
    """Tell whether SIGKILL ended the job, or a child that a shell, launcher or DataLoader ran."""
    if ending.signal == signal.SIGKILL or ending.exit_code == _SHELL_SIGNAL_BASE + signal.SIGKILL:
        return True
    last_output = output[-_LAST_BYTES_SEARCHED:]
    return bool(re.search(rb"\bKilled\b|SIGKILL|exitcode ?: -9\b", last_output))


def _is_gpu_oom(task: Task, error: Finding) -> bool:
    return error.kind is Kind.GPU_OOM or (error.kind is Kind.OOM and task.gpus > 0)


def _describe_ending(task: Task, ending: Outcome, error: Finding | None) -> str:
    """Return the reason for the failure of a job that tsq did not stop."""
    if ending.signal:
        killed = f"killed by {signal_name(ending.signal)}"
        if ending.signal == signal.SIGKILL:
            return killed + _WHY_KILLED
        if error and not error.signal:
            return f"{killed}: {_describe_error(task, error)}"
        return killed
    if error:
        return _describe_error(task, error)
    code = ending.exit_code or 0
    number = code - _SHELL_SIGNAL_BASE
    if number in _ORDINARY_SIGNALS:
        return f"exited with code {code}, as a shell does after {signal_name(number)}"
    return f"exited with code {code}"


def _describe_error(task: Task, error: Finding) -> str:
    """Return the error's own words, or plainer ones where tsq has them."""
    text = error.line.text
    if error.signal:
        return _describe_death(text, error.signal)
    if error.kind is Kind.NO_GPU and not task.gpus:
        return "no GPU was requested; add -G 1"
    if "CUDA out of memory" in text:
        return shorten(text[text.index("CUDA out of memory") :])
    if error.kind is Kind.HOST_OOM and "memory" not in error.words.lower():
        return shorten(f"out of host memory: {error.words}")
    return error.words


def _describe_death(line: str, signal_as_printed: str) -> str:
    """Say which of the job's processes was killed, as in "rank 3 was killed by SIGSEGV"."""
    if signal_as_printed.isdigit():
        name = signal_name(int(signal_as_printed))
    else:
        name = SIGNAL_DESCRIPTIONS.get(signal_as_printed, signal_as_printed)
    if rank := re.search(r"local_rank: (\d+)", line):
        victim = f"rank {rank[1]}"
    elif "DataLoader" in line:
        victim = "a DataLoader worker"
    else:
        victim = "one of its processes"
    why = _WHY_KILLED if name == "SIGKILL" else ""
    return f"{victim} was killed by {name}{why}"


def _blame(task: Task, error: Finding | None, exit_code: int | None) -> Blame | None:
    """Return what the failure points to, or None if that could be either the job or its card."""
    if error:
        if error.kind is Kind.NO_GPU:
            return "device" if task.gpus else "request"
        if error.kind is Kind.DEVICE:
            return "device"
        if error.kind in SHORTAGES:
            return "job"
        if re.search(r"(?i)cuda|cudnn|cublas|gpu|nccl", error.line.text):
            return None
        if error.kind is Kind.EXCEPTION:
            return "job"
    return "job" if exit_code in _CODES_OF_A_BAD_COMMAND else None
