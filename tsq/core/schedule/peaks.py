"""`--vram auto`: what a family's jobs have needed, and what to give the next."""

from typing import NamedTuple

from tsq.core.job.record import GpuUse, Outcome

CANNOT_MEASURE = "GPU memory cannot be traced to a job here, so --vram auto takes whole cards"
_LEAST_HEADROOM, _MOST_HEADROOM = 0.1, 0.5
_GROWTH = 1.02
_FADES_TO = 0.75  # With each smaller success.


class Peaks(NamedTuple):
    least: int
    most: int

    @property
    def allowance(self) -> int:
        """The further apart they are, the likelier that a larger one is yet to come."""
        spread = 1 - self.least / self.most
        return int(self.most * (1 + _LEAST_HEADROOM + spread * (_MOST_HEADROOM - _LEAST_HEADROOM)))


def learn(known: Peaks | None, peak: int | None, is_final: bool) -> Peaks | None:
    """A peak that may yet grow can only raise what is known already."""
    if not peak or not (known or is_final):
        return known
    least, most = known or (peak, peak)
    return Peaks(min(least, peak) if is_final else least, max(most, peak))


def faded(known: Peaks, peak: int) -> Peaks:
    """A command's family has no end, so one large run must not size it for ever."""
    most = max(peak, int(known.most * _FADES_TO))
    return Peaks(min(known.least, most), most)


def shown_by(outcome: Outcome, given: int) -> int:
    """One that ran out needed at least what it was given, which spares the rest of its family."""
    return max(int(outcome.usage.get("peak_vram") or 0), given * (outcome.cause == "cuda_oom"))


def with_memory(use: GpuUse, memory: int, now: float) -> GpuUse:
    has_grown = memory > _GROWTH * (use.peak_vram or 0)
    peak = max(use.peak_vram or 0, memory)
    return use._replace(peak_vram=peak, peaked_at=now if has_grown else use.peaked_at)


def is_steady(use: GpuUse, steady_after: float, now: float) -> bool:
    return use.peaked_at is not None and now - use.peaked_at >= steady_after
