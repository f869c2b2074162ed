"""Combines options, defaults and edits into a task."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tsq.core import values
from tsq.core.backends import TRAITS
from tsq.core.errors import UsageError
from tsq.core.gpu.cards import Card
from tsq.core.job.record import SHELL, Context, Snapshot, Task, Template, is_shell_line
from tsq.core.options import OPTIONS, names_of_options
from tsq.core.settings import Settings
from tsq.core.sweep.members import Base, Variant, expand
from tsq.core.sweep.placeholders import AT_START, CHECKPOINT, PARENT_ID, fill, keys_in, keys_used
from tsq.core.task import launchers
from tsq.core.task.given import COPIED, original_cwd, rebase
from tsq.core.task.pins import with_pin_as_option
from tsq.core.text import count
from tsq.core.units import format_size

if TYPE_CHECKING:
    from tsq.core.options import Use


def check_context(context: Context) -> Context:
    """Refuse a context that would fail in the runner, where nobody is there to be told."""
    try:
        values.texts([*context.env, *context.env.values()])
        limits = {name: [soft, hard] for name, (soft, hard) in context.rlimits.items()}
        return Context(context.env, values.integer(0, 0o777)(context.umask), limits)
    except ValueError as error:
        raise UsageError(f"in the environment: {error}") from None


def _gpu_implied_by(options: Mapping[str, Any]) -> list[str]:
    """Return the flags among these options that make sense only with a GPU."""
    return [row.flag for row in OPTIONS.values() if row.implies_gpu and options.get(row.name)]


def _goes_elsewhere(options: Mapping[str, Any]) -> bool:
    return "backend" in options and not TRAITS[options["backend"]].uses_this_machine


def with_defaults(
    given: Mapping[str, Any], defaults: Mapping[str, Any], use: "Use" = "add"
) -> dict[str, Any]:
    """Return the options with the defaults filled in, except where those would contradict them."""

    def fits(name: str) -> bool:
        option = OPTIONS[name]
        if option.implies_gpu and given.get("gpus") == 0:
            return False
        is_about_this_machine = option.local_only or name == "gpu_type"
        if is_about_this_machine and _goes_elsewhere(given):
            return False
        if name == "gpus" and not defaults[name] and _gpu_implied_by(given):
            return False
        if name == "notify" and not defaults[name]:  # Only a typed --no-notify mutes a job.
            return False
        return option.applies_to(use)

    return {name: value for name, value in defaults.items() if fits(name)} | dict(given)


def with_options(task: Task, options: Mapping[str, Any]) -> Task:
    """Return the task with these options copied into it, and nothing checked."""
    fields = {name: options[name] for name in options.keys() & COPIED}
    if fields.get("vram") == values.AUTO:
        fields |= {"vram": 0, "vram_auto": True}
    elif "vram" in fields:
        fields["vram_auto"] = False
    if "grace" in fields:
        fields["has_own_grace"] = True
    if fields.get("maximize") or fields.get("minimize"):  # A new goal replaces the old one.
        fields = {"maximize": "", "minimize": ""} | fields
    return task._replace(**fields)


def apply(task: Task, options: Mapping[str, Any], inherited_gpu_ids: list[str] | None) -> Task:
    """Return the task with these options, or refuse them if they do not go together."""
    task = with_options(task, options)
    if task.maximize and task.minimize:
        raise UsageError("give --maximize or --minimize, not both")
    if (task.stop_early or task.is_undecided) and not (task.maximize or task.minimize):
        what = "--stop-early" if task.stop_early else "--search tpe"
        raise UsageError(f"{what} needs a goal; give --maximize NAME or --minimize NAME")
    if flags := _gpu_implied_by(options):
        if options.get("gpus") == 0:
            raise UsageError(f"{flags[0]} needs a GPU, and -G 0 asks for none")
        task = task._replace(gpus=task.gpus or 1)
    if task.traits.uses_this_machine:
        return _for_this_machine(task, options, inherited_gpu_ids)
    return _for_another_machine(task, options)


def _for_this_machine(
    task: Task, options: Mapping[str, Any], inherited_gpu_ids: list[str] | None
) -> Task:
    if "sbatch" in options:
        raise UsageError("--sbatch needs --backend slurm")
    if not task.gpus and options.get("preemptible"):
        raise UsageError("--preemptible gives up GPUs, and the job has none; add -G 1")
    if task.preemptible and (task.ready or task.waiter):
        raise UsageError("a server, or a job of tsq run, cannot be --preemptible")
    if not task.gpus:
        return task._replace(vram=0, vram_auto=False, gpu_ids=None, gpu_type="", preemptible=False)
    return task if task.gpu_ids else task._replace(gpu_ids=inherited_gpu_ids)


def _for_another_machine(task: Task, options: Mapping[str, Any]) -> Task:
    if task.server is not None or task.ready:
        raise UsageError(
            "--ready and --needs do not work with --backend slurm, as the nodes differ"
        )
    if task.max_failures and not task.max_parallel:
        raise UsageError(
            "--max-failures cannot hold jobs that Slurm already has; add --max-parallel"
        )
    local_only = names_of_options(lambda option: option.local_only)
    switched_off = {name: Task._field_defaults[name] for name in local_only}
    for name, off in switched_off.items():
        if options.get(name, off) != off:
            raise UsageError(f"{OPTIONS[name].flag} does not work with --backend slurm")
    return with_options(task, switched_off)


def for_variant(task: Task, variant: Variant) -> Task:
    """Return the task of one job, given the task that all jobs of its `add` have in common."""
    copy = task.snapshot
    return task._replace(
        argv=variant.argv,
        cwd=rebase(variant.cwd, copy["root"], copy["path"]) if copy else variant.cwd,
        env={**variant.env, **task.env},
        params=variant.params,
        template=variant.template or None,
    )


def base_of(task: Task) -> Base:
    template = task.template or {}
    return Base(task.params, template.get("parent"), forms=template.get("forms", {}))


def with_params(task: Task, params: Mapping[str, str]) -> Task:
    """Return the task with these values in place of its own, wherever those were filled in."""
    typed, base = as_typed(task), base_of(task)
    is_a_line = is_shell_line(typed["argv"])
    parts = {"cwd": typed["cwd"], "env": typed["env"], "name": typed.get("name", "")}
    command = typed["argv"][-1:] if is_a_line else typed["argv"]
    base = base._replace(params={**task.params, **params})
    variant = next(expand([command], parts | {"shell": is_a_line}, [base]))
    return for_variant(task._replace(env={**task.env, **variant.env}), variant)


def base_for_command(task: Task, argv: Sequence[str], options: Mapping[str, Any]) -> Base:
    """Return what a job starts from if it is this task with this command, which may be a new one.

    A new command keeps only the parameters that it still holds, or the rest would be false labels.
    """
    typed, base = as_typed(task), base_of(task)
    if list([*SHELL, *argv] if options.get("shell") else argv) == list(typed["argv"]):
        return base
    env = typed["env"] | options.get("env", {})
    held = keys_used([*argv, options.get("cwd", typed["cwd"]), *env.values()], task.params)
    if PARENT_ID in held:  # It works on what its parent made, and so has that one's parameters.
        return base
    return base._replace(params={key: each for key, each in base.params.items() if key in held})


def as_typed(task: Task) -> Template:
    """Return the task's command, directory and variables, with each `{K}` back in its place."""
    template = task.template or {}
    env = {name: value for name, value in task.env.items() if value is not None}
    filled: Template = {"argv": task.argv, "cwd": original_cwd(task)}
    return {**filled, **template, "env": env | template.get("env", {})}


