"""Translates between tsq's jobs and Slurm's options and states."""

import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsq.core.job.record import Outcome, Stop, Task
from tsq.core.job.states import Cause, FinalState
from tsq.core.text import to_bytes
from tsq.core.units import MIB

# The batch script cannot write a result when it cannot see these, so its exit code says it.
NO_DIRECTORY, NO_INSTALLATION = 96, 97

# Options that would hide a job from tsq, or run it more than once.
_RESERVED = {
    "--array": "use --param",
    "--chdir": "use --cwd",
    "--clusters": "tsq watches one cluster",
    "--dependency": "use --after",
    "--error": "tsq writes the log",
    "--export": "use --env",
    "--job-name": "use --name",
    "--output": "tsq writes the log",
    "--quiet": "tsq needs the job's id",
    "--requeue": "use --retries",
    "--test-only": "use --dry-run",
    "--wait": "use tsq wait",
    "--wrap": "use --shell",
}
_ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE"),
    *("PREEMPTED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL"),
}
# Holds a digest of each variable that sbatch was given.
_GIVEN = "TSQ_SBATCH_ENV"
_DAEMONS = re.compile(r"LD_|SLURM_CONF|SLURM_JWT|TSQ_SERVICE$")
# sbatch gets the daemon's libraries, marked, so that the job's can take their place in whatever a
# prolog makes of them.
_LIBRARIES, _GIVEN_LIBRARIES, _MARKER = "LD_LIBRARY_PATH", "TSQ_SBATCH_LIBRARIES", "/dev/null/tsq"
_SHELLS_OWN = {"_", "OLDPWD", "PWD", "SHLVL"}
_Verdict = tuple[FinalState, Cause | None, str]


class SlurmJob(NamedTuple):
    """A line of squeue."""

    id: str
    state: str
    exit_code: int | None
    node: str
    reason: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def check_option(option: str) -> str:
    flag = option.partition("=")[0]
    if not (flag.startswith("--") and flag[2:].replace("-", "").isalnum()):
        raise ValueError(f"{option!r} is not one long option; write it as --sbatch=--mem=32G")
    for reserved, instead in _RESERVED.items():
        if reserved.startswith(flag):  # sbatch accepts any unique prefix.
            raise ValueError(f"{reserved} cannot be passed on; {instead}")
    return option


def sbatch_options(task: Task, site_options: Sequence[str]) -> list[str]:
    options = [*site_options, "--nodes=1", "--ntasks=1"]
    if task.gpus:
        options.append(f"--gres=gpu:{task.gpus}")
    if task.slots:
        options.append(f"--cpus-per-task={task.slots}")
    if task.ram:
        options.append(f"--mem={math.ceil(task.ram / MIB)}M")
    if task.timeout:
        options.append(f"--time={math.ceil(task.timeout / 60)}")
    return [*options, *(task.sbatch or ())]


def time_to_stop(task: Task) -> float:
    """Slurm's limit signals every process at once, so the runner's comes a little before it.

    Asking Slurm for more time instead would bar a job that wants all that its partition allows.
    """
    if any(each.startswith("--time=") for each in task.sbatch or ()):
        return task.timeout
    return min(task.timeout, 60 * math.ceil(task.timeout / 60) - min(task.grace, task.timeout / 20))


def _digest(value: str) -> int:
    return zlib.crc32(to_bytes(value))


def _is_slurms(name: str) -> bool:
    return name.startswith(("SLURM_", "SLURMD_")) or name == "CUDA_VISIBLE_DEVICES"


def sbatch_environment(job: Mapping[str, str], daemon: Mapping[str, str]) -> dict[str, str]:
    """The job's, for a prolog to build on, but for what sbatch and the runner need to start."""
    env = {
        name: value
        for name, value in job.items()
        if not (_DAEMONS.match(name) or _is_slurms(name) or name.startswith("SBATCH_"))
    }
    env |= {name: value for name, value in daemon.items() if _DAEMONS.match(name)}
    env[_LIBRARIES] = env[_GIVEN_LIBRARIES] = f"{daemon.get(_LIBRARIES, '')}:{_MARKER}".lstrip(":")
    # The batch script's shell drops the other names.
    digests = {name: _digest(value) for name, value in env.items() if name.isidentifier()}
    return env | {_GIVEN: json.dumps(digests, separators=(",", ":"))}


