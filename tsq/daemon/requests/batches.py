"""Makes the jobs of one `add`, and stores them with what they wait for."""

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tsq import protocol
from tsq.core.job.record import Task
from tsq.core.sweep import members
from tsq.core.task import building
from tsq.index.dependencies import Standing, standing_of
from tsq.index.writer import Writer

Parents = dict[int, dict[int, Standing]]  # By the kind of dependency.


class Batch(NamedTuple):
    commands: Sequence[Sequence[str]]
    options: Mapping[str, Any]
    bases: Sequence[members.Base]
    size: int
    task: Task  # What its jobs have in common.
    is_sweep: bool

    def variants(self) -> Iterator[members.Variant]:
        return members.expand(self.commands, self.options, self.bases)


def _ids_once(index: Writer, batch: Batch, first: int) -> list[int]:
    """Each job's id: that of one which is the same, or else a new one."""
    wanted = [building.for_variant(batch.task, each) for each in batch.variants()]
    found = index.jobs(index.with_commands(each.argv for each in wanted))
    is_doomed = {job for job, _ in index.dependencies.to_skip()}

    @functools.cache
    def of_server(number: int | None) -> str:
        server = None if number is None else index.find(number)
        return building.identity(server.shown_task) if server else ""

    def identity_of(task: Task) -> str:
        """The same evaluation of another model is another job."""
        return building.identity(task) + of_server(task.server)

    known = {
        identity_of(job.shown_task): job.id
        for job in found
        if not (job.id in is_doomed or (job.stop and job.stop.then == "cancel"))
    }
    ids = []
    for identity in map(identity_of, wanted):
        if identity not in known:
            known[identity], first = first, first + 1
        ids.append(known[identity])
    return ids


def plan(index: Writer, batch: Batch) -> protocol.Added:
    first: int = index.fact("next_id")
    if not batch.options.get("once"):
        return {"first": first, "count": batch.size, "notes": []}
    ids = _ids_once(index, batch, first)
    return {"first": first, "count": max(0, max(ids) + 1 - first), "notes": [], "ids": ids}


def store(index: Writer, batch: Batch, planned: protocol.Added, parents: Parents) -> None:
    first, options = planned["first"], batch.options
    new = range(first, first + planned["count"])
    if "ids" in planned and "name" in options:
        reused = {job for job in planned["ids"] if job < first}
        index.name_reused(options["name"], reused, first if new else first - 0.5)
    if not new:
        return
    followed: dict[int, int] = {}

    def jobs() -> Iterator[tuple[int, str | None, Task]]:
        coming = first
        for number, variant in zip(planned.get("ids", new), batch.variants(), strict=True):
            if number == coming:
                coming += 1
                if "after_each" in options:
                    followed[number] = variant.template["parent"]
                yield number, variant.name, building.for_variant(batch.task, variant)

    index.set_fact("next_id", new.stop)
    index.insert(
        jobs(),
        len(new),
        batch=first,
        state="held" if options.get("hold") else "queued",
        sweep=options.get("name", f"sweep-{first}") if batch.is_sweep else None,
        priority=options.get("priority", 0),
        created_at=time.time(),
        not_before=options.get("at"),
    )
    index.note_snapshot_uses()
    for kind, standings in parents.items():
        index.dependencies.replace(new, kind, standings)
    standings = {job.id: standing_of(job) for job in index.jobs(sorted({*followed.values()}))}
    index.dependencies.pair([(job, parent, standings[parent]) for job, parent in followed.items()])
