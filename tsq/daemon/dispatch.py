"""Asks the scheduler what to start and what to preempt, and has that done.

`starting.py` starts each job, and `publishing.py` tells clients and other queues what still waits.
"""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsq.attempt.log import SPARE_ROOM
from tsq.core.backends import BackendName
from tsq.core.fairness.notice import Notice
from tsq.core.fairness.turns import Neighbours, Reprieve
from tsq.core.job import events
from tsq.core.job.record import Record, Stop
from tsq.core.schedule import waits
from tsq.core.schedule.needs import Need
from tsq.core.schedule.scheduler import ALONE, MAX_STARTS, Plan
from tsq.core.units import MIB
from tsq.daemon import planning
from tsq.daemon.backends.base import Backend
from tsq.daemon.backends.local import LocalBackend
from tsq.daemon.early_servers import EarlyServers, Review
from tsq.daemon.gpus.crowding import Crowding
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.gpus.neighbourhood import Neighbourhood
from tsq.daemon.host_memory import HostMemory, with_ram
from tsq.daemon.lending import find_loan
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.publishing import Publisher, Situation
from tsq.daemon.scheduler_input import (
    WaitingLines,
    with_auto_vram,
)
from tsq.daemon.shared import Shared
from tsq.daemon.starting import Starter
from tsq.index import facts
from tsq.linux import files

_LEAST_FREE_SPACE = SPARE_ROOM + MIB
_PAUSE_AFTER_A_FAILED_START = 0.05
# When a job with `--stagger` last started.
_STAGGERED_AT = facts.Fact("staggered_at", float, 0.0)


class _Front(NamedTuple):
    """The lines at the front of the queue."""

    lines: WaitingLines  # Those that may start.
    kept_back: dict[Need, waits.Wait]  # The others, each with why.


class _GpuJobs(NamedTuple):
    """The GPU jobs of all queues. When they change, the last scan is out of date."""

    waiting: list[int]  # The first job of each of this queue's lines.
    running: list[int]
    of_other_queues: list[tuple[int, int, str]]  # The uid, the job's id and the card.


def _may_need_a_loan(lines: WaitingLines, running: Sequence[Record]) -> bool:
    has_servers = any(job.task.ready for job in running)
    return has_servers or any(need.slots or need.is_server for need in lines)


