"""Defines every event that can happen to a job. `step` decides what each one does to it."""

from dataclasses import dataclass

from tsq.core.job.record import GpuUse, Launch, Outcome, Stop, Task


@dataclass(frozen=True)
class Start:
    """The scheduler has chosen the job, and an attempt begins."""

    launch: Launch
    attempt: int
    vram: int | None = None  # As `--vram auto` has chosen it.


@dataclass(frozen=True)
class Postpone:
    """The job waits `until` then, as when it could not be launched. Others may pass it."""

    until: float
    why: str | None


@dataclass(frozen=True)
class NeverRan:
    """The job was committed as running, but no runner took it."""


@dataclass(frozen=True)
class Observe:
    """There is news of a running attempt. A `launch` or `gpu_use` of None stays as it was."""

    note: str | None
    launch: Launch | None = None
    gpu_use: GpuUse | None = None


@dataclass(frozen=True)
class Ready:
    """A server's output has matched `--ready`."""

    port: int


@dataclass(frozen=True)
class Shrink:
    """`--vram auto` has measured the job, so it gives up the rest of its cards' memory."""

    vram: int


@dataclass(frozen=True)
class Dismiss:
    """The last job that needed this server has ended."""


@dataclass(frozen=True)
class Finish:
    """The running attempt has ended."""

    outcome: Outcome
    launch: Launch | None = None  # With what was learned of it since it started.


@dataclass(frozen=True)
class LateResult:
    """A Slurm node that was given up on has finished the job after all."""

    outcome: Outcome


@dataclass(frozen=True)
class AskToStop:
    """A person or the daemon wants the job stopped. `stop` says why, and what follows."""

    stop: Stop


@dataclass(frozen=True)
class Skip:
    """The job cannot run, because of how a job that it depends on has ended."""

    reason: str


@dataclass(frozen=True)
class Unskip:
    """The reason for a skip has proved false, as when a lost parent succeeded after all."""

    reason: str


@dataclass(frozen=True)
class Retry:
    """A person wants the job run again."""

    force: bool = False  # Even if it has succeeded.
    is_named: bool = True  # If not, it only depends on a job that was named.
    is_needed: bool = False  # It is the server of a job that is retried.


@dataclass(frozen=True)
class SetHeld:
    """The job is held, or released."""

    held: bool
    why: str | None = None  # Where it was not a person's doing.


@dataclass(frozen=True)
class Reorder:
    """The job gets another place in the queue."""

    priority: int
    position: int
    note: str | None = None  # For its history.


@dataclass(frozen=True)
class Edit:
    """A person has edited the job. A field that is None leaves that part of it as it is."""

    task: Task
    what: str  # What was changed, in words for its history.
    name: str | None = None
    priority: int | None = None
    held: bool | None = None
    not_before: float | None = None
    suits_running: bool = False  # All that it changes can change under an attempt that has begun.


@dataclass(frozen=True)
class Remove:
    """A person wants the job and its files deleted."""


Event = (
    Start | Postpone | NeverRan | Observe | Finish | LateResult | AskToStop | Skip | Unskip
    | Retry | SetHeld | Reorder | Edit | Remove | Ready | Dismiss | Shrink
)  # fmt: skip
