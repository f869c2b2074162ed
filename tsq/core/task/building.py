"""How options, defaults and edits combine into a task."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.gpu.cards import Card
from tsq.core.job.record import LIMITS, Context, Snapshot, Task, Template
from tsq.core.options import OPTIONS
from tsq.core.settings import Settings
from tsq.core.slurm import translation
from tsq.core.sweep.members import Base, Variant, expand
from tsq.core.sweep.placeholders import AT_START, PARENT_ID, keys_in
from tsq.core.task.given import COPIED, original_cwd, rebase
from tsq.core.text import count
from tsq.core.units import format_size

_IMPLY_A_GPU = ("vram", "gpu_ids", "gpu_type")
WHILE_RUNNING = {
    *LIMITS,
    *("gpu_idle", "retries", "max_parallel", "max_failures", "preemptible"),
    *("name", "priority", "notify", "on_finish"),
}


def check_context(context: Context) -> Context:
    """A bad one would fail in the runner, where nobody is there to be told."""
    try:
        values.texts([*context.env, *context.env.values()])
        limits = {name: [soft, hard] for name, (soft, hard) in context.rlimits.items()}
        return Context(context.env, values.integer(0, 0o777)(context.umask), limits)
    except ValueError as error:
        raise UsageError(f"in the environment: {error}") from None


def with_defaults(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A default gives way wherever it would contradict what was typed."""
    unfit = set[str]()
    if given.get("gpus") == 0:
        unfit.update(_IMPLY_A_GPU)
    if not defaults.get("gpus") and any(map(given.get, _IMPLY_A_GPU)):
        unfit.add("gpus")
    if given.get("backend") == "slurm":
        unfit.update(translation.LOCAL_ONLY)
    return {key: value for key, value in defaults.items() if key not in unfit} | dict(given)


def with_options(task: Task, options: Mapping[str, Any]) -> Task:
    fields = {key: options[key] for key in options.keys() & COPIED}
    if "vram" in fields:
        is_auto = fields["vram"] == values.AUTO
        fields |= {"vram": 0 if is_auto else fields["vram"], "vram_auto": is_auto}
    return task._replace(**fields)


def apply(task: Task, options: Mapping[str, Any], inherited_gpu_ids: list[str] | None) -> Task:
    task = with_options(task, options)
    if wanting := [OPTIONS[key].flag for key in _IMPLY_A_GPU if options.get(key)]:
        if options.get("gpus") == 0:
            raise UsageError(f"{wanting[0]} needs a GPU, and -G 0 asks for none")
        task = task._replace(gpus=task.gpus or 1)
    if not task.traits.uses_this_machine:
        if task.server is not None or task.ready:
            raise UsageError(
                "--ready and --needs do not work with --backend slurm, as the nodes differ"
            )
        if task.max_failures and not task.max_parallel:
            raise UsageError(
                "--max-failures cannot hold jobs that Slurm already has; add --max-parallel"
            )
        for key in translation.LOCAL_ONLY:
            if options.get(key, Task._field_defaults[key]) != Task._field_defaults[key]:
                raise UsageError(f"{OPTIONS[key].flag} does not work with --backend slurm")
        return with_options(
            task, {key: Task._field_defaults[key] for key in translation.LOCAL_ONLY}
        )
    if "sbatch" in options:
        raise UsageError("--sbatch needs --backend slurm")
    if not task.gpus and options.get("preemptible"):
        raise UsageError("--preemptible gives up GPUs, and the job has none; add -G 1")
    if task.preemptible and (task.ready or task.waiter):
        raise UsageError("a server, or a job of tsq run, cannot be --preemptible")
    if not task.gpus:
        return task._replace(vram=0, vram_auto=False, gpu_ids=None, gpu_type="", preemptible=False)
    return task if task.gpu_ids else task._replace(gpu_ids=inherited_gpu_ids)


def for_variant(task: Task, variant: Variant) -> Task:
    copy = task.snapshot
    return task._replace(
        argv=variant.argv,
        cwd=rebase(variant.cwd, copy["root"], copy["path"]) if copy else variant.cwd,
        env={**variant.env, **task.env},
        params=variant.params,
        template=variant.template or None,
    )


