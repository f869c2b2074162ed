"""Remembers each family's peaks, for `--vram auto`."""

from tsq.core.job.record import Record
from tsq.core.schedule.needs import family_of
from tsq.core.schedule.peaks import learn
from tsq.index.writer import Writer

_FAMILIES_KEPT = 200


def note_peak(index: Writer, job: Record, peak: int | None, is_final: bool) -> None:
    if not job.task.vram_auto:
        return
    peaks, family = index.peaks(), family_of(job.task, job.batch)
    if (learned := learn(peaks.get(family), peak, is_final)) != peaks.get(family) and learned:
        peaks.pop(family, None)
        index.set_fact("peaks", dict([*peaks.items(), (family, learned)][-_FAMILIES_KEPT:]))
