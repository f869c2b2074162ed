"""Defines what `step` answers: the job as it becomes and the effects that follow, or a refusal.

An effect is something for the daemon to do. Each one's docstring says what.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tsq.core.job.record import Launch, Outcome, Record


@dataclass(frozen=True)
class SendStop:
    """Tell the job's backend to stop the attempt that is running."""


@dataclass(frozen=True)
class SendLimits:
    """Tell the job's runner of limits that have changed."""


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
    """Weigh an attempt that has ended as evidence of whether its cards work."""

    outcome: Outcome


@dataclass(frozen=True)
class Rest:
    """Have a preempted job wait a little, and leave the cards that it had to others meanwhile."""

    cards: Sequence[str]


@dataclass(frozen=True)
class AnnounceCutSave:
    """Send a message about a job that is put back, and whose save was cut short."""

    outcome: Outcome


@dataclass(frozen=True)
class SettleDependents:
    """Tell the jobs that depend on this one that it has ended, or that it will run again."""


@dataclass(frozen=True)
class UnskipDependents:
    """Take back the skips of the jobs that depend on this one and were skipped for `reason`."""

    reason: str


@dataclass(frozen=True)
class CheckParents:
    """Work out again whether the jobs that this one depends on let it start."""

    forgive: bool = False  # Overlook those that did not succeed.


@dataclass(frozen=True)
class TellClients:
    """Tell the jobs that need this server that it is ready, or is no longer."""

    is_over: bool = False  # Its attempt has ended, so the clients that run must be stopped.


@dataclass(frozen=True)
class ReviewServer:
    """Dismiss this server if it has had clients and they have all ended."""

    server: int


@dataclass(frozen=True)
class CountFailure:
    """Count this job towards `--max-failures`, and hold the rest of its sweep at the limit."""


@dataclass(frozen=True)
class ForgetFailures:
    """Stop counting failures towards `--max-failures`, since a person has seen to them."""

    of_sweep: bool  # Those of the whole sweep, and not only this job's own.


@dataclass(frozen=True)
class RunHooks:
    """Run the hooks and send the notifications for a job that has ended."""


@dataclass(frozen=True)
class DeleteFiles:
    """Forget the job, and then delete its directory."""


@dataclass(frozen=True)
class Note:
    """Add a line to the job's history."""

    text: str


Effect = (
    SendStop | SendLimits | Archive | DiscardAttempt | CountRun | SettleDependents
    | UnskipDependents | CheckParents | TellClients | ReviewServer | CountFailure | ForgetFailures
    | RunHooks | DeleteFiles | Note | Rest | AnnounceCutSave
)  # fmt: skip


@dataclass(frozen=True)
class Change:
    """A job as an event leaves it, with what the daemon must do about that."""

    job: Record
    effects: Sequence[Effect] = ()


class Refusal(Enum):
    """Why an event cannot happen to a job as it stands."""

    UNFINISHED = auto()  # Only a job that has ended can be retried or removed.
    SUCCEEDED = auto()  # To retry it takes `--force`.
    NOT_WAITING = auto()  # Only a waiting job can be held, released or moved.
    RUNNING = auto()  # The edit cannot apply to an attempt that has begun.
    ENDED = auto()  # The edit would hold, release or delay a job that has ended.
    IN_A_TERMINAL = auto()  # `tsq run` runs it, so it cannot be put back in the queue.
    STOPPING = auto()  # It is being stopped for another reason, so it cannot be put back.
    IMPOSSIBLE = auto()  # No user can cause this one: the event is from a bug.
