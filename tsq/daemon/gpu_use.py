"""Compares each scan with the running jobs: what they use, and whether they must stop."""

import time
from collections.abc import Sequence
from functools import partial

from tsq.core.gpu.cards import Card, Reading, lost_card
from tsq.core.job import events
from tsq.core.job.record import GpuUse, Record, Running, Stop
from tsq.core.schedule import peaks
from tsq.core.schedule.needs import Need
from tsq.core.units import GIB, format_duration, format_size
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.gpus.sizing import note_peak
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.shared import Shared
from tsq.index import facts

# Percent. Monitoring tools and a desktop keep an idle card just above zero.
_IDLE_BELOW = 2


class GpuUseWatch:
    def __init__(self, shared: Shared, fleet: Fleet, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._shared, self._fleet = shared, fleet
        self._idle_since: dict[tuple[int, int], float] = {}

    def review(self) -> None:
        idle_before, self._idle_since = self._idle_since, {}
        for job in self._shared.index.running():
            if job.task.traits.uses_this_machine:
                idle_since = idle_before.get((job.id, job.attempt), time.monotonic())
                self._shared.try_for(job.id, partial(self._review, job, idle_since))

    def _memory_used(self, job: Record, card: Card, reading: Reading) -> int | None:
        tenant = self._fleet.tenant(job, card)
        known = [p.memory for p in reading.processes if tenant.owns(p) and p.memory is not None]
        return sum(known) if known else None

    def _review(self, job: Record, idle_since: float) -> None:
        assert isinstance(job.phase, Running) and job.launch
        own, memory, trespass = [], [], None
        for card in self._fleet.cards:
            if (reading := self._fleet.readings.get(card.uuid)) is None:
                continue
            used = self._memory_used(job, card, reading) if reading.processes else None
            if card.uuid in job.launch.gpu_uuids:
                own.append(reading)
                memory.append(used)
                for remark in reading.remarks:
                    self._shared.index.add_event(job.id, f"{card.label}: {remark}", once=True)
            elif used is not None:
                trespass = f"uses {card.label}, which it was not given"
        rates = [each.utilization for each in own if each.utilization is not None]
        # A card that gives no figure is never called idle.
        idle = 0.0
        if rates and len(rates) == len(job.launch.gpu_uuids) and max(rates) < _IDLE_BELOW:
            self._idle_since[job.id, job.attempt] = idle_since
            idle = time.monotonic() - idle_since
        most = max((each for each in memory if each is not None), default=None)
        note = trespass or self._note(job, most or 0, idle)
        use = self._with_energy(job, _add_sample(job.phase.gpu_use, most, rates))
        if job.task.vram_auto and not (use and use.peak_vram) and any(map(_is_untraceable, own)):
            note = note or peaks.CANNOT_MEASURE
            self._shared.index.add_event(job.id, peaks.CANNOT_MEASURE, once=True)
        job = self._lifecycle.move(job, events.Observe(note, gpu_use=use))
        if use and job.task.vram_auto:
            job = self._size(job, use, own)
        if stop := self._stop(job, idle):
            self._lifecycle.move(job, events.AskToStop(stop))

    def _size(self, job: Record, use: GpuUse, readings: Sequence[Reading]) -> Record:
        """Once its peak is steady, a job that was being measured makes room beside it."""
        index = self._shared.index
        is_steady = peaks.is_steady(use, self._shared.settings.gpu.steady_after, time.time())
        note_peak(index, job, use.peak_vram, is_steady=is_steady)
        if job.task.vram or not is_steady:
            return job
        vram = Need.of(job.task, job.batch).sized(index.fact(facts.PEAKS), self._fleet.cards).vram
        can_share = all(vram < each.capacity and not each.exclusive for each in readings)
        return self._lifecycle.move(job, events.Shrink(vram)) if vram and can_share else job

    def _with_energy(self, job: Record, use: GpuUse | None) -> GpuUse | None:
        assert job.launch
        start, counted = job.launch.energy, self._fleet.energy(job.launch.gpu_uuids)
        if start is None or counted is None or counted < start:
            return use
        return (use or GpuUse())._replace(energy=(counted - start) / 1000)

    def _note(self, job: Record, memory: int, idle: float) -> str | None:
        if 0 < job.task.vram < memory and not job.task.vram_auto:
            return f"uses {format_size(memory)}, over its --vram {format_size(job.task.vram)}"
        if 0 < self._shared.settings.gpu.idle_after <= idle:
            return f"its GPUs have been idle for {format_duration(idle)}"
        return None

    def _stop(self, job: Record, idle: float) -> Stop | None:
        assert job.launch
        if card := lost_card(self._fleet.cards, job.launch.gpu_uuids, confirmed=True):
            return Stop(card.loss, "gpu_lost")
        if 0 < job.task.gpu_idle <= idle:
            return Stop(f"left its GPUs idle for {format_duration(job.task.gpu_idle)}", "gpu_idle")
        return None


def _add_sample(use: GpuUse | None, memory: int | None, rates: Sequence[int]) -> GpuUse | None:
    if memory is None and not rates:
        return use
    use = use or GpuUse()
    if rates:
        total = use.utilization_sum + sum(rates) / len(rates)
        use = use._replace(utilization_sum=total, samples=use.samples + 1)
    if rates and max(rates) < _IDLE_BELOW and use.peaked_at:
        use = use._replace(peaked_at=time.time())  # It may be loading data, with a bare context.
    return use if memory is None else peaks.with_memory(use, memory, time.time())


def _is_untraceable(reading: Reading) -> bool:
    """Under WSL2 a process has no figure, and in a container no pid that is known here."""
    if reading.under_windows or not reading.memory_total:
        return True
    is_unlisted = not reading.processes and (reading.memory_used or 0) > GIB
    return is_unlisted or any(p.compute and None in (p.memory, p.uid) for p in reading.processes)
