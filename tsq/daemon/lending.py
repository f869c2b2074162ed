"""Lends the slots of a job that waits for other jobs to those jobs.

A job that submits calls and waits for their values would otherwise wait for its own slot, for ever.
Only the jobs that it waits for may borrow, or the next such job would start and wait as well.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tsq.attempt import awaited
from tsq.attempt.directory import Attempt
from tsq.core.job.record import Pending, Record
from tsq.core.schedule.needs import Need
from tsq.core.schedule.scheduler import MAX_STARTS, Waiting
from tsq.daemon.shared import Shared
from tsq.index.schema import IS_READY

# Only a job that has run for so many seconds is asked, which spares a stream of short ones.
_LEAST_AGE = 0.2
_LOOK_EVERY = 0.5


class Loan(NamedTuple):
    slots: Counter[str]  # By group.
    lines: dict[Need, list[Waiting]]  # The jobs that may use them.


def waiting_of(job: Record) -> Waiting:
    assert isinstance(job.phase, Pending)
    return Waiting((-job.priority, job.position), job.id, job.phase.since)


def find_loan(shared: Shared, running: Sequence[Record]) -> Loan | None:
    """Return the slots of the running jobs that wait, with the jobs that they wait for."""
    slots, ids = Counter[str](), set[int]()
    for job in running:
        is_old_enough = job.launch and time.time() - job.launch.at > _LEAST_AGE
        has_slots = job.task.slots_taken and job.task.traits.uses_this_machine
        if is_old_enough and has_slots and (its_ids := awaited.read(Attempt.of(shared.home, job))):
            slots[job.task.group] += job.task.slots_taken
            ids.update(its_ids)
    if not ids:
        return None
    shared.wakeups.wake_in(_LOOK_EVERY)
    index = shared.index
    ready = index.among(sorted(ids | index.graph.open_ancestors(ids)), IS_READY)
    lines = defaultdict[Need, list[Waiting]](list)
    for job in index.jobs(ready[:MAX_STARTS]):
        if job.task.slots_taken and job.task.traits.uses_this_machine:
            lines[Need.of(job.task, job.batch)].append(waiting_of(job))
    return Loan(slots, {need: sorted(jobs) for need, jobs in lines.items()})
