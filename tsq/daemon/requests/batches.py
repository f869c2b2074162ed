"""Gives the jobs of one `add` their ids, and stores them with what they wait for."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tsq.core.job.record import Task
from tsq.core.schedule.site_rules import with_default_timeout
from tsq.core.settings import GpuSettings
from tsq.core.sweep import members
from tsq.core.sweep.stages import Stages
from tsq.core.task import building
from tsq.core.task.pins import with_pin_as_option
from tsq.daemon.requests import admission
from tsq.daemon.requests.once import Wanted, ids_under_once
from tsq.daemon.shared import Shared
from tsq.index import facts
from tsq.index.dependencies import Parents, standing_of
from tsq.index.schema import Kind
from tsq.index.writer import Writer
from tsq.protocol.messages import Added, FileLines


class Batch(NamedTuple):
    """The jobs of one `add`."""

    commands: Sequence[Sequence[str]]
    options: Mapping[str, Any]
    bases: Sequence[members.Base]
    size: int
    task: Task  # What its jobs have in common.
    is_sweep: bool
    typed: Mapping[str, Any]  # The options without the defaults.
    inherited: Mapping[str, str]  # The submitter's variables.
    lines: FileLines  # Empty without a job file.
    is_verbatim: bool
    site: GpuSettings

    def variants(self) -> Iterator[members.Variant]:
        return members.expand(self.commands, self.options, self.bases)

    def task_of(self, variant: members.Variant) -> Task:
        task = building.for_variant(self.task, variant)
        if not self.is_verbatim:
            task = with_pin_as_option(task, self.typed, self.inherited)
        return with_default_timeout(task, self.site)

    @property
    def is_for_a_person(self) -> bool:
        """Whether someone waits for the cards, in `tsq run` or for a lease."""
        is_attended = bool(self.task.waiter or self.task.holder)
        return is_attended and self.task.gpus > 0 and not self.is_verbatim

    def followed(self) -> set[int]:
        """Return the jobs that `--after-each` names."""
        if "after_each" not in self.options:
            return set()
        return {base.parent for base in self.bases if base.parent is not None}


def plan(shared: Shared, batch: Batch, parents: Collection[int], notes: list[str]) -> Added:
    """Return the answer to the add, without storing anything yet."""
    first = shared.index.fact(facts.NEXT_ID)
    added: Added = {"first": first, "count": batch.size, "notes": notes, "snapshot": None}
    if batch.options.get("once"):
        wanted = [
            Wanted(batch.task_of(variant), variant.template.get("parent"), variant.place)
            for variant in batch.variants()
        ]
        added["ids"] = ids_under_once(
            shared, wanted, batch.inherited, parents, Stages(batch.lines["waits"]), first
        )
        added["count"] = max(0, max(added["ids"]) + 1 - first)
    if added["count"] and batch.task.snapshot:
        added["snapshot"] = batch.task.snapshot["name"]
    return added


def store(index: Writer, batch: Batch, planned: Added, parents: Mapping[Kind, Parents]) -> None:
    first, options = planned["first"], batch.options
    new_ids = range(first, first + planned["count"])
    followers: dict[int, list[int]] = defaultdict(list)  # By the job that they follow.
    after_a_wait: dict[frozenset[int], list[int]] = defaultdict(list)  # By the jobs before it.
    stages = Stages(batch.lines["waits"])

    def new_jobs() -> Iterator[tuple[int, str | None, Task]]:
        next_id = first
        for number, variant in zip(planned.get("ids", new_ids), batch.variants(), strict=True):
            before_a_wait = stages.parents_of_next(variant.place)
            stages.note_next(number)
            if number != next_id:  # `--once` has left it out.
                continue
            next_id += 1
            if "after_each" in options:
                followers[variant.template["parent"]].append(number)
            if before_a_wait:
                after_a_wait[before_a_wait].append(number)
            yield number, variant.name, batch.task_of(variant)

    priority = options.get("priority", 0)
    if batch.is_for_a_person and "priority" not in batch.typed:
        priority = max(priority, index.top_priority())
    index.set_fact(facts.NEXT_ID, new_ids.stop)
    index.insert(
        new_jobs(),
        len(new_ids),
        batch=first,
        state="held" if options.get("hold") else "queued",
        sweep=options.get("name", f"sweep-{first}") if batch.is_sweep else None,
        goes_first=batch.is_for_a_person,
        priority=priority,
        created_at=time.time(),
        not_before=options.get("at"),
    )
    index.snapshots.note(new_ids[0], new_ids[-1])
    for kind, standings in parents.items():
        index.dependencies.replace(new_ids, kind, standings)
    for parent in index.jobs(sorted(followers)):
        standing = {parent.id: standing_of(parent, "after_each")}
        index.dependencies.add_gate(followers[parent.id], "after_each", standing)
    for earlier, later in after_a_wait.items():
        kind = "after" if batch.lines["is_strict"] else "after_any"
        index.dependencies.add_gate(later, kind, admission.standings(index, sorted(earlier), kind))
    if followers or after_a_wait:
        index.dependencies.refresh(new_ids)