def with_placeholders(task: Task, keys: Collection[str], has_parent: bool) -> Task:
    """Note whether the runner has placeholders to fill in, and refuse one that nothing would."""
    if "tsq.server_port" in keys and task.server is None:
        raise UsageError("{tsq.server_port} is the port of a server; name one with --needs")
    if PARENT_ID in keys and not has_parent:
        raise UsageError(
            f"{{{PARENT_ID}}} is the job that it follows; name those with --after-each"
        )
    if CHECKPOINT in keys and not (has_parent or "parent" in (task.template or {})):
        raise UsageError(
            f"{{{CHECKPOINT}}} is that of the job that it follows; name those with --after-each"
        )
    return task._replace(has_placeholders=any(key in keys for key in AT_START))


def _edited_variant(task: Task, options: Mapping[str, Any], argv: Sequence[str]) -> Variant:
    """Fill the job's own parameters into its new command, directory, variables and name."""
    typed = as_typed(task)
    parts = {
        "cwd": options.get("cwd", typed["cwd"]),
        "env": (task.template or {}).get("env", {}) | options.get("env", {}),
        "name": options.get("name", typed.get("name", "")),
        "shell": bool(argv) and options.get("shell"),
    }
    base = base_for_command(task, argv, options) if argv else base_of(task)
    dropped = {key: each for key, each in task.params.items() if key not in base.params}
    parts["name"] = fill(parts["name"], dropped)
    variant = next(expand([argv], parts, [base]))
    if argv:
        return variant
    if typed["argv"] != task.argv:
        variant.template["argv"] = typed["argv"]
    return variant._replace(argv=task.argv)


