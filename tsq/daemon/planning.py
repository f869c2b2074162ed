"""Runs the scheduler as often as it takes to get the plan for one cycle."""

import bisect
import time
from collections.abc import Callable, Collection, Mapping

from tsq.core.job.record import Record
from tsq.core.schedule import waits
from tsq.core.schedule.handover import plan_starts
from tsq.core.schedule.scheduler import Plan
from tsq.daemon.early_servers import Review, slots_of
from tsq.daemon.lending import Loan, waiting_of
from tsq.daemon.publishing import Situation
from tsq.daemon.scheduler_input import WaitingLines, needs_of_stand_ins, occupant_of
from tsq.index.lines import STAND_IN

# So many lines of each kind are read at first. Only these have cards kept for them, and most
# machines have no more cards than that.
FIRST_DEPTH = 8
# If that was too few, so many times as many are read.
_DEPTH_FACTOR = 4


def _run_scheduler(lines: WaitingLines, situation: Situation) -> Plan:
    running, offers, policy, neighbours = situation
    occupants = [occupant_of(job) for job in running] if lines or offers else []
    return plan_starts(lines, occupants, offers, policy, time.time(), neighbours)


def _with_clients(lines: WaitingLines, clients: Mapping[int, Record]) -> WaitingLines:
    extended = dict(lines)
    for client in clients.values():
        line = extended[slots_of(client)] = list(extended.get(slots_of(client), ()))
        bisect.insort(line, waiting_of(client))
    return extended


def _without(lines: WaitingLines, ids: Collection[int]) -> WaitingLines:
    left = {need: [job for job in jobs if job.job not in ids] for need, jobs in lines.items()}
    return {need: jobs for need, jobs in left.items() if jobs}


def _plan_with_servers(lines: WaitingLines, situation: Situation, servers: Review) -> Plan:
    """Plan with slots kept for the first client of each server that is loading, or starts now."""
    clients = servers.first_clients
    if not clients:
        return _run_scheduler(lines, situation)
    plan = _run_scheduler(_with_clients(lines, clients), situation)
    coming_up = {job.id for job in situation.running} | {start.job for start in plan.starts}
    if not coming_up.issuperset(clients):
        clients = {server: client for server, client in clients.items() if server in coming_up}
        plan = _run_scheduler(_with_clients(lines, clients), situation)
    on_paper = {client.id for client in clients.values()}
    kept_for = {start.need.group: start.job for start in plan.starts if start.job in on_paper}
    for need, why in plan.reasons.items():
        if isinstance(why, waits.NoSlots) and need.group in kept_for:
            plan.reasons[need] = waits.SlotsKeptForClient(kept_for[need.group])
    return plan._replace(starts=[start for start in plan.starts if start.job not in on_paper])


def without_early_servers(lines: WaitingLines, servers: Review) -> WaitingLines:
    return _without(lines, servers.too_early) if servers.too_early else lines


def _must_read_more_lines(lines: WaitingLines, plan: Plan) -> bool:
    """Return whether a job that the scheduler saw only as a stand-in might be able to start."""
    if not needs_of_stand_ins(lines):
        return False
    return bool(plan.preempt) or any(start.job == STAND_IN for start in plan.starts)


def make_plan(
    lines: WaitingLines,
    read_lines: Callable[[int], WaitingLines],
    situation: Situation,
    servers: Review,
) -> tuple[WaitingLines, Plan]:
    """Run the scheduler, on ever more lines until no stand-in matters to its plan.

    `read_lines` gives so many lines of each kind. Return the lines that it saw last, and that plan.
    """
    depth = FIRST_DEPTH
    while True:
        plan = _plan_with_servers(lines, situation, servers)
        if not _must_read_more_lines(lines, plan):
            return lines, plan
        depth *= _DEPTH_FACTOR
        lines = without_early_servers(read_lines(depth), servers)


def with_borrowers(plan: Plan, loan: Loan, lines: WaitingLines, situation: Situation) -> Plan:
    """Let jobs start in borrowed slots, if nothing else starts.

    A lender is not preempted while they could. That would only have it start all over again.
    """
    if plan.starts and loan.lenders.isdisjoint(plan.preempt):
        return plan
    lent = situation._replace(policy=situation.policy._replace(lent_slots=loan.slots))
    borrowers = _run_scheduler(lines, lent).starts
    if not borrowers:
        return plan
    preempt = [job for job in plan.preempt if job not in loan.lenders]
    return plan._replace(starts=plan.starts or borrowers, preempt=preempt)
