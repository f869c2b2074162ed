"""What `step` answers: the job as it becomes and what must follow, or a refusal."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tsq.core.job.record import Launch, Outcome, Record


@dataclass(frozen=True)
class SendStop:
    """Pass the job's wish to stop on to its backend."""


@dataclass(frozen=True)
class SendLimits:
    """Tell its runner of an edit."""


@dataclass(frozen=True)
class Archive:
    """Keep an attempt that the job's row no longer describes."""

    number: int
    launch: Launch
    outcome: Outcome


@dataclass(frozen=True)
class DiscardAttempt:
    """Remove the directory of an attempt that never ran."""

    number: int


@dataclass(frozen=True)
class CountRun:
    """Weigh an attempt as evidence about its cards."""

    outcome: Outcome


@dataclass(frozen=True)
class SettleDependents:
    """Tell them that the job has ended, or that it runs again."""


@dataclass(frozen=True)
class UnskipDependents:
    reason: str


@dataclass(frozen=True)
class CheckParents:
    """Work out again whether they hold the job back, overlooking failures if `forgive`."""

    forgive: bool = False


@dataclass(frozen=True)
class TellClients:
    """This server is ready, or is no longer. Stop those that use it if its attempt `is_over`."""

    is_over: bool = False


@dataclass(frozen=True)
class ReviewServer:
    """Dismiss it, if it has had clients and they have all ended."""

    server: int


@dataclass(frozen=True)
class CountFailure:
    """Hold the rest of the sweep, if this is one too many."""


@dataclass(frozen=True)
class ForgetFailures:
    """A person has seen to them: to the job's own, or to those of its whole sweep."""

    of_sweep: bool


@dataclass(frozen=True)
class RunHooks:
    pass


@dataclass(frozen=True)
class DeleteFiles:
    """Forget the job, and then delete its directory."""


@dataclass(frozen=True)
class Note:
    """A line of the job's history."""

    text: str


Effect = (
    SendStop | SendLimits | Archive | DiscardAttempt | CountRun | SettleDependents
    | UnskipDependents | CheckParents | TellClients | ReviewServer | CountFailure | ForgetFailures
    | RunHooks | DeleteFiles | Note
)  # fmt: skip


@dataclass(frozen=True)
class Change:
    job: Record
    effects: Sequence[Effect] = ()


class Refusal(Enum):
    UNFINISHED = auto()
    SUCCEEDED = auto()
    NOT_WAITING = auto()
    RUNNING = auto()
    ENDED = auto()
    IN_A_TERMINAL = auto()
    STOPPING = auto()
    IMPOSSIBLE = auto()  # No user can cause this one: the event is from a bug.