def edited(
    task: Task,
    options: Mapping[str, Any],
    argv: Sequence[str],
    snapshot: Snapshot | None,
    inherited_gpu_ids: list[str] | None,
    inherited: Mapping[str, str],
) -> Task:
    """Return the task after an edit. An empty `argv` leaves its command as it is."""
    if task.waiter and _goes_elsewhere(options):
        raise UsageError("a job of tsq run stays in its terminal")
    variant = _edited_variant(task, options, argv)
    if snapshot and not f"{variant.cwd}/".startswith(f"{snapshot['root'].rstrip('/')}/"):
        raise UsageError(f"--snapshot: {variant.cwd} is in another work tree; edit that job alone")
    task = task._replace(
        env={**task.env, **variant.env},
        snapshot=snapshot if "snapshot" in options else task.snapshot,
    )
    task = for_variant(apply(task, options, inherited_gpu_ids), variant)
    if not (argv or "env" in options):
        return task
    if argv:
        task = with_pin_as_option(task, options, inherited)
        launchers.check(task.argv, task.gpus)
    return with_placeholders(task, keys_in([*task.argv, *task.env.values()]), has_parent=False)


def gpu_shortage(
    task: Task, cards: Sequence[Card], settings: Settings, inherited: bool
) -> str | None:
    """Return why the task could not run even if every card were free and well.

    `inherited` means that its `gpu_ids` come from the submitter's CUDA_VISIBLE_DEVICES.
    """
    if task.gpu_ids and not inherited:
        for word in task.gpu_ids:
            if not any(card.answers_to(word) for card in cards):
                return f"there is no GPU {word}; see tsq gpus"
    split = {card.parent for card in cards}
    cards = [card for card in cards if card.uuid not in split]  # Their instances count instead.
    allowed = [card for card in cards if settings.allows(card)]
    in_mig_mode = "MIG mode leaves" if task.gpus == 1 else "cannot use MIG instances, which leaves"
    most_cards = settings.site.gpu.max if task.preemptible else settings.gpu.max
    chosen = [card for card in allowed if card.among(task.gpu_ids)]
    of_type = [card for card in chosen if card.suits(None, task.gpu_type)]
    usable = [card for card in of_type if card.takes_jobs_of(task.gpus)]
    roomy = [card for card in usable if card.is_big_enough(task.vram)]
    bounds = [
        (len(cards), "this machine has"),
        (len(allowed), "[gpu] allow leaves"),
        (len(chosen), "your CUDA_VISIBLE_DEVICES leaves" if inherited else "--gpu-ids leaves"),
        (len(of_type), f"--gpu-type {task.gpu_type} matches"),
        (len(usable), in_mig_mode),
        (len(roomy), f"--vram {format_size(task.vram)} fits on"),
        (task.gpus if most_cards is None else most_cards, "[gpu] max is"),
    ]
    for most, bound in bounds:
        if task.gpus > most:
            return f"the job needs {count(task.gpus, 'GPU')} and {bound} {most}; see tsq gpus"
    return None
