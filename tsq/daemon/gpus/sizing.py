"""Remembers each family's peaks, for `--vram auto`."""

from tsq.core.job.record import Record
from tsq.core.schedule.needs import family_of, is_swept
from tsq.core.schedule.peaks import faded, learn
from tsq.index import facts
from tsq.index.writer import Writer

_FAMILIES_KEPT = 200


def note_peak(
    index: Writer,
    job: Record,
    peak: int | None,
    *,
    is_steady: bool = False,
    succeeded: bool = False,
) -> None:
    if not job.task.vram_auto:
        return
    peaks, family = dict(index.fact(facts.PEAKS)), family_of(job.task, job.batch)
    learned = learn(peaks.get(family), peak, is_steady or succeeded)
    if learned and peak and succeeded and not is_swept(job.task):
        learned = faded(learned, peak)
    if learned and learned != peaks.pop(family, None):
        index.set_fact(facts.PEAKS, dict([*peaks.items(), (family, learned)][-_FAMILIES_KEPT:]))
