"""Asks the scheduler what to start, and starts it."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import psutil

from tsq.attempt.directory import Attempt, next_attempt
from tsq.attempt.log import SPARE_ROOM
from tsq.core.backends import BackendName
from tsq.core.fairness.turns import Neighbours, Reprieve
from tsq.core.gpu.cards import LEASE_UNIT
from tsq.core.gpu.occupancy import Offer
from tsq.core.job import events as job_events
from tsq.core.job.record import Launch, Record, Stop
from tsq.core.schedule import waits
from tsq.core.schedule.handover import on_this_machine, plan_starts
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import shares
from tsq.core.schedule.pool import Occupant, Policy, Pool
from tsq.core.schedule.scheduler import ALONE, MAX_STARTS, Plan, Start, Waiting
from tsq.core.units import MIB
from tsq.daemon.backends.base import Backend
from tsq.daemon.backends.local import LocalBackend
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.gpus.neighbourhood import Neighbourhood
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.servers import Servers
from tsq.daemon.shared import Shared
from tsq.index import facts
from tsq.index.lines import STAND_IN
from tsq.linux import files
from tsq.linux.machine import boot_id, has_only_amd_gpus, total_memory

_LEAST_FREE_SPACE = SPARE_ROOM + MIB
_FAILED_LAUNCHES = 3
_LONGEST_PAUSE = 30
_SERVERS_PAUSE = 2
# Of each kind. Only these have cards kept for them, and most machines have no more cards.
_FIRST_LINES = 8


def _occupant(job: Record) -> Occupant:
    assert job.launch
    server = job.id if job.task.ready else None
    return Occupant(Need.of(job.task, job.batch), job.launch.at, job.batch, server)


def _with_stand_ins(lines: Mapping[Need, list[Waiting]]) -> set[Need]:
    return {need for need, jobs in lines.items() if any(each.job == STAND_IN for each in jobs)}


def _for_any_size(why: waits.Wait) -> waits.Wait:
    return why._replace(wanted=None) if isinstance(why, waits.NoRam) else why


class Dispatcher:
    def __init__(
        self,
        shared: Shared,
        fleet: Fleet,
        lifecycle: Lifecycle,
        backends: Mapping[BackendName, Backend],
        local: LocalBackend,
    ) -> None:
        self._lifecycle, self._servers = lifecycle, Servers(shared, fleet)
        self._shared, self._fleet, self._backends, self._local = shared, fleet, backends, local
        self.neighbourhood = Neighbourhood(shared, fleet)
        self._reprieve = Reprieve()
        self._gpu_jobs: object = None
        self._born_at = time.time()
        self._unlaunched: Counter[int] = Counter()  # Failures by job, since one last worked.
        self._paused_until = 0.0
        self._failure = ""
        self.gpus_in_use = False
        self.trouble: str | None = None  # Why nothing at all is being started.

    def launch_worked(self) -> None:
        self._unlaunched.clear()

    def launch_failed(self, job: Record) -> None:
        """A launch that an earlier daemon left half done is nobody's fault."""
        if job.task.traits.uses_this_machine and job.launch and job.launch.at >= self._born_at:
            self._set_back(job.id, f"see {self._shared.home.daemon_log}")

    def _set_back(self, number: int, why: str) -> None:
        """Let others pass this job. Pause altogether if they fare no better."""
        self._unlaunched[number] += 1
        job, failures = self._shared.index.job(number), self._unlaunched[number]
        if job.state == "queued" and failures > 1:
            again_at = time.time() + min(2 ** (failures - 2), _LONGEST_PAUSE)
            self._lifecycle.move(job, job_events.Postpone(again_at, f"cannot be launched: {why}"))
        if (excess := len(self._unlaunched) - _FAILED_LAUNCHES) >= 0:
            self._failure = f"jobs cannot be launched: {why}"
            self._paused_until = time.monotonic() + min(2**excess, _LONGEST_PAUSE)

    def _find_trouble(self) -> str | None:
        if files.free_bytes(self._shared.home.path) < _LEAST_FREE_SPACE:
            return f"the disk that holds {self._shared.home.path} is full"
        return self._failure if time.monotonic() < self._paused_until else None

    def _sized(self, lines: dict[Need, list[Waiting]]) -> dict[Need, list[Waiting]]:
        if not any(need.family for need in lines):
            return lines
        peaks, allows = self._shared.index.fact(facts.PEAKS), self._shared.settings.allows
        cards = list(filter(allows, self._fleet.cards))
        return {need.sized(peaks, cards): jobs for need, jobs in lines.items()}

    def _lines(self, depth: int) -> tuple[dict[Need, list[Waiting]], list[Need]]:
        """Those that may start, sized; and those whose `tsq run` is suspended."""
        index = self._shared.index
        lines = {} if index.fact(facts.PAUSED) else index.lines.front(depth)
        suspended = [need for need in lines if self._local.is_suspended(need.waiter)]
        ready = {None, *self._local.waiters} - {need.waiter for need in suspended}
        lines = self._sized({need: jobs for need, jobs in lines.items() if need.waiter in ready})
        self.trouble = self._find_trouble() if lines else None
        if self.trouble:
            self._shared.wakeups.wake_in(1)
        return {} if self.trouble else lines, suspended

    def _policy(self, lines: Iterable[Need], running: Sequence[Record]) -> Policy:
        # A settings file that cannot be read might have kept this queue off some cards.
        trouble = self._shared.settings_error or self._fleet.survey.trouble
        policy = self._shared.policy._replace(gpu_trouble=trouble)
        if not any(need.ram for need in lines):
            return policy
        self._shared.wakeups.wake_in(1)
        return policy._replace(ram=self._ram_for_jobs(running))

    def dispatch(self) -> None:
        index, now = self._shared.index, time.time()
        if (due := index.end_delays(now)) is not None:
            self._shared.wakeups.wake_in(due - now)
        (lines, suspended), running = self._lines(depth := _FIRST_LINES), index.running()
        for_gpus = {
            need: jobs
            for need, jobs in lines.items()
            if need.gpus and need.traits.uses_this_machine
        }
        needs_cards = bool(for_gpus) or any(job.task.preemptible for job in running)
        # In this order, each lease that keeps a card from being offered has a known holder.
        offers = self._fleet.offers(running) if needs_cards else []
        neighbours = self.neighbourhood.look(running) if needs_cards else ALONE
        has_changed = self._note_gpu_jobs(for_gpus, running, neighbours)
        policy = self._policy(lines, running)
        occupants = list(map(_occupant, running)) if lines or needs_cards else []
        plan = plan_starts(lines, occupants, offers, policy, now, neighbours)
        while (standing_in := _with_stand_ins(lines)) and (
            plan.preempt or any(start.job == STAND_IN for start in plan.starts)
        ):
            lines = self._lines(depth := 4 * depth)[0]
            plan = plan_starts(lines, occupants, offers, policy, now, neighbours)
        self.neighbourhood.note_turns(plan.offered, neighbours)
        started = {start.job for start in self._carry_out(plan)}
        # In an older reading, a job that has just ended looks like a stranger on its card.
        is_sure = self._fleet.survey.fresh and not has_changed
        self._preempt(plan.preempt, neighbours, is_sure)
        plan.reasons.update(dict.fromkeys(suspended, waits.Suspended()))
        of_kinds = {
            n.kind: _for_any_size(why) for n, why in plan.reasons.items() if n in standing_in
        }
        self._publish_reasons(of_kinds | plan.reasons)
        if lines or running:
            self._publish_machine(offers, neighbours)
        if self.gpus_in_use or self.neighbourhood.has_news_out:
            left = self._for_notice(for_gpus, plan, started)
            known = None if started or plan.preempt else (running, offers)
            self._shared.after_cycle(partial(self._publish_notice, left, known, policy, neighbours))

    def _for_notice(
        self, lines: Mapping[Need, list[Waiting]], plan: Plan, started: set[int]
    ) -> dict[Need, list[Waiting]]:
        """Those that may lack only cards. A kind's smallest jobs replace its stand-in."""
        lines = {
            need: jobs
            for need, jobs in lines.items()
            if not isinstance(plan.reasons.get(need), waits.SlotsKept | waits.NoRam)
        }
        for need in _with_stand_ins(lines):
            lines |= self._sized(self._shared.index.lines.smallest(need.kind))
        return {
            need: [each for each in jobs if each.job not in (*started, STAND_IN)]
            for need, jobs in lines.items()
        }

    def _publish_notice(
        self,
        lines: Mapping[Need, list[Waiting]],
        known: tuple[list[Record], list[Offer]] | None,
        policy: Policy,
        neighbours: Neighbours,
    ) -> None:
        """`known` has the running jobs and the cards, unless this turn has changed them."""
        running = known[0] if known else self._shared.index.running()
        offers = known[1] if known else self._fleet.offers(running) if lines else []
        pool = Pool(
            on_this_machine([*map(_occupant, running)]), offers, policy, neighbours, time.time()
        )
        self.neighbourhood.publish(lines, running, pool, neighbours)

    def _ram_for_jobs(self, running: Sequence[Record]) -> int:
        """What is available, and what they have taken already of that which they were promised."""
        promised = [job for job in running if job.task.ram and job.task.traits.uses_this_machine]
        taken = sum(
            min(j.task.ram, Attempt.of(self._shared.home, j).live().memory) for j in promised
        )
        return int(psutil.virtual_memory().available) + taken

    def _carry_out(self, plan: Plan) -> list[Start]:
        """Returns the starts that it made."""
        started, wakeups = [], self._shared.wakeups
        for start in plan.starts:
            if start.offers and not self._fleet.survey.fresh:
                self._fleet.survey.want()
                plan.reasons[start.need] = waits.LastCheck()
            elif self._start(start):
                started.append(start)
            else:
                wakeups.wake_in(0.05)
                break
        if len(plan.starts) >= MAX_STARTS and started:
            wakeups.wake_in(0)
        return started

    def _preempt(self, ids: Sequence[int], neighbours: Neighbours, is_sure: bool) -> None:
        jobs = [each for each in self._shared.index.jobs(ids) if not each.stop]
        if self._reprieve.is_granted(jobs, neighbours, time.monotonic()):
            return
        for job in jobs:
            if is_sure:
                stop = Stop("preempted, as another job needed its GPU", "preempted")
                self._lifecycle.move(job, job_events.AskToStop(stop))
                self._shared.log_on_commit("job %d is preempted", job.id)
            else:
                self._fleet.survey.want()

    def _note_gpu_jobs(
        self, lines: Mapping[Need, list[Waiting]], running: Sequence[Record], neighbours: Neighbours
    ) -> bool:
        """Whether the GPU jobs of any queue have changed, which calls for a new scan."""
        heads = [jobs[0].job for jobs in lines.values()]
        holders = [job.id for job in running if job.launch and job.launch.gpu_uuids]
        theirs = [
            (each.uid, each.job, each.card) for each in neighbours.holders if not each.is_ours
        ]
        has_changed = (heads, holders, theirs) != self._gpu_jobs
        if heads and has_changed:
            self._fleet.survey.want()
        self._gpu_jobs, self.gpus_in_use = (heads, holders, theirs), bool(heads or holders)
        return has_changed

    def _publish_reasons(self, reasons: Mapping[Need, waits.Wait]) -> None:
        index = self._shared.index
        index.set_fact(facts.REASONS, {need.key: str(why) for need, why in reasons.items()})
        starting = [need.key for need, why in reasons.items() if isinstance(why, waits.LastCheck)]
        index.set_fact(facts.STARTING, starting)

    def _publish_machine(self, offers: Sequence[Offer], neighbours: Neighbours) -> None:
        """For a client's forecast, which can see neither the cards nor the settings."""
        gpu, index = self._shared.settings.gpu, self._shared.index
        cards = index.fact(facts.MACHINE).cards
        if any(each.wants for each in neighbours.others):
            cards = {}  # There is no telling how many will be this queue's.
        elif offers:
            # In whole leases, or a desktop's changing use would cost a write at every reading.
            usable = (each for each in offers if each.usable and not each.foreign)
            cards = {each.card.uuid: each.capacity // LEASE_UNIT * LEASE_UNIT for each in usable}
        index.set_fact(
            facts.MACHINE, facts.Machine(cards, gpu.max, gpu.reserve_after, total_memory())
        )

    def _start(self, start: Start) -> bool:
        if why := self._shared.try_for(start.job, lambda: self._launch(start)):
            self._set_back(start.job, why)
        return self._shared.index.job(start.job).state == "running"

    def _launch(self, start: Start) -> None:
        shared, need, cards = self._shared, start.need, [offer.card for offer in start.offers]
        job = shared.index.job(start.job)
        if job.task.ready and (other := self._servers.in_the_way_of(job, [c.uuid for c in cards])):
            why = f"this server would leave no room for job {other}, which must run first"
            self._lifecycle.move(job, job_events.Postpone(time.time() + _SERVERS_PAUSE, why))
            return
        launch = Launch(time.time(), boot_id(), os.urandom(16).hex())
        if job.task.server is not None:
            launch = launch._replace(server_port=shared.index.job(job.task.server).serves_on)
        if cards:
            launch = launch._replace(
                gpus=[card.index or 0 for card in cards],
                gpu_uuids=[card.uuid for card in cards],
                visible_devices=self._fleet.visible_devices(cards),
                whole=[o.card.uuid for o in start.offers if need.vram and not shares(need, o)]
                or (),
            )
            if not any(shares(need, offer) for offer in start.offers):
                launch = launch._replace(energy=self._fleet.energy(launch.gpu_uuids))
        elif not self._fleet.cards and has_only_amd_gpus():
            launch = launch._replace(visible_devices=None)
        if (leases := self._fleet.lease(start.job, start.need, start.offers)) is None:
            return
        attempt, vram = next_attempt(shared.home, job), need.vram if need.family else None
        job = self._lifecycle.move(job, job_events.Start(launch, attempt, vram))
        self._backends[job.task.backend].start(job, leases)
        shared.wakeups.wake_in(1)
