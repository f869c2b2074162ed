"""Translates between tsq's jobs and Slurm's options and states."""

import json
import math
import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from tsq.core.job.record import Outcome, Stop, Task
from tsq.core.job.states import Cause, FinalState
from tsq.core.text import to_bytes
from tsq.core.units import MINUTE

# The batch script's exit codes for a node that cannot see the attempt's directory, or this tsq. No
# outcome can be written then, so the exit code has to say why.
NO_DIRECTORY, NO_INSTALLATION = 96, 97

# sbatch's options that would hide a job from tsq or run it more than once, each with a hint.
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
_ENDED_STATES = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE"),
    *("PREEMPTED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL"),
}
# This variable holds a digest of each other one that sbatch was given, so that the runner can tell
# which of them the node has changed.
_GIVEN = "TSQ_SBATCH_ENV"
# sbatch and the runner need these variables as the daemon has them, and not as the job does.
_FROM_THE_DAEMON = re.compile(r"LD_|SLURM_CONF|SLURM_JWT|TSQ_SERVICE$")
# sbatch gets the daemon's library path, with a marker at its end. A prolog may add to that path.
# The runner then finds the marked part, and puts the job's own path in its place.
_LIBRARIES = "LD_LIBRARY_PATH"
_GIVEN_LIBRARIES = "TSQ_SBATCH_LIBRARIES"
_MARKER = "/dev/null/tsq"
# The batch script's shell changes these itself, so a change in them is not the node's.
_SHELLS_OWN = {"_", "OLDPWD", "PWD", "SHLVL"}
# To end before Slurm's time limit, a job gives up at most one part in so many of its `--timeout`.
_PARTS_OF_A_TIMEOUT = 20
_SECONDS_TO_KILL_AND_PUBLISH = 2


class _Verdict(NamedTuple):
    """What one of Slurm's final states means in tsq's terms."""

    state: FinalState
    cause: Cause | None
    reason: str


class SlurmJob(NamedTuple):
    """One job as squeue lists it."""

    id: str
    state: str
    exit_code: int | None
    node: str
    reason: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED_STATES


def check_option(option: str) -> str:
    """Return a value of `--sbatch` unchanged, or raise ValueError if it cannot be passed on."""
    flag = option.partition("=")[0]
    if not (flag.startswith("--") and flag.removeprefix("--").replace("-", "").isalnum()):
        raise ValueError(f"{option!r} is not one long option; write it as --sbatch=--mem=32G")
    for reserved, instead in _RESERVED.items():
        if reserved.startswith(flag):  # sbatch accepts any unique prefix.
            raise ValueError(f"{reserved} cannot be passed on; {instead}")
    return option


def minutes_asked_for(task: Task) -> int:
    """Return the task's `--timeout` as Slurm gets it, rounded up to whole minutes."""
    return math.ceil(task.timeout / MINUTE)


def time_to_stop(task: Task) -> float:
    """Return after how many seconds the runner should stop a job that has a `--timeout`.

    Slurm's own limit signals every process at once, so the runner's comes a little before it.
    Asking Slurm for more time instead would bar a job that wants all that its partition allows.
    """
    if any(each.startswith("--time=") for each in task.sbatch or ()):
        return task.timeout
    slurms_limit = minutes_asked_for(task) * MINUTE
    head_start = min(task.grace, task.timeout / _PARTS_OF_A_TIMEOUT)
    return min(task.timeout, slurms_limit - head_start)


def _digest(value: str) -> int:
    return zlib.crc32(to_bytes(value))


def _is_slurms(name: str) -> bool:
    """Return whether Slurm sets the variable with this name for each job that it runs."""
    return name.startswith(("SLURM_", "SLURMD_")) or name == "CUDA_VISIBLE_DEVICES"