def job_environment(
    submitter: Mapping[str, str | None], node: Mapping[str, str]
) -> dict[str, str | None]:
    """The submitter's, with whatever Slurm and the node have changed since sbatch."""
    env = {name: value for name, value in submitter.items() if not _is_slurms(name)}
    env |= {name: value for name, value in node.items() if _is_slurms(name)}
    if _GIVEN in node:
        given = json.loads(node[_GIVEN])
        for name in (given.keys() | node.keys()) - _SHELLS_OWN - {_GIVEN}:
            if name not in node or _digest(node[name]) != given.get(name):
                env[name] = node.get(name)
        if _MARKER in (libraries := env.get(_LIBRARIES) or ""):
            theirs = libraries.replace(node[_GIVEN_LIBRARIES], submitter.get(_LIBRARIES) or "")
            env[_LIBRARIES] = theirs.strip(":")
    if env.get("SLURM_NTASKS") == "1":
        # Under any other name, Lightning takes it that srun has started all its ranks.
        env["SLURM_JOB_NAME"] = "bash"
    return env


def longest_grace(kill_wait: float) -> float:
    """Leaves the runner time to kill, and to write the result, before Slurm kills the runner."""
    return max(kill_wait - 2, kill_wait / 2)


def needs_slurms_word(result: Outcome) -> bool:
    """scancel, the time limit and preemption all look like the same signal from inside."""
    is_unexplained = result.state == "failed" and result.signal is not None and not result.cause
    return result.interrupted or is_unexplained


def never_started(job: SlurmJob | None) -> bool:
    """Whether Slurm's word alone shows that no runner will have written anything."""
    return job is not None and (
        not job.node
        or job.exit_code in (NO_DIRECTORY, NO_INSTALLATION)
        or job.reason == "JobLaunchFailure"
    )


def _verdict(job: SlurmJob) -> _Verdict | None:
    where = job.node or "its node"
    verdicts: dict[str, _Verdict] = {
        "CANCELLED": ("cancelled", None, "cancelled through Slurm"),
        "TIMEOUT": ("failed", "timeout", "reached Slurm's time limit"),
        "DEADLINE": ("failed", "timeout", "missed its Slurm deadline"),
        "PREEMPTED": ("failed", None, "preempted by Slurm"),
        "OUT_OF_MEMORY": ("failed", "host_oom", "went over its Slurm memory limit; see --ram"),
        "NODE_FAIL": ("lost", "node_failure", f"Slurm gave up on {where}"),
        "BOOT_FAIL": ("failed", "launch", f"{where} failed to boot"),
    }
    return verdicts.get(job.state)


def _without_result(job: SlurmJob | None, started: bool, now: float) -> Outcome:
    if job is None:
        return Outcome("lost", now, reason="Slurm has forgotten it, and it left no result")
    if started:
        return Outcome("lost", now, "runner_died", f"Slurm says {job.state}, but it left no result")
    reasons = {
        NO_DIRECTORY: "cannot see the queue's directory; put TSQ_HOME on a shared filesystem",
        NO_INSTALLATION: "cannot run this tsq; install it on a shared filesystem",
    }
    why = reasons.get(job.exit_code or 0, f"did not start it ({job.state}, {job.reason})")
    return Outcome("failed", now, "launch", f"{job.node or 'the node'} {why}")


def conclude(
    job: SlurmJob | None, result: Outcome | None, started: bool, stop: Stop | None, now: float
) -> Outcome:
    """Once Slurm is done with a job: the exit code is the runner's, and the reason Slurm's."""
    if result and not needs_slurms_word(result):
        return result
    outcome = result or _without_result(job, started, now)
    verdict = _verdict(job) if job else None
    if stop and (job is None or job.state == "CANCELLED"):
        verdict = ("cancelled", None, stop.reason)
    if verdict is None:
        return outcome
    state, cause, reason = verdict
    return outcome._replace(
        state="failed" if result and state == "lost" else state, cause=cause, reason=reason
    )
