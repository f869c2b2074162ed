"""Lends the slots of a job that waits for other jobs to those jobs.

A job that submits calls and waits for their values would otherwise wait for its own slot, for ever.
Only the jobs that it waits for may borrow, or the next such job would start and wait as well.
"""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsq.attempt import awaited
from tsq.attempt.directory import Attempt
from tsq.core.job.record import Pending, Record
from tsq.core.schedule.needs import Need
from tsq.core.schedule.scheduler import MAX_STARTS, Waiting
from tsq.daemon.shared import Shared
from tsq.index.schema import IS_READY

_LOOK_EVERY = 0.5


class Loan(NamedTuple):
    """The running jobs that wait for others, and what that lets those others have."""

    lenders: set[int]
    slots: Counter[str]  # By group.
    awaited: set[int]  # With all that those wait for in turn.
    lines: dict[Need, list[Waiting]]  # Those of them that are ready, and need slots.


def waiting_of(job: Record) -> Waiting:
    assert isinstance(job.phase, Pending)
    return Waiting((-job.priority, job.position), job.id, job.phase.since)


def find_loan(shared: Shared, running: Sequence[Record]) -> Loan:
    loan = Loan(set(), Counter(), set(), {})
    for job in running:
        # A server may have no slot, but one is kept for its client while it loads.
        may_lend = (job.task.slots_taken or job.task.ready) and job.task.traits.uses_this_machine
        if may_lend and (ids := awaited.read(Attempt.of(shared.home, job))):
            loan.lenders.add(job.id)
            loan.slots[job.task.group] += job.task.slots_taken
            loan.awaited.update(ids)
    if not loan.awaited:
        return loan
    shared.wakeups.wake_in(_LOOK_EVERY)
    index = shared.index
    loan.awaited.update(index.graph.open_ancestors(loan.awaited))
    for job in index.jobs(index.among(sorted(loan.awaited), IS_READY)[:MAX_STARTS]):
        if job.task.slots_taken and job.task.traits.uses_this_machine:
            bisect.insort(loan.lines.setdefault(Need.of(job.task, job.batch), []), waiting_of(job))
    return loan


def note_added(shared: Shared, env: Mapping[str, str], ids: Sequence[int]) -> None:
    """Take a preemptible job to wait for the jobs that it has added, or they would preempt it."""
    attempt = awaited.enclosing(shared.home, env)
    job = shared.index.find(attempt.job) if attempt else None
    if attempt and job and job.state == "running" and job.task.preemptible:
        awaited.write(attempt, [*awaited.read(attempt), *ids])