def sbatch_environment(job: Mapping[str, str], daemon: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which to run sbatch.

    It is the job's, so that a prolog can build on that, except for the variables that sbatch and
    the runner need in order to start.
    """
    env = {
        name: value
        for name, value in job.items()
        if not (_FROM_THE_DAEMON.match(name) or _is_slurms(name) or name.startswith("SBATCH_"))
    }
    env |= {name: value for name, value in daemon.items() if _FROM_THE_DAEMON.match(name)}
    marked_libraries = f"{daemon.get(_LIBRARIES, '')}:{_MARKER}".lstrip(":")
    env[_LIBRARIES] = env[_GIVEN_LIBRARIES] = marked_libraries
    # The batch script's shell drops a name that is no identifier, which is not the node's doing.
    digests = {name: _digest(value) for name, value in env.items() if name.isidentifier()}
    return env | {_GIVEN: json.dumps(digests, separators=(",", ":"))}


def _changed_on_the_node(node: Mapping[str, str]) -> dict[str, str | None]:
    """Return the variables that differ from what sbatch was given. None marks a removed one."""
    digests = json.loads(node[_GIVEN])
    changed: dict[str, str | None] = {}
    for name in (digests.keys() | node.keys()) - _SHELLS_OWN - {_GIVEN}:
        if name not in node:
            changed[name] = None
        elif _digest(node[name]) != digests.get(name):
            changed[name] = node[name]
    return changed


def job_environment(
    submitter: Mapping[str, str | None], node: Mapping[str, str]
) -> dict[str, str | None]:
    """Return the submitter's environment, with all that Slurm and the node changed after sbatch.

    `node` is the environment in which the runner was started.
    """
    env = {name: value for name, value in submitter.items() if not _is_slurms(name)}
    env |= {name: value for name, value in node.items() if _is_slurms(name)}
    if _GIVEN in node:
        env |= _changed_on_the_node(node)
        libraries = env.get(_LIBRARIES) or ""
        if _MARKER in libraries:
            submitters_own = submitter.get(_LIBRARIES) or ""
            env[_LIBRARIES] = libraries.replace(node[_GIVEN_LIBRARIES], submitters_own).strip(":")
    if env.get("SLURM_NTASKS") == "1":
        # Under any other name, Lightning takes it that srun has started all its ranks.
        env["SLURM_JOB_NAME"] = "bash"
    return env


def longest_grace(kill_wait: float) -> float:
    """Return the most grace that a job can have when Slurm stops it.

    Slurm kills the runner after `kill_wait` seconds. By then the runner must have killed the job
    and written its outcome.
    """
    return max(kill_wait - _SECONDS_TO_KILL_AND_PUBLISH, kill_wait / 2)


def needs_slurms_word(result: Outcome) -> bool:
    """Return whether only Slurm can say why the attempt ended as its runner has recorded.

    To the runner, scancel, the time limit and preemption all look like the same signal.
    """
    is_unexplained = result.state == "failed" and result.signal is not None and not result.cause
    return result.interrupted or is_unexplained


def never_started(job: SlurmJob | None) -> bool:
    """Return whether squeue's line alone shows that no runner will have written anything."""
    return job is not None and (
        not job.node
        or job.exit_code in (NO_DIRECTORY, NO_INSTALLATION)
        or job.reason == "JobLaunchFailure"
    )


def _verdict(job: SlurmJob) -> _Verdict | None:
    """Return what the job's state says of its end, or None if it says no more than "it ended"."""
    where = job.node or "its node"
    verdicts = {
        "CANCELLED": _Verdict("cancelled", None, "cancelled through Slurm"),
        "TIMEOUT": _Verdict("failed", "timeout", "reached Slurm's time limit"),
        "DEADLINE": _Verdict("failed", "timeout", "missed its Slurm deadline"),
        "PREEMPTED": _Verdict("failed", None, "preempted by Slurm"),
        "OUT_OF_MEMORY": _Verdict(
            "failed", "host_oom", "went over its Slurm memory limit; see --ram"
        ),
        "NODE_FAIL": _Verdict("lost", "node_failure", f"Slurm gave up on {where}"),
        "BOOT_FAIL": _Verdict("failed", "launch", f"{where} failed to boot"),
    }
    return verdicts.get(job.state)


def _without_result(job: SlurmJob | None, started: bool, now: float) -> Outcome:
    """Return the outcome of an attempt whose runner wrote none. `job` is None if Slurm lost it."""
    if job is None:
        return Outcome("lost", now, reason="Slurm has forgotten it, and it left no result")
    if started:
        return Outcome("lost", now, "runner_died", f"Slurm says {job.state}, but it left no result")
    if job.exit_code == NO_DIRECTORY:
        why = "cannot see the queue's directory; put TSQ_HOME on a shared filesystem"
    elif job.exit_code == NO_INSTALLATION:
        why = "cannot run this tsq; install it on a shared filesystem"
    else:
        why = f"did not start it ({job.state}, {job.reason})"
    return Outcome("failed", now, "launch", f"{job.node or 'the node'} {why}")


def conclude(
    job: SlurmJob | None, result: Outcome | None, started: bool, stop: Stop | None, now: float
) -> Outcome:
    """Return the outcome of a job that Slurm is done with.

    The exit code comes from the runner's `result`, if there is one. The reason comes from Slurm,
    unless the runner knew it.
    """
    if result and not needs_slurms_word(result):
        return result
    outcome = result or _without_result(job, started, now)
    verdict = _verdict(job) if job else None
    if stop and (job is None or job.state == "CANCELLED"):
        verdict = _Verdict("cancelled", stop.cause if stop.then == "cancel" else None, stop.reason)
    if verdict is None:
        return outcome
    state = verdict.state
    if result and state == "lost":  # The runner saw the job end, so its end is known.
        state = "failed"
    return outcome._replace(state=state, cause=verdict.cause, reason=verdict.reason)
