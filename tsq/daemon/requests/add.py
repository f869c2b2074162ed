"""`add`: makes jobs of a command and its options, and refuses those that could never run."""

import functools
import itertools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Context, Task
from tsq.core.options import jobs_named_in, makes_a_sweep, parse_options
from tsq.core.schedule.needs import Group
from tsq.core.schedule.waits import GroupPaused
from tsq.core.settings import parse_settings
from tsq.core.sweep import shared_output
from tsq.core.sweep.members import Base, check_member, combined, count_jobs
from tsq.core.sweep.placeholders import AT_START, keys_in, keys_of_add, misspelt
from tsq.core.sweep.unfilled import check_filled
from tsq.core.sweep.words import ARGUMENT_LISTS
from tsq.core.task import building, launchers
from tsq.core.task.given import options_of
from tsq.core.task.pins import may_have_a_pin, note_on_a_pin
from tsq.core.text import name_some_jobs
from tsq.daemon import lending
from tsq.daemon.requests import admission, batches
from tsq.daemon.requests.batches import Batch
from tsq.daemon.requests.naming import name_added_jobs
from tsq.daemon.requests.parts import Parts
from tsq.daemon.servers import check_is_up
from tsq.daemon.socket import Request
from tsq.home import contexts, login_nodes
from tsq.index import facts
from tsq.index.bases import bases_for
from tsq.index.dependencies import standing_of
from tsq.linux import inheritance, logout
from tsq.protocol.messages import Add, Added, FileLines, Missing

# How long a queue's first add may wait to learn whether the machine has GPUs.
_PATIENCE = 1.0
_COMMANDS_LOOKED_AT = 200

_parse_settings = functools.lru_cache(maxsize=8)(parse_settings)


def add(parts: Parts, request: Request, asked: Add) -> Added:
    index = parts.index
    given = parse_options(asked["options"])
    submitter = building.check_context(Context(**asked["submitter"]))
    batch = _make_batch(parts, asked, given, submitter)
    task = batch.task
    parents = admission.parents_named_in(index, batch.options)

    notes = _check_missing(parts, asked["missing"], batch.options) if "missing" in asked else []
    if not asked.get("verbatim"):
        kinds, remarks = _check_commands(batch)
        notes += _admit(parts, request, batch, kinds) + remarks
        notes += _advice_on_the_command(parts, batch)
        least_gpus = min(kinds, key=lambda each: each.gpus)
        notes += _advice_on_the_machine(parts, request, asked, batch, least_gpus, submitter)

    added = batches.plan(parts.shared, batch, set[int]().union(*parents.values()), notes)
    if task.server is not None and added["count"]:
        server = index.job(task.server)
        check_is_up(server)
        parts.servers.check_client(task, batch.followed().union(*parents.values()))
        parents["needs"] = {server.id: standing_of(server, "needs")}
    if asked.get("dry_run"):
        return added

    if added["count"]:
        batches.store(index, batch, added, parents)
    new_ids = range(added["first"], added["first"] + added["count"])
    reused = {job for job in added.get("ids", ()) if job not in new_ids}
    name_added_jobs(parts.shared, new_ids, batch.options.get("name"), reused, asked.get("kin"))
    if task.server is not None and not new_ids:
        parts.lifecycle.spare_server(task.server)
    if new_ids:
        if task.waiter:
            index.set_fact(facts.WAITERS, index.fact(facts.WAITERS) | {task.waiter: added["first"]})
        if task.traits.has_own_queue:
            login_nodes.note_use_of_slurm(parts.shared.home)
        lending.note_added(parts.shared, submitter.env, new_ids)
        added["notes"] += _say_if_paused(parts, task)
        contexts.store(parts.shared.home, task.context, submitter)  # Last: no rollback undoes it.
    return added


