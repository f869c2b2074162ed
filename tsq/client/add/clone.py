"""`clone`: an add that starts from what an earlier job was given."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tsq.client.add import changed_code
from tsq.client.add.command import check_sweep, find_missing, prepare, with_the_code
from tsq.client.add.send import send
from tsq.client.add.sources import read_sources
from tsq.client.index import read_index
from tsq.client.status import current, pick_one
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Record, is_shell_line
from tsq.core.job.searches import UNDECIDED
from tsq.core.sweep.placeholders import PARENT_ID, fill, keys_used
from tsq.core.task.building import as_typed, base_of
from tsq.core.text import assignments
from tsq.home import contexts
from tsq.home.paths import Home
from tsq.index.reader import Reader
from tsq.index.schema import Kind
from tsq.protocol.messages import Add, Submitter

if TYPE_CHECKING:
    from tsq.client.add.send import Sent


def clone(
    home: Home,
    *,
    job: int | str,
    command: Sequence[str],
    options: Mapping[str, Any],
    dry_run: bool = False,
    lineage: Sequence[str] = (),
) -> "Sent":
    argv, changes = prepare(command, options, "clone")
    with read_index(home) as index:
        original = current(home, index, pick_one(index, job))
        kept = _kept_options(index, original, changes)
        inherited = _inherited_keys(index, original)
    task = original.shown_task
    if UNDECIDED in task.params.values():
        raise TsqError(f"the search has yet to choose the parameters of job {original.id}")
    if "param" in changes:
        cwd = with_the_code(changes.get("cwd", kept["cwd"]), changes)
        changes["param"] = read_sources(options, cwd).lists
    is_new_command = bool(argv)
    if not is_new_command:
        argv, kept["shell"] = _command_as_typed(original)
        if changes.get("shell", kept["shell"]) != kept["shell"]:
            raise UsageError("--shell is about a new command; give one after --")
    merged = kept | changes | {"env": kept["env"] | changes.get("env", {})}
    _check_keys(original, argv, merged, inherited)
    if is_new_command and "name" in merged:  # The command may drop a parameter that the name has.
        others = {
            key: each for key, each in task.params.items() if key not in merged.get("param", ())
        }
        merged["name"] = fill(merged["name"], others)
    notes = check_sweep([argv], merged, options)
    if not task.snapshot or "snapshot" in changes:
        notes += changed_code.notes(home, original)

    # It has no settings, since today's defaults have no say in a clone.
    asked: Add = {
        "use": "clone",
        "commands": [argv],
        "options": merged,
        "submitter": _submitter_of(home, original),
        "like": original.id,
        "kin": original.id,
        "dry_run": dry_run,
    }
    parameters = {key: [value] for key, value in task.params.items()} | merged.get("param", {})
    missing = find_missing([argv], merged | {"param": parameters}, asked["submitter"]["env"])
    if missing and not task.snapshot:  # What a snapshot holds may be gone from the work tree.
        asked["missing"] = missing
    return send(home, asked, notes, lineage, like=task)


def _kept_options(index: Reader, original: Record, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return those that are no part of its task. The daemon copies the ones that are."""
    typed = as_typed(original.shown_task)
    kept: dict[str, Any] = {"cwd": typed["cwd"], "env": typed["env"]}
    if not (original.task.waiter and original.task.gpus):  # tsq has put that one first.
        kept["priority"] = original.priority
    if name := typed.get("name", original.name):
        kept["name"] = name
    # The clone waits for whatever the original still waits for.
    kinds: dict[Kind, str] = {"after": "after", "after_each": "after", "after_any": "after_any"}
    for kind, option in kinds.items():
        if parents := index.graph.parents(original.id, only_open=True, kind=kind):
            kept.setdefault(option, []).extend(map(str, parents))
    # Nor does it run past a parent that has failed: it is skipped, as the original was.
    for failed in index.graph.failed_parents([original.id], with_succeeded=False):
        if kinds.get(failed.kind) != "after" or "after" in changes:
            continue
        if not index.find(failed.parent):
            raise TsqError(f"job {original.id} could not run, as {failed.reason}; give --after")
        kept.setdefault("after", []).append(str(failed.parent))
    return kept


def _inherited_keys(index: Reader, original: Record) -> set[str]:
    """Return the parameters that `--after-each` gave a job from the one that it follows."""
    task = original.shown_task
    followed = base_of(task).parent
    if followed is None:
        return set()
    parent = index.find(followed)
    return set(parent.shown_task.params if parent else task.params)


def _command_as_typed(original: Record) -> tuple[list[str], bool]:
    """Return its words, and whether they are a line for `--shell`."""
    argv = as_typed(original.shown_task)["argv"]
    return ([argv[-1]], True) if is_shell_line(argv) else (list(argv), False)


def _submitter_of(home: Home, original: Record) -> Submitter:
    if (context := contexts.load(home, original.shown_task.context)) is None:
        raise TsqError(
            f"the environment of job {original.id} is unreadable, so it cannot be cloned"
        )
    limits = {name: list(pair) for name, pair in context.rlimits.items()}
    return {"env": dict(context.env), "umask": context.umask, "rlimits": limits}


def _check_keys(
    original: Record, argv: Sequence[str], options: Mapping[str, Any], inherited: set[str]
) -> None:
    """Refuse a `--param` that would change a label, and not what the job does."""
    task = original.shown_task
    texts = [*argv, *options["env"].values(), options["cwd"]]
    used = keys_used(texts, options.get("param", ()))
    if PARENT_ID in used and (keys := inherited.intersection(options.get("param", ()))):
        raise UsageError(
            f"--param {min(keys)}: job {original.id} has that from job {base_of(task).parent}, "
            "which a clone follows too; use tsq add --after-each to follow another"
        )
    for key in options.get("param", {}).keys() - used:
        if key in task.params and not task.template:
            why = "has it only as a label, or was added by an earlier tsq, which kept no template"
        else:
            why = f"has no {{{key}}} to fill in, only {assignments(task.params) or 'fixed text'}"
        raise UsageError(f"--param {key}: job {original.id} {why}; give a command after --")
