"""Why a job waits, as values. `str` makes each into English, and no branch reads that."""

from collections.abc import Sequence
from dataclasses import dataclass

from tsq.core.gpu.cards import Card, CardState
from tsq.core.text import count, name_jobs
from tsq.core.units import format_size

# What keeps a job off one card. Each reads as following the card's name.


@dataclass(frozen=True)
class Unusable:
    state: CardState
    reason: str | None

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}" if self.reason else self.state


@dataclass(frozen=True)
class TooSmall:
    def __str__(self) -> str:
        return "too small"


@dataclass(frozen=True)
class Tenanted:
    """By this queue's jobs, which `NoCards` names for all cards at once."""

    jobs: Sequence[int]


@dataclass(frozen=True)
class Taken:
    by: str | None
    spare: int | None = None  # None for a job that would not share.

    def __str__(self) -> str:
        left = f"has only {format_size(self.spare or 0)} to spare"
        return left if not self.by else f"{self.by}, and {left}" if self.spare else self.by


@dataclass(frozen=True)
class Kept:
    job: int

    def __str__(self) -> str:
        return f"kept for job {self.job}"


Obstacle = Unusable | TooSmall | Tenanted | Taken | Kept

# What keeps a job waiting.


@dataclass(frozen=True)
class NoCards:
    wanted: int
    would_share: bool
    obstacles: Sequence[tuple[Card, Obstacle | None]]

    def __str__(self) -> str:
        """One sentence about every card, with what tsq cannot free first."""
        if not self.obstacles:
            return "no GPU that it may use is present"
        cards: dict[str, list[str]] = {}
        jobs: set[int] = set()
        for card, obstacle in self.obstacles:
            if isinstance(obstacle, Tenanted):
                jobs.update(obstacle.jobs)
            elif obstacle:
                cards.setdefault(str(obstacle), []).append(card.label.removeprefix("GPU "))
        parts = [f"GPU {','.join(labels)} {why}" for why, labels in cards.items()]
        if jobs:
            what = "room on a GPU" if self.would_share else "a GPU"
            parts.append(f"waits for {what}: {name_jobs(jobs)}")
        if self.wanted > 1:
            free = sum(not obstacle for _, obstacle in self.obstacles)
            parts.insert(0, f"needs {self.wanted} GPUs, {free} free")
        return "; ".join(parts)


@dataclass(frozen=True)
class GpuTrouble:
    trouble: str

    def __str__(self) -> str:
        return self.trouble


@dataclass(frozen=True)
class CardLimit:
    most: int

    def __str__(self) -> str:
        return f"this queue may hold {count(self.most, 'GPU')} ([gpu] max)"


@dataclass(frozen=True)
class NoSlots:
    wanted: int
    taken: int
    total: int

    def __str__(self) -> str:
        if self.wanted > self.total:
            return f"needs {count(self.wanted, 'slot')} of {self.total}; see tsq slots"
        return f"waits for {count(self.wanted, 'slot')} ({self.taken} of {self.total} taken)"


@dataclass(frozen=True)
class SlotsKept:
    job: int

    def __str__(self) -> str:
        return f"slots are kept for job {self.job}, which has waited long"


@dataclass(frozen=True)
class SweepLimit:
    most: int

    def __str__(self) -> str:
        return f"its sweep runs at most {self.most} at once"


@dataclass(frozen=True)
class SubmissionLimit:
    submitted: int

    def __str__(self) -> str:
        return f"{self.submitted} jobs are with Slurm ([slurm] max_submitted)"


@dataclass(frozen=True)
class LastCheck:
    def __str__(self) -> str:
        return "checking that its GPUs are still free"


@dataclass(frozen=True)
class Suspended:
    def __str__(self) -> str:
        return "its tsq run is suspended; resume it with fg"


Wait = (
    NoCards | GpuTrouble | CardLimit | NoSlots | SlotsKept | SweepLimit | SubmissionLimit
    | LastCheck | Suspended
)  # fmt: skip
