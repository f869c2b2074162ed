"""`exec`: works out how to run a command beside a job. The job's runner ends it with the job."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from tsq.attempt.directory import Attempt, Summary
from tsq.client.index import read_index
from tsq.client.status import current, pick_one, shown_state
from tsq.core.errors import TsqError
from tsq.home import contexts
from tsq.home.paths import Home
from tsq.home.programs import TOKEN
from tsq.linux import files
from tsq.runner import beside
from tsq.runner.environment import environment, with_placeholders_filled
from tsq.runner.snapshot import SnapshotUse

# These describe the terminal and the login of whoever is typing now.
_THE_CALLERS = (
    "TERM",
    "COLORTERM",
    "TMUX",
    "TMUX_PANE",
    "STY",
    "DISPLAY",
    "SSH_AUTH_SOCK",
    "SSH_TTY",
)
# The job has its port and its result file in use.
_THE_JOBS_ALONE = ("TSQ_RESULT", "TSQ_TRACK", "MASTER_PORT", "PET_MASTER_PORT")


class ExecPlan(TypedDict):
    job: int
    attempt: int
    argv: list[str]
    cwd: str
    env: dict[str, str]


def plan_exec(
    home: Home,
    *,
    job: int | str,
    command: Sequence[str],
    env: Mapping[str, str],
    has_terminal: bool,
) -> ExecPlan:
    """Return how to run the command with a running job's directory, variables and cards."""
    with read_index(home) as index:
        record = current(home, index, pick_one(index, job))
    attempt = Attempt.of(home, record)
    if (state := shown_state(home, record)) != "running":
        raise TsqError(
            f"job {record.id} is not running, but {state}; for a shell, use tsq run bash"
        )
    spec = attempt.spec()
    context = contexts.load(home, spec.task.context) if spec else None
    if not (spec and context):
        raise TsqError(f"the files of job {record.id} in {attempt.path} cannot be read")

    port = (attempt.summary() or Summary()).port
    is_elsewhere = spec.task.traits.has_own_queue
    # On a node, srun adds the variables that name the job's cards.
    here = spec._replace(task=spec.task._replace(backend="local"))
    variables = environment(here, context, port, home)
    if spec.task.has_placeholders:
        _, variables = with_placeholders_filled(spec, variables, port, paths={})
    variables = SnapshotUse(home, spec).variables_beside(variables)
    for name in (*_THE_CALLERS, *_THE_JOBS_ALONE):
        variables.pop(name, None)
    variables |= {name: env[name] for name in _THE_CALLERS if name in env}
    variables[TOKEN] = beside.token_for(spec)
    os.close(files.create(beside.marker_of(attempt)))

    argv = list(command)
    if is_elsewhere:
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        argv = [*_srun(attempt, has_terminal), *command]
    return {
        "job": record.id,
        "attempt": record.attempt,
        "argv": argv,
        "cwd": spec.task.cwd,
        "env": variables,
    }


def _srun(attempt: Attempt, has_terminal: bool) -> list[str]:
    words = ["srun", f"--jobid={attempt.slurm_id()}", "--overlap", "--nodes=1", "--ntasks=1"]
    return [*words, "--export=ALL", *(["--pty"] if has_terminal else [])]


def has_ended_exec(home: Home, *, job: int, attempt: int) -> bool:
    """Return whether that attempt's runner has ended what ran beside it."""
    return not os.path.exists(beside.marker_of(Attempt(home, job, attempt)))
