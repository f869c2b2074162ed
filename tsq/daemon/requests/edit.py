"""`edit`: changes jobs that exist, with the checks of `add`."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tsq.attempt.directory import Attempt
from tsq.core.errors import TsqError
from tsq.core.job import events
from tsq.core.job.record import ADD_IT_ANEW, UNREADABLE, Record, Task
from tsq.core.options import OPTIONS, parse_options
from tsq.core.schedule.site_rules import objection, with_default_timeout
from tsq.core.schedule.waits import CardLimit
from tsq.core.sweep.members import fill_name
from tsq.core.task import building
from tsq.core.text import to_spans
from tsq.daemon.requests import admission, naming
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.home import contexts
from tsq.index import likeness
from tsq.index.plans import Move, moves
from tsq.protocol.messages import Edit, Edited

# The first release's runners enforce these, and never read them again.
_FIXED_IN_THE_FIRST_RELEASE = {"timeout", "stall", "fail_on", "fail_fast", "stop_signal", "grace"}


def edit(parts: Parts, request: Request, asked: Edit) -> Edited:
    index, ids = parts.index, asked["ids"]
    options = parse_options(asked["options"], "edit")
    admission.check_words(asked["argv"])
    parents = admission.parents_named_in(index, options)
    all_parents = set[int]().union(*parents.values())
    if all_parents and all_parents & {*ids, *index.graph.descendants(ids)}:
        raise TsqError("that would make a job wait for itself")
    for missing in set(ids).difference(index.matching(among=ids)):
        index.job(missing)  # Raises the usual error.

    def check(job: Record, task: Task, env: Mapping[str, str]) -> None:
        admission.admit(parts, request, task, options, env)
        parts.servers.check_edit(job, task, all_parents)

    snapshots_before = index.snapshots.of(ids)
    to_join = naming.rounds_to_join(parts.shared, options.get("name"))
    edited = parts.apply(plan(parts, {**asked, "options": options}, check))
    if "name" in options:
        naming.name_edited_jobs(parts.shared, options["name"], edited, to_join)
    for kind, standings in parents.items():
        index.dependencies.replace(edited, kind, standings)
    return {
        "ids": to_spans(edited),
        "snapshot": asked["snapshot"]["name"] if asked["snapshot"] else None,
        "unused_snapshots": index.snapshots.unused(snapshots_before),
    }


def plan(
    parts: Parts, asked: Edit, check: Callable[[Record, Task, Mapping[str, str]], None]
) -> Iterator[Move]:
    """Work out each job's new task. `check` may refuse it for a job that is not running."""
    options, argv = asked["options"], asked["argv"]
    changed = [OPTIONS[name].flag for name in options]
    if argv:
        changed.append("the command")
    suits_running = not argv and all(OPTIONS[name].live for name in options)
    # That limit can be set for a sweep even when its jobs could not be added as they are today.
    needs_check = bool(argv) or options.keys() != {"max_parallel"}

    load_context = functools.cache(functools.partial(contexts.load, parts.shared.home))

    def event_for(job: Record) -> events.Edit:
        if job.task == UNREADABLE:
            raise TsqError(f"job {job.id}: {ADD_IT_ANEW}")
        context = load_context(job.task.context)
        gpu_ids, inherited = admission.inherited_gpu_ids(context), context.env if context else {}
        task = building.edited(job.task, options, argv, asked["snapshot"], gpu_ids, inherited)
        task = with_default_timeout(task, parts.shared.settings.site.gpu)
        if job.state == "running":
            task = _while_running(parts, job, task, options)
        elif needs_check:
            check(job, task, inherited)
        return events.Edit(
            task,
            ", ".join(changed),
            name=fill_name(options.get("name"), task.params),
            priority=options.get("priority"),
            held=options.get("hold"),
            not_before=options.get("at"),
            suits_running=suits_running,
        )

    groups = parts.index.alike(asked["ids"], likeness.for_an_edit(options, bool(argv)))
    return moves(((job, event_for(job), alike) for job, alike in groups), parts.lifecycle.facts)


def _while_running(parts: Parts, job: Record, edited: Task, options: Mapping[str, Any]) -> Task:
    """Return a running job's task with only the given options changed."""
    if "timeout" in options and job.task.traits.enforces_limits:
        raise TsqError(
            f"{job.task.traits.title} has the time limit of job {job.id}; "
            "use tsq requeue --hold first"
        )
    if options.keys() & _FIXED_IN_THE_FIRST_RELEASE:
        started = Attempt.of(parts.shared.home, job).started()
        if started and started.at and not started.reads_limits:
            raise TsqError(f"an earlier tsq runs job {job.id}, so its limits cannot change")
    admission.check_can_notify(parts, edited)
    fields = options.keys() & Task._fields
    if "grace" in fields:
        fields.add("has_own_grace")
    if fields & {"maximize", "minimize"}:
        fields |= {"maximize", "minimize"}
    task = job.task._replace(**{name: getattr(edited, name) for name in fields})
    if options.keys() & {"timeout", "preemptible"} and task.traits.uses_this_machine:
        _check_site_rules(parts, job, task)
    return task


def _check_site_rules(parts: Parts, job: Record, task: Task) -> None:
    """Refuse an edit of a running job after which it could not have got the cards that it has."""
    assert job.launch
    rules = parts.shared.policy.rules
    its_cards = [card for card in parts.fleet.cards if card.uuid in job.launch.gpu_uuids]
    if why := objection(task, rules, its_cards):
        raise TsqError(why)
    if job.task.preemptible and not task.preemptible:
        ordinary = [each for each in parts.index.running() if not each.task.preemptible]
        cards = {uuid for each in (job, *ordinary) if each.launch for uuid in each.launch.gpu_uuids}
        if len(cards) > rules.guaranteed:
            raise TsqError(str(CardLimit(int(rules.guaranteed), "guaranteed")))