def _make_batch(parts: Parts, asked: Add, given: Mapping[str, Any], submitter: Context) -> Batch:
    commands = asked["commands"]
    if not (commands and all(commands) and "cwd" in given and asked.get("members") != []):
        raise UsageError("an add needs a command, a directory and at least one job")
    for argv in commands:
        admission.check_words(argv)
    options = building.with_defaults(given, _defaults(parts, asked), asked["use"])
    like = parts.index.job(asked["like"]).shown_task if "like" in asked else None
    members = [check_member(member, asked.get("forms", {})) for member in asked.get("members", ())]
    bases = bases_for(parts.index, options, like)
    if like:
        bases = [building.base_for_command(like, commands[0], options)]
    if members:
        if "after_each" in options and (both := bases[0].params.keys() & members[0].params.keys()):
            raise UsageError(f"--after-each gives each job its {min(both)}; leave that out")
        bases = combined(bases, members)
    size = count_jobs(commands, options, bases)
    is_asked_as_a_sweep = makes_a_sweep(options) or asked.get("as_sweep", False)
    is_sweep = size > 1 if like else is_asked_as_a_sweep

    task = Task((), options["cwd"], contexts.name_of(submitter), snapshot=asked.get("snapshot"))
    if like:
        task = _inherit(task, like, options)
    task = _with_server(parts, task, options)
    if not asked.get("verbatim"):
        task = _with_placeholders(task, commands, options, members, like)
    task = building.apply(task, options, admission.inherited_gpu_ids(submitter))
    task = task._replace(is_from_a_file=len(commands) > 1, **asked.get("front_end", {}))
    is_verbatim = asked.get("verbatim", False)
    for keys in () if is_verbatim else {frozenset(base.params) for base in bases}:
        parameters = {*keys, *options.get("param", ())}
        check_filled(commands, options, parameters, bool(is_asked_as_a_sweep or members))
    lines = asked.get("lines", FileLines(numbers=[], waits=[], is_strict=False))
    site = parts.shared.settings.site.gpu
    return Batch(
        commands=commands,
        options=options,
        bases=bases,
        size=size,
        task=task,
        is_sweep=is_sweep,
        typed=given,
        inherited=submitter.env,
        lines=lines,
        is_verbatim=is_verbatim,
        site=site,
    )


def _defaults(parts: Parts, asked: Add) -> Mapping[str, Any]:
    if "settings" not in asked:
        return {}
    own = _parse_settings(asked["settings"]["text"], asked["settings"]["path"])
    return {**parts.shared.settings.site.defaults, **own.defaults}


def _inherit(task: Task, original: Task, options: Mapping[str, Any]) -> Task:
    """Give a clone the options, the server and the snapshot of its original."""
    task = building.with_options(task, options_of(original))._replace(server=original.server)
    return task if "snapshot" in options else task._replace(snapshot=original.snapshot)


def _with_server(parts: Parts, task: Task, options: Mapping[str, Any]) -> Task:
    if "needs" in options:
        return task._replace(server=parts.servers.named(options["needs"]).id)
    if task.server is not None and not parts.index.find(task.server):
        raise TsqError(f"its server, job {task.server}, was removed; name another with --needs")
    return task


def _values_used(member: Base, keys: Collection[str]) -> Iterable[str | None]:
    uses_all = not ARGUMENT_LISTS.keys().isdisjoint(keys)
    return member.params.values() if uses_all else map(member.params.get, keys)


def _with_placeholders(
    task: Task,
    commands: Sequence[Sequence[str]],
    options: Mapping[str, Any],
    members: Sequence[Base],
    like: Task | None,
) -> Task:
    keys = keys_of_add(commands, options)
    # A parameter's value may itself hold a placeholder, as in out=runs/{tsq.id}.
    keys |= keys_in(value for member in members for value in _values_used(member, keys))
    has_parent = "after_each" in options or bool(like and building.base_of(like).parent)
    task = building.with_placeholders(task, keys, has_parent)
    if too_early := keys_in([options["cwd"]]).intersection(AT_START):
        raise UsageError(f"--cwd: {{{min(too_early)}}} is filled in only in the command and in -e")
    return task


def _check_missing(parts: Parts, missing: Missing, options: Mapping[str, Any]) -> list[str]:
    """Refuse a job whose program or directory is missing, unless another job may yet make it."""
    may_be_made = missing["what"] != "name" and parts.index.has_unfinished()
    if may_be_made or jobs_named_in(options):
        return [f"{missing['complaint']}; queued, since an earlier job may make it"]
    raise TsqError(f"{missing['complaint']}; check it, or add --after JOB if that job makes it")


