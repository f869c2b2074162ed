"""Says how a job ended, from its exit status and the end of its output."""

import re
import signal

from tsq.core.job.record import Outcome, Stop, Task
from tsq.core.job.states import Blame, Cause
from tsq.core.job.stopping import signal_name
from tsq.core.output.errors import Finding
from tsq.core.output.lines import lines_of, shorten
from tsq.core.output.root_cause import root_cause
from tsq.core.output.rules import SHORTAGES, Kind

_WHY_KILLED = ", by someone else or for want of memory"
_AS_SHELLS_SAY = {
    "Killed": "SIGKILL",
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Aborted": "SIGABRT",
    "Illegal instruction": "SIGILL",
}


def _words(task: Task, finding: Finding) -> str:
    if said := finding.signal:
        name = signal_name(int(said)) if said.isdigit() else _AS_SHELLS_SAY.get(said, said)
        rank = re.search(r"local_rank: (\d+)", finding.line.text)
        who = "a DataLoader worker" if "DataLoader" in finding.line.text else "one of its processes"
        why = _WHY_KILLED * (name == "SIGKILL")
        return f"{f'rank {rank[1]}' if rank else who} was killed by {name}{why}"
    if finding.kind is Kind.NO_GPU and not task.gpus:
        return "no GPU was requested; add -G 1"
    if (at := finding.line.text.find("CUDA out of memory")) >= 0:
        return shorten(finding.line.text[at:])
    if finding.kind is Kind.HOST_OOM and "memory" not in finding.words.lower():
        return shorten(f"out of host memory: {finding.words}")
    return finding.words


def _explain(task: Task, ending: Outcome, finding: Finding | None) -> str:
    if ending.signal:
        killed = f"killed by {signal_name(ending.signal)}"
        if ending.signal == signal.SIGKILL:
            return killed + _WHY_KILLED
        return f"{killed}: {_words(task, finding)}" if finding and not finding.signal else killed
    if finding:
        return _words(task, finding)
    code = ending.exit_code or 0
    likely = f", as a shell does after {signal_name(code - 128)}" if 128 < code < 160 else ""
    return f"exited with code {code}{likely}"


def _blame(task: Task, finding: Finding | None, exit_code: int | None) -> Blame | None:
    """None if it could be either the job or its card."""
    if finding and finding.kind is Kind.NO_GPU:
        return "device" if task.gpus else "request"
    if finding and finding.kind is Kind.DEVICE:
        return "device"
    if finding and finding.kind in SHORTAGES:
        return "job"
    if finding and re.search(r"(?i)cuda|cudnn|cublas|gpu|nccl", finding.line.text):
        return None
    # The codes for wrong usage, and for a program that a shell cannot run.
    is_the_jobs = exit_code in (2, 126, 127) or (finding and finding.kind is Kind.EXCEPTION)
    return "job" if is_the_jobs else None


def judge(task: Task, ending: Outcome, stop: Stop | None, output: bytes) -> Outcome:
    """Fill in the state, cause and reason."""
    if stop and stop.cause != "fatal_output":
        return ending._replace(state=stop.state, cause=stop.cause, reason=stop.reason)
    if ending.exit_code == 0 and not stop:
        return ending._replace(state="succeeded")
    finding = root_cause(lines_of(output))
    kind = finding.kind if finding else None
    is_gpu_oom = kind is Kind.GPU_OOM or (kind is Kind.OOM and task.gpus > 0)
    ending = ending._replace(state="failed", blame=_blame(task, finding, ending.exit_code))
    if stop:
        reason = _words(task, finding) if finding and task.fail_fast else stop.reason
        return ending._replace(cause="cuda_oom" if is_gpu_oom else stop.cause, reason=reason)
    # Some libraries abort or crash on a failed allocation.
    died_of_it = is_gpu_oom and ending.signal in (None, signal.SIGABRT, signal.SIGSEGV)
    cause: Cause | None = "cuda_oom" if died_of_it else None
    return ending._replace(cause=cause, reason=_explain(task, ending, finding))


def shows_a_sigkill(ending: Outcome, output: bytes) -> bool:
    """Of the job itself, or as a shell, a launcher or a DataLoader tells of one."""
    is_told = re.search(rb"\bKilled\b|SIGKILL|exitcode ?: -9\b", output[-8192:])
    return (
        ending.signal == signal.SIGKILL or ending.exit_code == 128 + signal.SIGKILL or bool(is_told)
    )
