"""The variables that a job gets: its submitter's, its node's, tsq's, and then its own."""

import math
import os
from collections.abc import Mapping

import psutil

from tsq.attempt.directory import Spec
from tsq.core.job.record import Context, Task
from tsq.core.slurm import translation
from tsq.core.sweep.placeholders import AT_START, fill
from tsq.home.programs import MARK, TOKEN
from tsq.runner import snapshot

_TORCHRUN_GRACE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
_TORCHRUNS_OWN_GRACE = 30
# JAX and TensorFlow would take most of the card at once.
_TAKE_MEMORY_AS_NEEDED = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
# Names those that tsq set only because the submitter had not.
_DEFAULTED = "TSQ_DEFAULTED"


def _submitters(env: Mapping[str, str]) -> dict[str, str | None]:
    """A job that submits a job passes on what tsq gave it, and that port is taken."""
    inherited: dict[str, str | None] = dict(env)
    outer_port = inherited.pop("TSQ_PORT", None)
    defaulted = dict(each.partition("=")[::2] for each in env.get(_DEFAULTED, "").split())
    for name, value in env.items():
        is_port = name in ("MASTER_PORT", "PET_MASTER_PORT") and value == outer_port
        if is_port or defaulted.get(name) == value:
            del inherited[name]
    return inherited


def wants_port(task: Task) -> bool:
    words = " ".join(filter(None, (*task.argv, *task.env.values())))
    is_named = "TSQ_PORT" in words or (task.has_placeholders and "{tsq.port}" in words)
    return bool(task.gpus or task.ready or is_named)


def with_placeholders_filled(
    spec: Spec, env: Mapping[str, str], port: int | None
) -> tuple[Spec, dict[str, str]]:
    """In the command, and in the variables that `-e` set."""
    values = (
        spec.job,
        spec.attempt,
        port,
        env.get("CUDA_VISIBLE_DEVICES", ""),
        spec.launch.server_port,
    )
    known = dict(zip(AT_START, map(str, values), strict=True))
    task = spec.task._replace(argv=[fill(word, known) for word in spec.task.argv])
    own = {name: fill(env[name], known) for name in task.env.keys() & env.keys()}
    return spec._replace(task=task), {**env, **own}


def environment(spec: Spec, context: Context, port: int | None, result_file: str) -> dict[str, str]:
    task, env = spec.task, _submitters(context.env)
    if (directory := env.get("PWD")) and os.path.realpath(directory) != task.cwd:
        env["PWD"] = task.cwd
    if task.traits.has_own_queue:
        # As it was at exec, before Python chose a locale.
        env = translation.job_environment(env, psutil.Process().environ())
    elif spec.launch.visible_devices is not None:
        env["CUDA_VISIBLE_DEVICES"] = spec.launch.visible_devices
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    defaults = snapshot.default_variables(task, {**env, **task.env})
    if task.grace != _TORCHRUNS_OWN_GRACE:
        defaults[_TORCHRUN_GRACE] = str(math.ceil(task.grace))
    if task.vram or task.vram_auto:
        defaults |= _TAKE_MEMORY_AS_NEEDED
    defaults = {name: value for name, value in defaults.items() if name not in env}
    env |= {_DEFAULTED: " ".join(map("=".join, defaults.items())) or None, **defaults}
    env |= {"TSQ_JOB_ID": str(spec.job), "TSQ_ATTEMPT": str(spec.attempt), TOKEN: spec.launch.token}
    server_port = spec.launch.server_port
    env |= {"TSQ_RESULT": result_file, "TSQ_SERVER_PORT": str(server_port) if server_port else None}
    env.setdefault("PYTHONUNBUFFERED", "1")
    if task.tty and env.get("TERM") in (None, "dumb"):
        env["TERM"] = "xterm-256color"
    if task.tty and not task.waiter:  # Nobody is there to page.
        env |= dict.fromkeys(("PAGER", "GIT_PAGER"), "cat")
    if port:
        env["TSQ_PORT"] = str(port)
        for name in ("MASTER_PORT", "PET_MASTER_PORT"):
            env.setdefault(name, str(port))
    env |= {**task.env, MARK: None}
    env |= snapshot.import_variables(task, env)
    return {name: value for name, value in env.items() if value is not None}
