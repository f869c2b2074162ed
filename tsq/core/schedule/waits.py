"""The reasons why a job waits, as values.

`str` makes each into English. Code branches on a reason's type, and never on that text.
They are not dataclasses, which `list` cannot afford to import for its forecast.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tsq.core.gpu.cards import Card, CardState
from tsq.core.text import count, name_jobs, quote
from tsq.core.units import format_duration, format_size

# What keeps a job off one card. Each text follows the card's name: "GPU 0 too small".


class Unusable(NamedTuple):
    state: CardState
    reason: str | None

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}" if self.reason else self.state


class TooSmall:
    def __str__(self) -> str:
        return "too small"


class Saturated:
    def __str__(self) -> str:
        return "fully busy"


class Tenanted(NamedTuple):
    """This queue's jobs are on the card. It has no text: `NoCards` names them all at once."""

    jobs: Sequence[int]


class Taken(NamedTuple):
    """Something other than this queue's jobs leaves too little of the card."""

    by: str | None
    spare: int | None = None  # None for a job that would not share.

    def __str__(self) -> str:
        left = f"has only {format_size(self.spare or 0)} to spare"
        if not self.by:
            return left
        if self.spare:
            return f"{self.by}, and {left}"
        return self.by


class Kept(NamedTuple):
    job: int

    def __str__(self) -> str:
        return f"kept for job {self.job}"


class KeptForUser(NamedTuple):
    user: str

    def __str__(self) -> str:
        return f"kept for {self.user}"


class KeptForShortJobs(NamedTuple):
    timeout: float

    def __str__(self) -> str:
        return f"kept for a --timeout up to {format_duration(self.timeout)} ([gpu] short)"


class Resting:
    def __str__(self) -> str:
        return "left free for a while, after a preemption"


Obstacle = (
    Unusable | TooSmall | Saturated | Tenanted | Taken | Kept | KeptForUser | KeptForShortJobs
    | Resting
)  # fmt: skip

# What keeps a job waiting.


class NoCards(NamedTuple):
    """Too few of the cards that the job may use have room for it."""

    wanted: int
    would_share: bool
    obstacles: Sequence[tuple[Card, Obstacle | None]]
    turn: str | None = None  # As in "your", where other users wait too.
    away: Sequence[str] = ()  # The users who have jobs on these cards, and no daemon.

    def __str__(self) -> str:
        """Describe every card in one sentence, with what tsq cannot free before what it can."""
        if not self.obstacles:
            return "no GPU that it may use is present"
        labels_by_reason: dict[str, list[str]] = {}
        jobs: set[int] = set()
        for card, obstacle in self.obstacles:
            if isinstance(obstacle, Tenanted):
                jobs.update(obstacle.jobs)
            elif obstacle:
                label = card.label.removeprefix("GPU ")
                labels_by_reason.setdefault(str(obstacle), []).append(label)

        parts = []
        if self.turn:
            parts.append(f"it is {self.turn} turn next")
        for user in self.away:
            parts.append(f"{user}'s daemon is away")
        if self.wanted > 1:
            free = sum(1 for _, obstacle in self.obstacles if not obstacle)
            parts.append(f"needs {self.wanted} GPUs, {free} free")
        for reason, labels in labels_by_reason.items():
            parts.append(f"GPU {','.join(labels)} {reason}")
        if jobs:
            what = "room on a GPU" if self.would_share else "a GPU"
            parts.append(f"waits for {what}: {name_jobs(jobs)}")
        return "; ".join(parts)


class Preempting:
    def __str__(self) -> str:
        return "a preemptible job is being stopped to make room"


class GpuTrouble(NamedTuple):
    trouble: str

    def __str__(self) -> str:
        return self.trouble


Setting = Literal["max", "site max", "guaranteed"]


class CardLimit(NamedTuple):
    most: int
    setting: Setting = "max"

    def __str__(self) -> str:
        cards = count(self.most, "GPU")
        if self.setting == "site max":
            return f"each user may hold {cards} (the site's [gpu] max)"
        if self.setting == "guaranteed":
            return f"beyond {cards}, a job must be --preemptible (the site's [gpu] guaranteed)"
        return f"this queue may hold {cards} ([gpu] max)"


class TooLong(NamedTuple):
    most: float

    def __str__(self) -> str:
        return (
            f"needs a --timeout of at most {format_duration(self.most)}, or --preemptible "
            "(the site's [gpu] max_timeout)"
        )


def group_flag(group: str) -> str:
    """Return what a suggested command needs at its end to apply to this group."""
    return f" --group {quote(group)}" if group else ""


class GroupPaused(NamedTuple):
    group: str

    def __str__(self) -> str:
        return f"its group is paused; run tsq resume{group_flag(self.group)}"


class NoSlots(NamedTuple):
    wanted: int
    taken: int
    total: int
    group: str = ""

    def __str__(self) -> str:
        if self.wanted > self.total:
            advice = f"see tsq slots{group_flag(self.group)}"
            return f"needs {count(self.wanted, 'slot')} of {self.total}; {advice}"
        where = f" in {self.group}" if self.group else ""
        return f"waits for {count(self.wanted, 'slot')}{where} ({self.taken} of {self.total} taken)"


class NoRam(NamedTuple):
    wanted: int | None  # None for jobs of many sizes.
    kept: Kept | KeptForUser | None = None
    promised_to: Sequence[str] = ()  # Other users, whose jobs have been promised some.

    def __str__(self) -> str:
        size = "" if self.wanted is None else f"{format_size(self.wanted)} of "
        if self.kept:
            return f"waits for {size}host memory, which is {self.kept}"
        if self.promised_to:
            return f"waits for {size}host memory; some is promised to {', '.join(self.promised_to)}"
        return f"waits for {size}host memory"


class SlotsKept(NamedTuple):
    job: int

    def __str__(self) -> str:
        return f"slots are kept for job {self.job}, which has waited long"


class SlotsKeptForClient(NamedTuple):
    job: int

    def __str__(self) -> str:
        return f"a slot is kept for job {self.job}, whose server is starting"


class SweepLimit(NamedTuple):
    most: int

    def __str__(self) -> str:
        return f"its sweep runs at most {self.most} at once"


class SubmissionLimit(NamedTuple):
    submitted: int

    def __str__(self) -> str:
        return f"{self.submitted} jobs are with Slurm ([slurm] max_submitted)"


class LastCheck:
    def __str__(self) -> str:
        return "checking that its GPUs are still free"


class Undecided:
    def __str__(self) -> str:
        return "its search is choosing its parameters"


class Suspended:
    def __str__(self) -> str:
        return "its tsq run is suspended; resume it with fg"


class Staggered(NamedTuple):
    seconds: float

    def __str__(self) -> str:
        return f"--stagger keeps starts {format_duration(self.seconds)} apart"


class NoClientCanStart:
    def __str__(self) -> str:
        return "takes no GPU until one of its clients could start"


Wait = (
    NoCards | GpuTrouble | CardLimit | NoSlots | SlotsKept | SweepLimit | SubmissionLimit
    | LastCheck | Undecided
    | Suspended | Preempting | GroupPaused | NoRam | Staggered | TooLong
    | NoClientCanStart | SlotsKeptForClient
)  # fmt: skip
