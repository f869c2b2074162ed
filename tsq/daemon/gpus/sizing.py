"""Remembers how much GPU memory each family of `--vram auto` jobs has used."""

from tsq.core.job.record import Record
from tsq.core.schedule.families import family_of, is_swept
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
    """Count a job's peak towards its family's, if the job has `--vram auto`."""
    if not job.task.vram_auto:
        return
    family = family_of(job.task, job.batch)
    peaks = dict(index.fact(facts.PEAKS))
    known = peaks.pop(family, None)
    learned = learn(known, peak, is_steady or succeeded)
    if learned and peak and succeeded and not is_swept(job.task):
        learned = faded(learned, peak)
    if learned and learned != known:
        peaks[family] = learned  # It goes last, so the longest unchanged are the ones dropped.
        newest = list(peaks.items())[-_FAMILIES_KEPT:]
        index.set_fact(facts.PEAKS, dict(newest))