def _check_commands(batch: Batch) -> tuple[list[Task], list[str]]:
    """Refuse a command that would leave its cards. Return a task for each request, and notes."""
    # Only a pin, or another line of a file, can make a later job differ from the first ones.
    may_differ = len(batch.commands) > 1 or may_have_a_pin(batch.commands[0])
    by_cards: dict[object, Task] = {}
    on_a_pin: list[str] = []
    on_a_launcher: list[str] = []
    for variant in itertools.islice(batch.variants(), None if may_differ else _COMMANDS_LOOKED_AT):
        try:
            task = batch.task_of(variant)
            on_a_launcher = [*on_a_launcher, *launchers.check(task.argv, task.gpus)][:1]
        except UsageError as error:
            numbers = batch.lines["numbers"]
            where = f"--from: line {numbers[variant.place]}: " if numbers else ""
            raise UsageError(f"{where}{error}") from None
        by_cards.setdefault((task.gpus, *(task.gpu_ids or ())), task)
        is_pinned = task.gpu_ids or (task.gpus and not task.traits.uses_this_machine)
        if task.argv != variant.argv and is_pinned and not on_a_pin:
            on_a_pin = [note_on_a_pin(task.gpus, task.gpu_ids)]
    return list(by_cards.values()), on_a_pin + on_a_launcher


def _admit(parts: Parts, request: Request, batch: Batch, kinds: Sequence[Task]) -> list[str]:
    notes = []
    for task in kinds:
        is_pinned = task.gpu_ids != batch.task.gpu_ids
        given = {**batch.typed, "gpu_ids": task.gpu_ids} if is_pinned else batch.typed
        notes += admission.admit(parts, request, task, given, batch.inherited)
    return list(dict.fromkeys(notes))


def _advice_on_the_command(parts: Parts, batch: Batch) -> list[str]:
    index, options = parts.index, batch.options
    parameters = [*options.get("param", ()), *batch.bases[0].params]
    notes = misspelt(keys_of_add(batch.commands, options), parameters)
    notes += shared_output.warnings(itertools.islice(batch.variants(), _COMMANDS_LOOKED_AT))
    notes += index.left_out(jobs_named_in(options))
    if "param" in options and len(after := index.select(options.get("after", ()))) > 1:
        shares_a_parameter = options["param"].keys() & index.job(after[-1]).task.params.keys()
        if shares_a_parameter:
            notes.append(
                f"each of these waits for all of {name_some_jobs(after)}; to wait for its own "
                "alone, use --after-each in place of --after and the shared --param"
            )
    return notes


def _advice_on_the_machine(
    parts: Parts, request: Request, asked: Add, batch: Batch, task: Task, submitter: Context
) -> list[str]:
    notes: list[str] = []
    if not task.traits.uses_this_machine:
        return notes
    has_chosen_gpus = task.gpus or "gpus" in batch.options or "like" in asked
    if not has_chosen_gpus and _has_gpus(parts, request):
        if asked["use"] == "call":
            notes.append("these jobs get no GPU; give gpus=1 for one, or gpus=0 to silence this")
        else:
            notes.append("this job gets no GPU; add -G 1 for one, or -G 0 to silence this")
    if not task.waiter:  # The job of a `tsq run` descends from that, and not from the daemon.
        limits = {name: soft for name, (soft, _) in submitter.rlimits.items()}
        if restrictions := ", ".join(inheritance.restrictions(os.getpid(), request.pid, limits)):
            notes.append(f"the job will inherit {restrictions} from the daemon; {inheritance.MEND}")
        if parts.shared.shelter and not parts.shared.shelter.is_safe():
            notes.append(f"{logout.WARNING}; {logout.mend()}, then run tsq daemon restart")
    return notes


def _has_gpus(parts: Parts, request: Request) -> bool:
    if not parts.index.has_fact(facts.CARDS) and not parts.fleet.survey.scan:
        parts.shared.put_off_until(request.arrived_at + _PATIENCE)
    return bool(parts.fleet.cards)


def _say_if_paused(parts: Parts, task: Task) -> list[str]:
    if parts.index.fact(facts.PAUSED):
        return ["the queue is paused; run tsq resume"]
    if task.group and parts.index.fact(facts.GROUPS).get(task.group, Group()).paused:
        return [str(GroupPaused(task.group))]
    return []
