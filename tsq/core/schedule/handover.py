"""Divides the waiting lines between this machine's scheduler and backends with their own queue.

Such a backend decides for itself where and when a job runs. All that is left to tsq is how many
jobs it hands over at once, so the scheduler never has to know of backends.
"""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence

from tsq.core.fairness.turns import Neighbours
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import waits
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.scheduler import MAX_STARTS, Plan, Start, Waiting, schedule

Lines = Mapping[Need, Sequence[Waiting]]


def on_this_machine(running: Sequence[Occupant]) -> list[Occupant]:
    """Return the jobs as the scheduler must see them.

    One that runs elsewhere takes nothing here, but still counts towards `--max-parallel`.
    """
    return [
        job if job.need.traits.uses_this_machine else job._replace(need=Need()) for job in running
    ]


def _hand_over(lines: Lines, running: Sequence[Occupant], policy: Policy) -> Plan:
    """Hand jobs over in rank order, as far as `max_submitted` and `--max-parallel` allow."""
    submitted = sum(job.need.traits.has_own_queue for job in running)
    running_by_batch = Counter(job.batch for job in running)
    plan = Plan(starts=[], reasons={}, preempt=[], offered=set())
    in_rank_order = heapq.merge(*([(job, need) for job in jobs] for need, jobs in lines.items()))
    for job, need in in_rank_order:
        if len(plan.starts) == MAX_STARTS:
            break
        if 0 < need.max_parallel <= running_by_batch[need.batch]:
            plan.reasons.setdefault(need, waits.SweepLimit(need.max_parallel))
        elif submitted >= policy.max_submitted:
            plan.reasons.setdefault(need, waits.SubmissionLimit(submitted))
        else:
            plan.starts.append(Start(job.job, need, offers=()))
            submitted += 1
            running_by_batch[need.batch] += 1
    return plan


def plan_starts(
    lines: Lines,
    running: Sequence[Occupant],
    offers: Sequence[Offer],
    policy: Policy,
    now: float,
    neighbours: Neighbours,
) -> Plan:
    """Decide which jobs start here now, and which are handed to another backend's queue."""
    elsewhere = {need: jobs for need, jobs in lines.items() if need.traits.has_own_queue}
    here = {need: jobs for need, jobs in lines.items() if need not in elsewhere}
    handed = _hand_over(elsewhere, running, policy)
    just_handed = [Occupant(start.need, now, start.need.batch) for start in handed.starts]
    occupants = on_this_machine([*running, *just_handed])
    placed = schedule(here, occupants, offers, policy, now, neighbours)
    return placed._replace(
        starts=placed.starts + handed.starts, reasons=placed.reasons | handed.reasons
    )