class Dispatcher:
    """Runs the scheduler once in each cycle, and carries out its plan."""

    def __init__(
        self,
        shared: Shared,
        fleet: Fleet,
        lifecycle: Lifecycle,
        backends: Mapping[BackendName, Backend],
        local: LocalBackend,
        crowding: Crowding,
    ) -> None:
        self._crowding = crowding
        self._shared = shared
        self._fleet = fleet
        self._lifecycle = lifecycle
        self._local = local
        self._memory = HostMemory(shared, fleet.lease_directory)
        self._early_servers = EarlyServers(shared)
        self.starter = Starter(shared, fleet, lifecycle, backends, self._memory)
        self.neighbourhood = Neighbourhood(shared, fleet)
        self._publisher = Publisher(shared, fleet, self.neighbourhood)
        self._reprieve = Reprieve()
        self._gpu_jobs: _GpuJobs | None = None
        self.to_decide: list[int] = []  # They would have started, if they had their parameters.
        self.gpus_in_use = False  # Some job of this queue has a card, or waits for one.
        self.trouble: str | None = None  # Why nothing at all is being started.

    def dispatch(self) -> None:
        """Start the jobs that can start, preempt those that must go, and publish the result."""
        now = time.time()
        next_delay_ends_at = self._shared.index.end_delays(now)
        if next_delay_ends_at is not None:
            self._shared.wakeups.wake_in(next_delay_ends_at - now)

        front = self._read_front(planning.FIRST_DEPTH)
        running = self._shared.index.running()
        loan = find_loan(self._shared, running if _may_need_a_loan(front.lines, running) else ())
        servers = self._early_servers.review(front.lines, running, loan)
        lines = planning.without_early_servers(front.lines, servers)
        gpu_lines = {
            need: jobs
            for need, jobs in lines.items()
            if need.gpus and need.traits.uses_this_machine
        }
        involves_ram = any(need.ram for need in lines) or bool(with_ram(running))
        situation = self._look_around(gpu_lines, running, involves_ram, servers)
        have_gpu_jobs_changed = self._note_gpu_jobs(gpu_lines, situation)

        lines, plan = planning.make_plan(
            lines, lambda depth: self._read_front(depth).lines, situation, servers
        )
        if loan.lines:
            plan = planning.with_borrowers(plan, loan, self._sort_out(loan.lines).lines, situation)
        self.neighbourhood.note_turns(plan.offered, situation.neighbours)
        started = self._carry_out(plan)
        # In an older reading, a job that has just ended looks like a stranger on its card.
        is_scan_current = self._fleet.survey.fresh and not have_gpu_jobs_changed
        self._preempt(plan.preempt, situation.neighbours, is_scan_current)
        self._put_back_servers(servers.to_put_back, plan, situation.neighbours)

        plan.reasons.update(front.kept_back)
        for need in front.lines.keys() - lines.keys() if servers.too_early else ():
            plan.reasons[need] = waits.NoClientCanStart()
        self._publisher.publish_reasons(lines, plan.reasons)
        if lines or running:
            self._publisher.publish_machine(situation)
        if self.gpus_in_use or involves_ram or self.neighbourhood.has_news_out:
            news = self._news(plan, involves_ram)
            self._publisher.publish_notice_after_cycle(gpu_lines, situation, plan, started, news)

    def _news(self, plan: Plan, involves_ram: bool) -> Notice:
        """Return the fields of the notice that are about neither cards nor turns."""
        with_promises = with_ram(self._shared.index.running()) if involves_ram else []
        return Notice(
            ram_held_since=min((job.launch.at for job in with_promises if job.launch), default=0),
            overruns=self._crowding.own_overruns(),
            ram_used=self._memory.used if involves_ram else 0,
            ram_wanted=plan.ram_want.size if plan.ram_want else 0,
            ram_wanted_since=plan.ram_want.since if plan.ram_want else 0,
        )

    def _read_front(self, depth: int) -> _Front:
        """Read the first `depth` lines of each kind, and note any trouble that stops them all."""
        index = self._shared.index
        front = self._sort_out({} if index.fact(facts.PAUSED) else index.lines.front(depth))
        self.trouble = self._find_trouble() if front.lines else None
        if self.trouble:
            self._shared.wakeups.wake_in(1)
            return front._replace(lines={})
        return front

    def _sort_out(self, found: WaitingLines) -> _Front:
        """Set apart the lines that may not start whatever is free, and size the others."""
        lines = {}
        kept_back: dict[Need, waits.Wait] = {}
        for need, jobs in found.items():
            if self._local.is_suspended(need.waiter):
                kept_back[need] = waits.Suspended()
            elif self._must_stagger(need):
                kept_back[need] = waits.Staggered(need.stagger)
            elif need.waiter is None or need.waiter in self._local.waiters:
                lines[need] = jobs
        return _Front(with_auto_vram(lines, self._shared, self._fleet), kept_back)

    def _must_stagger(self, need: Need) -> bool:
        """Return whether it is too soon to start a job with this need. If so, wake in time."""
        if not need.stagger:
            return False
        since_the_last = time.time() - self._shared.index.fact(_STAGGERED_AT)
        is_too_soon = 0 <= since_the_last < need.stagger  # The clock may have been set back.
        if is_too_soon:
            self._shared.wakeups.wake_in(need.stagger - since_the_last)
        return is_too_soon

    def _find_trouble(self) -> str | None:
        if files.free_bytes(self._shared.home.path) < _LEAST_FREE_SPACE:
            return f"the disk that holds {self._shared.home.path} is full"
        return self.starter.trouble

    def _look_around(
        self,
        gpu_lines: WaitingLines,
        running: Sequence[Record],
        involves_ram: bool,
        servers: Review,
    ) -> Situation:
        """Gather what the scheduler must know of the machine and of the other queues on it."""
        # A settings file that cannot be read might have kept this queue off some cards.
        gpu_trouble = self._shared.settings_error or self._fleet.survey.trouble
        resting = self._fleet.rests.resting()
        policy = self._shared.policy._replace(gpu_trouble=gpu_trouble, resting=resting)
        may_give_way = servers.to_put_back or any(job.task.preemptible for job in running)
        if not (gpu_lines or involves_ram or may_give_way or resting):
            return Situation(running, [], policy, ALONE)
        # The offers come first, so that each lease which keeps a card from being offered has a
        # known holder.
        offers = self._fleet.offers(running)
        neighbours = self.neighbourhood.look(running)
        self._fleet.rests.watch(resting, neighbours.holders)
        if involves_ram or neighbours.ram_wants:
            policy = self._memory.in_policy(policy, running, self.neighbourhood.posted)
        return Situation(running, offers, policy, neighbours)

    def _note_gpu_jobs(self, gpu_lines: WaitingLines, situation: Situation) -> bool:
        """Return whether the GPU jobs of any queue have changed since the last cycle.

        If they have, and a job waits for a card, ask for a new scan.
        """
        gpu_jobs = _GpuJobs(
            waiting=[jobs[0].job for jobs in gpu_lines.values()],
            running=[job.id for job in situation.running if job.launch and job.launch.gpu_uuids],
            of_other_queues=[
                (holder.uid, holder.job, holder.card)
                for holder in situation.neighbours.holders
                if not holder.is_ours
            ],
        )
        have_changed = gpu_jobs != self._gpu_jobs
        if have_changed and gpu_jobs.waiting:
            self._fleet.survey.want()
        self._gpu_jobs = gpu_jobs
        self.gpus_in_use = bool(gpu_jobs.waiting or gpu_jobs.running)
        return have_changed

    def _carry_out(self, plan: Plan) -> set[int]:
        """Make the plan's starts, up to the first that fails, and return the jobs that started.

        A job gets cards only straight after a scan. Until then, that is its reason in the plan.
        """
        started, self.to_decide = set(), []
        for start in plan.starts:
            if start.need.is_undecided:
                self.to_decide.append(start.job)
                plan.reasons[start.need] = waits.Undecided()
            elif start.offers and not self._fleet.survey.fresh:
                self._fleet.survey.want()
                plan.reasons[start.need] = waits.LastCheck()
            elif self._must_stagger(start.need):
                plan.reasons[start.need] = waits.Staggered(start.need.stagger)
                self._shared.wakeups.wake_in(0)  # Another job may have what this one leaves.
            elif self.starter.start(start):
                started.add(start.job)
                if start.need.stagger:
                    self._shared.index.set_fact(_STAGGERED_AT, time.time())
            else:
                self._shared.wakeups.wake_in(_PAUSE_AFTER_A_FAILED_START)
                break
        if started and len(plan.starts) >= MAX_STARTS:  # The plan was cut short, so more may fit.
            self._shared.wakeups.wake_in(0)
        return started

    def _preempt(self, ids: Sequence[int], neighbours: Neighbours, is_scan_current: bool) -> None:
        """Ask these jobs to stop. If the scan that called for it is old, only ask for a new one."""
        jobs = [job for job in self._shared.index.jobs(ids) if not job.stop]
        is_reprieved = self._reprieve.is_granted(jobs, neighbours, time.monotonic())
        if is_reprieved or not jobs:
            return
        if not is_scan_current:
            self._fleet.survey.want()
            return
        stop = Stop("preempted, to make room for another job", "preempted")
        for job in jobs:
            self._lifecycle.move(job, events.AskToStop(stop))
            self._shared.log_on_commit("job %d is preempted", job.id)

    def _put_back_servers(
        self, servers: Sequence[Record], plan: Plan, neighbours: Neighbours
    ) -> None:
        """Take the cards from servers whose clients cannot start, if any job waits for a card."""
        is_wanted_here = any(isinstance(why, waits.NoCards) for why in plan.reasons.values())
        if is_wanted_here or any(user.wants for user in neighbours.others):
            stop = Stop("put back until one of its clients could start", "requeued")
            for server in servers:
                self._lifecycle.move(server, events.AskToStop(stop))
