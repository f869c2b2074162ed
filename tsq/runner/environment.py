"""Builds a job's environment.

It starts from the submitter's variables. Over those go the Slurm node's, then tsq's, and last those
that the job was given with `-e`.
"""

import math
import os
from collections.abc import Mapping

import psutil

from tsq.attempt.directory import Attempt, Spec
from tsq.core.job.record import Context, Task
from tsq.core.shell.commands import place_of_line
from tsq.core.shell.python_path import USERS_OWN
from tsq.core.slurm import translation
from tsq.core.sweep.placeholders import fill
from tsq.core.sweep.shell_filling import fill_shell
from tsq.home.paths import Home
from tsq.home.programs import MARK, TOKEN, python_path
from tsq.runner import shared_environment
from tsq.runner.tracking import notes

_TORCHRUN_GRACE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
# JAX and TensorFlow would take most of the card at once.
_TAKE_MEMORY_AS_NEEDED = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
# This lists, as `NAME=VALUE` words, the variables that tsq set only because the submitter had not.
_DEFAULTED = "TSQ_DEFAULTED"
_TORCH_PORTS = ("MASTER_PORT", "PET_MASTER_PORT")

# An environment as it is being built. None stands for a variable that the job will not have.
_Variables = dict[str, str | None]


def _submitters_own(env: Mapping[str, str]) -> _Variables:
    """Return the submitter's variables, less those that tsq gave it if it is itself a job.

    That job's port is taken, and the defaults that suited it may not suit the new one.
    """
    inherited: _Variables = dict(env)
    outer_port = inherited.pop("TSQ_PORT", None)
    defaulted = {}
    for word in env.get(_DEFAULTED, "").split():
        name, _, value = word.partition("=")
        defaulted[name] = value
    for name, value in env.items():
        is_outer_port = name in _TORCH_PORTS and value == outer_port
        if is_outer_port or defaulted.get(name) == value:
            del inherited[name]
    return inherited


def wants_port(task: Task) -> bool:
    """Return whether a task gets a port: it uses a card, is a server, or mentions its port."""
    words = " ".join(filter(None, (*task.argv, *task.env.values())))
    is_named = "TSQ_PORT" in words or (task.has_placeholders and "{tsq.port}" in words)
    return bool(task.gpus or task.ready or is_named)


def with_placeholders_filled(
    spec: Spec, env: Mapping[str, str], port: int | None, paths: Mapping[str, str]
) -> tuple[Spec, dict[str, str]]:
    """Fill in `{tsq.id}` and the like, in the command and in the variables that `-e` set.

    `paths` has the values of those that name a file.
    """
    values = {
        "tsq.id": spec.job,
        "tsq.attempt": spec.attempt,
        "tsq.port": port,
        "tsq.gpus": env.get("CUDA_VISIBLE_DEVICES", ""),
        "tsq.server_port": spec.launch.server_port,
        **paths,
    }
    known = {key: str(value) for key, value in values.items()}
    argv = [fill(word, known) for word in spec.task.argv]
    if paths and (line_at := place_of_line(spec.task.argv)):  # A path is no plain word.
        argv[line_at] = fill(fill_shell(spec.task.argv[line_at], paths), known)
    task = spec.task._replace(argv=argv)
    own = {name: fill(env[name], known) for name in task.env.keys() & env.keys()}
    return spec._replace(task=task), {**env, **own}


def _add_defaults(env: _Variables, task: Task) -> None:
    """Set the variables that suit the task's options, unless the submitter has set them."""
    wanted = shared_environment.default_variables(task, {**env, **task.env})
    if task.gpus or task.has_own_grace:
        wanted[_TORCHRUN_GRACE] = str(math.ceil(task.longest_grace))
    if task.vram or task.vram_auto:
        wanted |= _TAKE_MEMORY_AS_NEEDED
    defaults = {name: value for name, value in wanted.items() if name not in env}
    words = [f"{name}={value}" for name, value in defaults.items()]
    env[_DEFAULTED] = " ".join(words) if words else None
    env.update(defaults)


def _add_attempts_own(env: _Variables, spec: Spec, home: Home) -> None:
    """Set the variables that name the attempt, its result file and its server's port."""
    server_port = spec.launch.server_port
    env["TSQ_JOB_ID"] = str(spec.job)
    env["TSQ_ATTEMPT"] = str(spec.attempt)
    env[TOKEN] = spec.launch.token
    env["TSQ_RESULT"] = Attempt(home, spec.job, spec.attempt).result_file
    attempt = Attempt(home, spec.job, spec.attempt)
    env["TSQ_TRACK"] = notes.path_of(attempt, spec) if spec.task.track else None
    env["TSQ_SECONDS"] = home.seconds
    env["TSQ_SERVER_PORT"] = str(server_port) if server_port else None


def _add_to_python(env: _Variables, task: Task) -> None:
    """Give the job's Python what notes its files and keeps it to a snapshot, and a Hydra plugin."""
    submitters_copy = env.get("TSQ_SNAPSHOT")
    if task.snapshot:
        env["TSQ_SNAPSHOT"], env["TSQ_WORK_TREE"] = task.snapshot["path"], task.snapshot["root"]
    elif submitters_copy and not task.cwd.startswith(submitters_copy):
        # A job that a snapshot job added shares its copy only inside it.
        env["TSQ_SNAPSHOT"] = None
    entries = (env.get("PYTHONPATH") or "").split(":")
    users_own = ":".join(each for each in entries if each not in python_path()) or None
    if task.track or env.get("TSQ_SNAPSHOT"):
        env[USERS_OWN] = users_own
        env["PYTHONPATH"] = ":".join(filter(None, [*python_path(), users_own]))
    else:
        env[USERS_OWN], env["PYTHONPATH"] = None, users_own


def environment(spec: Spec, context: Context, port: int | None, home: Home) -> dict[str, str]:
    """Return all the variables with which the job's first process starts."""
    task = spec.task
    env = _submitters_own(context.env)
    if (directory := env.get("PWD")) and os.path.realpath(directory) != task.cwd:
        env["PWD"] = task.cwd
    if task.traits.has_own_queue:
        # Unlike os.environ, this is the environment as it was before Python chose a locale.
        env = translation.job_environment(env, psutil.Process().environ())
    elif spec.launch.visible_devices is not None:
        env["CUDA_VISIBLE_DEVICES"] = spec.launch.visible_devices
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    _add_defaults(env, task)
    _add_attempts_own(env, spec, home)
    env.setdefault("PYTHONUNBUFFERED", "1")
    if task.tty and env.get("TERM") in (None, "dumb"):
        env["TERM"] = "xterm-256color"
    if task.tty and not task.waiter:  # Nobody is there to page.
        env["PAGER"] = env["GIT_PAGER"] = "cat"
    if port:
        env["TSQ_PORT"] = str(port)
        for name in _TORCH_PORTS:
            env.setdefault(name, str(port))
    env.update(task.env)
    env[MARK] = None  # With it, the job's processes would pass for tsq's own.
    _add_to_python(env, task)
    return {name: value for name, value in env.items() if value is not None}