def base_of(task: Task) -> Base:
    return Base(task.params, (task.template or {}).get("parent"))


def as_typed(task: Task) -> Template:
    """Its command, directory and variables, with each `{K}` back in its place."""
    template = task.template or {}
    env = {name: value for name, value in task.env.items() if value is not None}
    filled: Template = {"argv": task.argv, "cwd": original_cwd(task)}
    return {**filled, **template, "env": env | template.get("env", {})}


def identity(task: Task) -> str:
    """Equal for jobs that `--once` takes to be the same."""
    return json.dumps([task.argv, original_cwd(task), task.env, task.params], sort_keys=True)


def with_placeholders(task: Task, keys: Collection[str], has_parent: bool) -> Task:
    """Refuses one that nothing would fill."""
    if "tsq.server_port" in keys and task.server is None:
        raise UsageError("{tsq.server_port} is the port of a server; name one with --needs")
    if PARENT_ID in keys and not has_parent:
        raise UsageError(
            f"{{{PARENT_ID}}} is the job that it follows; name those with --after-each"
        )
    return task._replace(has_placeholders=any(key in keys for key in AT_START))


def edited(
    task: Task,
    options: Mapping[str, Any],
    argv: Sequence[str] | None,
    snapshot: Snapshot | None,
    inherited_gpu_ids: list[str] | None,
) -> Task:
    """The job keeps its place in its sweep: `{K}` in a new command is still filled in."""
    if task.waiter and options.get("backend") == "slurm":
        raise UsageError("a job of tsq run stays in its terminal")
    typed = as_typed(task)
    parts = {
        "cwd": options.get("cwd", typed["cwd"]),
        "env": (task.template or {}).get("env", {}) | options.get("env", {}),
        "name": options.get("name", typed.get("name", "")),
        "shell": argv and options.get("shell"),
    }
    variant = next(expand([argv or ()], parts, [base_of(task)]))
    if not argv:
        variant = variant._replace(argv=task.argv)
        if typed["argv"] != task.argv:
            variant.template["argv"] = typed["argv"]
    copy = snapshot if "snapshot" in options else task.snapshot
    if snapshot and not f"{variant.cwd}/".startswith(f"{snapshot['root'].rstrip('/')}/"):
        raise UsageError(f"--snapshot: {variant.cwd} is in another work tree; edit that job alone")
    task = apply(
        task._replace(env={**task.env, **variant.env}, snapshot=copy), options, inherited_gpu_ids
    )
    task = for_variant(task, variant)
    if not (argv or "env" in options):
        return task
    return with_placeholders(task, keys_in([*task.argv, *task.env.values()]), has_parent=False)


def gpu_shortage(
    task: Task, cards: Sequence[Card], settings: Settings, inherited: bool
) -> str | None:
    """Why the task could not run even if every card were free and well."""
    for word in () if inherited else task.gpu_ids or ():
        if not any(card.answers_to(word) for card in cards):
            return f"there is no GPU {word}; see tsq gpus"
    allowed = [card for card in cards if settings.allows(card)]
    most_cards = settings.site.gpu.max if task.preemptible else settings.gpu.max
    chosen = [card for card in allowed if card.among(task.gpu_ids)]
    of_type = [card for card in chosen if card.suits(None, task.gpu_type)]
    roomy = [card for card in of_type if card.is_big_enough(task.vram)]
    bounds = [
        (len(cards), "this machine has"),
        (len(allowed), "[gpu] allow leaves"),
        (len(chosen), "your CUDA_VISIBLE_DEVICES leaves" if inherited else "--gpu-ids leaves"),
        (len(of_type), f"--gpu-type {task.gpu_type} matches"),
        (len(roomy), f"--vram {format_size(task.vram)} fits on"),
        (task.gpus if most_cards is None else most_cards, "[gpu] max is"),
    ]
    for most, bound in bounds:
        if task.gpus > most:
            return f"the job needs {count(task.gpus, 'GPU')} and {bound} {most}; see tsq gpus"
    return None
