"""Starts the jobs that the scheduler has chosen, and slows down when launches keep failing."""

import os
import time
from collections import Counter
from collections.abc import Mapping

from tsq.attempt.directory import next_attempt
from tsq.core.backends import BackendName
from tsq.core.job import events
from tsq.core.job.record import Launch, Record
from tsq.core.schedule.placement import shares
from tsq.core.schedule.scheduler import Start
from tsq.core.schedule.site_rules import with_default_timeout
from tsq.daemon.backends.base import Backend
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.host_memory import HostMemory
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.servers import Servers
from tsq.daemon.shared import Shared
from tsq.linux.machine import boot_id, has_only_amd_gpus

# Once so many different jobs have failed to launch, the fault is taken to be the machine's.
_FAILED_JOBS_BEFORE_A_PAUSE = 3
_LONGEST_PAUSE = 30
# A server that would crowd out another job is tried again after so many seconds.
_SERVERS_PAUSE = 2


def _pause(doublings: int) -> float:
    """Return 1, 2, 4 and so on seconds, up to a limit."""
    return min(1 << doublings, _LONGEST_PAUSE)


class Starter:
    """Takes the leases for a job, marks it as running, and hands it to its backend."""

    def __init__(
        self,
        shared: Shared,
        fleet: Fleet,
        lifecycle: Lifecycle,
        backends: Mapping[BackendName, Backend],
        memory: HostMemory,
    ) -> None:
        self._memory = memory
        self._shared = shared
        self._fleet = fleet
        self._lifecycle = lifecycle
        self._backends = backends
        self._servers = Servers(shared, fleet)
        self._daemon_started_at = time.time()
        self._failures_by_job: Counter[int] = Counter()  # Since any launch last worked.
        self._paused_until = 0.0
        self._reason_for_pause = ""

    @property
    def trouble(self) -> str | None:
        """Return why no job should be launched for the moment, or None if all is well."""
        return self._reason_for_pause if time.monotonic() < self._paused_until else None

    def note_success(self) -> None:
        """Forget all failed launches, since one has worked."""
        self._failures_by_job.clear()

    def note_failure(self, job: Record) -> None:
        """Count a launch after which the job never ran.

        One that an earlier daemon left half done is nobody's fault, and does not count.
        """
        is_this_daemons = job.launch is not None and job.launch.at >= self._daemon_started_at
        if job.task.traits.uses_this_machine and is_this_daemons:
            self._set_back(job.id, f"see {self._shared.home.daemon_log}")

    def _set_back(self, job_id: int, why: str) -> None:
        """Let others pass a job that fails to launch. Pause altogether if they fare no better."""
        self._failures_by_job[job_id] += 1
        repeats = self._failures_by_job[job_id] - 1
        job = self._shared.index.job(job_id)
        if job.state == "queued" and repeats > 0:
            again_at = time.time() + _pause(repeats - 1)
            self._lifecycle.move(job, events.Postpone(again_at, f"cannot be launched: {why}"))
        failed_jobs = len(self._failures_by_job)
        if failed_jobs >= _FAILED_JOBS_BEFORE_A_PAUSE:
            pause = _pause(failed_jobs - _FAILED_JOBS_BEFORE_A_PAUSE)
            self._reason_for_pause = f"jobs cannot be launched: {why}"
            self._paused_until = time.monotonic() + pause

    def start(self, start: Start) -> bool:
        """Try to launch one job, and return whether it is now running."""
        failure = self._shared.try_for(start.job, lambda: self._launch(start))
        if failure:
            self._set_back(start.job, failure)
        return self._shared.index.job(start.job).state == "running"

    def _launch(self, start: Start) -> None:
        job = self._shared.index.job(start.job)
        if job.task.ready:
            uuids = [offer.card.uuid for offer in start.offers]
            if other := self._servers.in_the_way_of(job, uuids):
                why = f"this server would leave no room for job {other}, which must run first"
                self._lifecycle.move(job, events.Postpone(time.time() + _SERVERS_PAUSE, why))
                return
        task = with_default_timeout(job.task, self._shared.settings.site.gpu)
        if task != job.task:  # The job is older than the site's rule.
            job = self._lifecycle.move(job, events.Edit(task, "--timeout, by [gpu] max_timeout"))
        launch = self._describe_launch(job, start)
        leases = self._fleet.lease(start.job, start.need, start.offers)
        needs_ram = job.task.ram and job.task.traits.uses_this_machine
        promises = self._memory.promise(job.task.ram) if needs_ram else []
        if leases is None or promises is None:  # Another queue was quicker.
            return
        attempt = next_attempt(self._shared.home, job)
        auto_vram = start.need.vram if start.need.family else None
        job = self._lifecycle.move(job, events.Start(launch, attempt, auto_vram))
        self._backends[job.task.backend].start(job, leases + promises)
        self._shared.wakeups.wake_in(1)

    def _describe_launch(self, job: Record, start: Start) -> Launch:
        """Return the record of when, and on which cards, this attempt starts."""
        launch = Launch(time.time(), boot_id(), os.urandom(16).hex())
        if job.task.server is not None:
            server = self._shared.index.job(job.task.server)
            launch = launch._replace(server_port=server.serves_on)
        if job.task.snapshot and (ancestors := self._shared.index.graph.ancestors([job.id])):
            theirs = self._shared.index.snapshots.of(ancestors)
            launch = launch._replace(parents_snapshots=sorted(theirs))
        if start.offers:
            return self._with_cards(launch, start)
        if not self._fleet.cards and has_only_amd_gpus():
            # tsq does not hand out such cards, so it must not hide them either.
            return launch._replace(visible_devices=None)
        return launch

    def _with_cards(self, launch: Launch, start: Start) -> Launch:
        cards = [offer.card for offer in start.offers]
        uuids = [card.uuid for card in cards]
        launch = launch._replace(
            gpus=[card.index or 0 for card in cards],
            gpu_uuids=uuids,
            instance=cards[0].instance,
            visible_devices=self._fleet.visible_devices(cards),
        )
        taken_whole = [offer.card.uuid for offer in start.offers if not shares(start.need, offer)]
        if start.need.vram and taken_whole:  # Without a --vram, that goes without saying.
            launch = launch._replace(whole=taken_whole)
        if taken_whole == uuids:  # A shared card's energy cannot be put down to one job.
            launch = launch._replace(energy=self._fleet.energy(uuids))
        return launch
