"""Compares each scan with the running jobs: what they use, and whether they must stop."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tsq.core.gpu import overruns
from tsq.core.gpu.cards import IDLE_BELOW, LEASE_UNIT, Card, Reading, lease_units, lost_card
from tsq.core.job import events
from tsq.core.job.record import GpuUse, Record, Running, Stop
from tsq.core.schedule import peaks
from tsq.core.schedule.needs import Need
from tsq.core.units import GIB, format_duration, format_size
from tsq.daemon.gpus.crowding import Crowding
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.gpus.sizing import note_peak
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.shared import Shared
from tsq.index import facts
from tsq.sharing import leases

_MILLIJOULES_PER_JOULE = 1000


class _Sample(NamedTuple):
    """What one scan shows of one job."""

    readings: list[Reading]  # Of the cards that it was given.
    utilizations: list[int]  # Of those among them that give a figure.
    memory: int | None  # The most that it uses on any one of them, if that is known.
    trespass: str | None  # A note, if it uses some other card too.

    @property
    def looks_idle(self) -> bool:
        """Return whether there are figures, and all of them show an idle card."""
        return bool(self.utilizations) and max(self.utilizations) < IDLE_BELOW


class GpuUseWatch:
    """Records each running job's use of its cards, and stops a job whose card is lost or idle."""

    def __init__(
        self, shared: Shared, fleet: Fleet, lifecycle: Lifecycle, crowding: Crowding
    ) -> None:
        self._crowding = crowding
        self._shared = shared
        self._fleet = fleet
        self._lifecycle = lifecycle
        self._idle_since: dict[tuple[int, int], float] = {}  # By job id and attempt.

    def review(self) -> None:
        """Go through the jobs on this machine with the scan that has just arrived."""
        idle_before = self._idle_since
        self._idle_since = {}
        for job in self._shared.index.running():
            if job.task.traits.uses_this_machine:
                idle_since = idle_before.get((job.id, job.attempt), time.monotonic())
                self._shared.try_for(job.id, partial(self._review, job, idle_since))
        self._check_shares()

    def _review(self, job: Record, idle_since: float) -> None:
        assert isinstance(job.phase, Running) and job.launch
        sample = self._take_sample(job)
        idle_seconds = 0.0
        # A card that gives no figure is never called idle.
        if sample.looks_idle and len(sample.utilizations) == len(job.launch.gpu_uuids):
            self._idle_since[job.id, job.attempt] = idle_since
            idle_seconds = time.monotonic() - idle_since
        note = sample.trespass or self._warning(job, sample.memory or 0, idle_seconds)
        use = self._with_energy(job, _with_sample(job.phase.gpu_use, sample))
        if use:
            since = (use.idle_since or time.time()) if sample.looks_idle else None
            use = use._replace(idle_since=since)
        lacks_a_peak = job.task.vram_auto and not (use and use.peak_vram)
        if lacks_a_peak and any(map(_is_untraceable, sample.readings)):
            note = note or peaks.CANNOT_MEASURE
            self._shared.index.add_event(job.id, peaks.CANNOT_MEASURE, once=True)
        job = self._lifecycle.move(job, events.Observe(note, gpu_use=use))
        if use and job.task.vram_auto:
            job = self._learn_size(job, use, sample.readings)
        if stop := self._reason_to_stop(job, idle_seconds):
            self._lifecycle.move(job, events.AskToStop(stop))

    def _take_sample(self, job: Record) -> _Sample:
        """Pick out of the scan what concerns this job, and add its cards' remarks to its events."""
        assert job.launch
        readings = []
        memory_by_card = []
        trespass = None
        for card in self._fleet.cards:
            reading = self._fleet.readings.get(card.uuid)
            if reading is None:
                continue
            memory = self._memory_used(job, card, reading)
            if card.uuid in job.launch.gpu_uuids:
                readings.append(reading)
                if memory is not None:
                    memory_by_card.append(memory)
                for remark in reading.remarks:
                    self._shared.index.add_event(job.id, f"{card.label}: {remark}", once=True)
            elif memory is not None:
                trespass = f"uses {card.label}, which it was not given"
        utilizations = [each.utilization for each in readings if each.utilization is not None]
        return _Sample(readings, utilizations, max(memory_by_card, default=None), trespass)

    def _memory_used(self, job: Record, card: Card, reading: Reading) -> int | None:
        """Return what the job's processes use of this card, or None if none has a figure."""
        if not reading.processes:
            return None
        tenant = self._fleet.tenant(job, card)
        figures = [
            process.memory
            for process in reading.processes
            if tenant.owns(process) and process.memory is not None
        ]
        return sum(figures) if figures else None

    def _check_shares(self) -> None:
        """Note who is over their share of each card that a job of this queue shares."""
        running = self._shared.index.running()
        running.sort(key=lambda job: job.launch.at if job.launch else 0)
        shared_cards = []
        for card in self._fleet.cards:
            jobs = [
                job
                for job in running
                if job.launch and card.uuid in job.launch.shared_cards(job.task)
            ]
            if jobs and (reading := self._fleet.readings.get(card.uuid)):
                shared_cards.append(card.uuid)
                self._shared.try_for(jobs[0].id, partial(self._check_card, card, reading, jobs))
        self._crowding.look_at_others(shared_cards)

    def _check_card(self, card: Card, reading: Reading, jobs: Sequence[Record]) -> None:
        """Put back the jobs that have outgrown a guess at the cost of their neighbours."""
        uses = []
        for job in jobs:
            used, share = self._memory_used(job, card, reading) or 0, job.task.vram
            may_go = job.task.vram_auto and not job.task.waiter
            uses.append(overruns.Use(job.id, used, share, may_go))
            if overruns.is_over(used, share):
                self._crowding.note_own(job, card.uuid, used)
        if not any(use.may_go and overruns.is_over(use.used, use.share) for use in uses):
            return
        units = leases.holdings(self._fleet.lease_directory, card.uuid).units
        units -= sum(lease_units(use.share) for use in uses)
        for use in overruns.to_put_back(uses, reading, max(0, units) * LEASE_UNIT):
            grew = f"grew to {format_size(use.used)}, from a guess of {format_size(use.share)}"
            stop = Stop(f"put back to get more GPU memory, as it {grew}", "requeued")
            if not (job := self._shared.index.job(use.job)).stop:
                self._lifecycle.move(job, events.AskToStop(stop))

    def _learn_size(self, job: Record, use: GpuUse, readings: Sequence[Reading]) -> Record:
        """Note the peak of a job with `--vram auto`, and return the job as it is afterwards.

        One that has whole cards, to be measured, makes room beside it once its peak is steady.
        """
        index = self._shared.index
        is_steady = peaks.is_steady(use, self._shared.settings.gpu.steady_after, time.time())
        note_peak(index, job, use.peak_vram, is_steady=is_steady)
        if job.task.vram or not is_steady:
            return job
        vram = Need.of(job.task, job.batch).sized(index.fact(facts.PEAKS), self._fleet.cards).vram
        can_share = all(vram < reading.capacity and not reading.exclusive for reading in readings)
        if vram and can_share:
            return self._lifecycle.move(job, events.Shrink(vram))
        return job

    def _with_energy(self, job: Record, use: GpuUse | None) -> GpuUse | None:
        """Add the energy that the job's cards have drawn since its start, if that is known."""
        assert job.launch
        counter_at_start = job.launch.energy
        counter = self._fleet.energy(job.launch.gpu_uuids)
        if counter_at_start is None or counter is None or counter < counter_at_start:
            return use
        joules = (counter - counter_at_start) / _MILLIJOULES_PER_JOULE
        return (use or GpuUse())._replace(energy=joules)

    def _warning(self, job: Record, memory: int, idle_seconds: float) -> str | None:
        """Return a note for a job that uses more than its `--vram`, or leaves its cards idle."""
        vram = job.task.vram
        if vram and memory > vram and not job.task.vram_auto:
            return f"uses {format_size(memory)}, over its --vram {format_size(vram)}"
        idle_after = self._shared.settings.gpu.idle_after
        if idle_after and idle_seconds >= idle_after:
            return f"its GPUs have been idle for {format_duration(idle_seconds)}"
        return None

    def _reason_to_stop(self, job: Record, idle_seconds: float) -> Stop | None:
        assert job.launch
        if card := lost_card(self._fleet.cards, job.launch.gpu_uuids, confirmed=True):
            return Stop(card.loss, "gpu_lost")
        limit = job.task.gpu_idle
        if limit and idle_seconds >= limit:
            return Stop(f"left its GPUs idle for {format_duration(limit)}", "gpu_idle")
        return None


def _with_sample(use: GpuUse | None, sample: _Sample) -> GpuUse | None:
    """Return a job's figures so far, with one more scan counted in."""
    if sample.memory is None and not sample.utilizations:
        return use
    use = use or GpuUse()
    if sample.utilizations:
        mean = sum(sample.utilizations) / len(sample.utilizations)
        use = use._replace(utilization_sum=use.utilization_sum + mean, samples=use.samples + 1)
    if sample.looks_idle and use.peaked_at:
        # It may still be loading data, with a bare CUDA context, so its peak is not yet steady.
        use = use._replace(peaked_at=time.time())
    if sample.memory is None:
        return use
    return peaks.with_memory(use, sample.memory, time.time())


def _is_untraceable(reading: Reading) -> bool:
    """Return whether the memory in use on a card cannot be put down to any job.

    Under WSL2 a process has no figure, and in a container it has no pid that is known here.
    """
    if reading.under_windows or not reading.memory_total:
        return True
    if not reading.processes:
        return (reading.memory_used or 0) > GIB
    return any(
        process.compute and (process.memory is None or process.uid is None)
        for process in reading.processes
    )
