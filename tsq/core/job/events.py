"""All that can happen to a job."""

from dataclasses import dataclass

from tsq.core.job.record import GpuUse, Launch, Outcome, Stop, Task


@dataclass(frozen=True)
class Start:
    launch: Launch
    attempt: int
    vram: int | None = None  # As `--vram auto` has chosen it.


@dataclass(frozen=True)
class Postpone:
    """It could not be launched, and others should pass it meanwhile."""

    until: float
    why: str


@dataclass(frozen=True)
class NeverRan:
    """It was committed as running, and no runner took it."""


@dataclass(frozen=True)
class Observe:
    """News of a running attempt. A launch or a use that is None is as it was."""

    note: str | None
    launch: Launch | None = None
    gpu_use: GpuUse | None = None


@dataclass(frozen=True)
class Ready:
    """A server's output has matched `--ready`."""

    port: int


@dataclass(frozen=True)
class Shrink:
    """`--vram auto` has measured it, so it gives up the rest of its cards."""

    vram: int


@dataclass(frozen=True)
class Dismiss:
    """The last job that needed this server has ended."""


@dataclass(frozen=True)
class Finish:
    outcome: Outcome
    launch: Launch | None = None  # With what was learned of it since it started.


@dataclass(frozen=True)
class LateResult:
    """A Slurm node that was given up on has finished the job after all."""

    outcome: Outcome


@dataclass(frozen=True)
class AskToStop:
    stop: Stop


@dataclass(frozen=True)
class Skip:
    reason: str


@dataclass(frozen=True)
class Unskip:
    """What it was skipped for has turned out not to be so."""

    reason: str


@dataclass(frozen=True)
class Retry:
    force: bool = False
    is_named: bool = True  # If not, it only depends on a job that was named.
    is_needed: bool = False  # It is the server of a job that is retried.


@dataclass(frozen=True)
class SetHeld:
    held: bool
    why: str | None = None  # Where it was not a person's doing.


@dataclass(frozen=True)
class Reorder:
    priority: int
    position: int
    note: str | None = None


@dataclass(frozen=True)
class Edit:
    """What is None stays as it is."""

    task: Task
    what: str
    name: str | None = None
    priority: int | None = None
    held: bool | None = None
    not_before: float | None = None
    suits_running: bool = False  # All that it changes can change under an attempt that has begun.


@dataclass(frozen=True)
class Remove:
    pass


Event = (
    Start | Postpone | NeverRan | Observe | Finish | LateResult | AskToStop | Skip | Unskip
    | Retry | SetHeld | Reorder | Edit | Remove | Ready | Dismiss | Shrink
)  # fmt: skip
