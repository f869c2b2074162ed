"""Learns how much GPU memory a family's jobs need, so that `--vram auto` can size the next."""

from typing import NamedTuple

from tsq.core.job.record import GpuUse, Outcome

CANNOT_MEASURE = "GPU memory cannot be traced to a job here, so --vram auto takes whole cards"
_LEAST_HEADROOM = 0.1
_MOST_HEADROOM = 0.5
_GROWTH = 1.02  # A peak that grows by less than this factor is still steady.
_FADES_TO = 0.75  # The part of the largest peak that is left after each smaller success.


class Peaks(NamedTuple):
    """The smallest and the largest peak of GPU memory among a family's jobs."""

    least: int
    most: int

    @property
    def allowance(self) -> int:
        """Return how much to give the next job: the largest peak, with headroom.

        The further apart the peaks are, the likelier that a larger one is yet to come. Equal
        peaks get 10% of headroom, and peaks of 5G and 10G get 30%.
        """
        spread = 1 - self.least / self.most
        extra_headroom = spread * (_MOST_HEADROOM - _LEAST_HEADROOM)
        return int(self.most * (1 + _LEAST_HEADROOM + extra_headroom))


def learn(known: Peaks | None, peak: int | None, is_final: bool) -> Peaks | None:
    """Add one job's peak to what is known of its family.

    A peak that may yet grow can only raise the largest, and is never the first to be known.
    """
    if not peak:
        return known
    if known is None:
        return Peaks(least=peak, most=peak) if is_final else None
    least = min(known.least, peak) if is_final else known.least
    return Peaks(least, most=max(known.most, peak))


def faded(known: Peaks, peak: int) -> Peaks:
    """Lower the largest peak towards that of a job that has just succeeded.

    A command's family has no end, so one large run must not size it for ever.
    """
    most = max(peak, int(known.most * _FADES_TO))
    return Peaks(min(known.least, most), most)


def memory_needed(outcome: Outcome, given: int) -> int:
    """Return how much GPU memory an attempt has shown that it needs."""
    peak = int(outcome.usage.get("peak_vram") or 0)
    # One that ran out needed at least what it was given, which spares the rest of its family.
    least = given if outcome.cause == "cuda_oom" and not outcome.crowded_out else 0
    return max(peak, least)


def with_memory(use: GpuUse, memory: int, now: float) -> GpuUse:
    """Add a reading of a job's GPU memory to its use so far."""
    peak_so_far = use.peak_vram or 0
    has_grown = memory > _GROWTH * peak_so_far
    peaked_at = now if has_grown else use.peaked_at
    return use._replace(peak_vram=max(peak_so_far, memory), peaked_at=peaked_at)


def is_steady(use: GpuUse, steady_after: float, now: float) -> bool:
    """Return whether a job's peak has not grown for `steady_after` seconds."""
    return use.peaked_at is not None and now - use.peaked_at >= steady_after
