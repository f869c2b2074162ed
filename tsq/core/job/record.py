"""What tsq knows about a job.

These are named tuples because `dataclasses` would double the time of `tsq tail`. They are stored
as JSON objects, so a field may be added, but its name and default are part of the stored format.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tsq.core.text import quote

SHELL = ("bash", "-o", "pipefail", "-c")


class Context(NamedTuple):
    """What a job inherits from its submitter."""

    env: Mapping[str, str]
    umask: int
    rlimits: Mapping[str, Sequence[int]]


class Task(NamedTuple):
    """What was asked for. Most fields are the options of `add`; zero switches a limit off."""

    argv: Sequence[str]
    cwd: str
    context: str
    env: Mapping[str, str | None] = {}  # None removes the variable.
    params: Mapping[str, str] = {}
    gpus: int = 0
    vram: int = 0
    gpu_ids: Sequence[str] | None = None
    slots: int | None = None
    max_parallel: int = 0
    retries: int = 0
    timeout: float = 0
    stall: float = 0
    gpu_idle: float = 0
    fail_on: str = ""
    fail_fast: bool = False
    stop_signal: int = 15
    grace: float = 30
    max_log: int = 0
    on_finish: str = ""
    notify: bool = False
    backend: str = "local"
    sbatch: Sequence[str] | None = None
    snapshot: Mapping[str, Any] | None = None
    waiter: str | None = None  # The lock that `tsq run` holds while it waits.
    split_stderr: bool = False
    tags: Mapping[str, Any] = {}  # For front ends; tsq only stores them.

    @property
    def slots_taken(self) -> int:
        return int(not self.gpus) if self.slots is None else self.slots

    @property
    def command(self) -> str:
        if tuple(self.argv[:-1]) == SHELL and self.argv[-1].isprintable():
            return self.argv[-1]
        return " ".join(map(quote, self.argv))


# Stands in for a task that the index has garbled.
UNREADABLE = Task((), "/", "")
DAMAGED_RECORD = "its record in the index is damaged"


class Launch(NamedTuple):
    """What an attempt was given."""

    at: float
    boot: str
    token: str
    gpus: Sequence[int] = ()
    gpu_uuids: Sequence[str] = ()
    visible_devices: str | None = ""  # None leaves it alone, since HIP reads it too.
    slurm_id: str | None = None


class Stop(NamedTuple):
    """A wish that a running job end. Without a cause, it is a cancellation."""

    reason: str
    cause: str | None = None
    grace: float | None = None


class Outcome(NamedTuple):
    """How a job or an attempt ended."""

    state: str
    ended_at: float
    cause: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    started_at: float | None = None
    host: str | None = None
    pid: int | None = None
    runner_pid: int | None = None
    usage: Mapping[str, float | None] = {}
    leftovers: Sequence[str] = ()
    blame: str | None = None  # What its output points to: "job" or "device".
    interrupted: bool = False  # The runner itself was told to end.


class GpuUse(NamedTuple):
    peak_vram: int | None = None
    utilization_sum: float = 0
    samples: int = 0

    @property
    def figures(self) -> dict[str, float | None]:
        mean = round(self.utilization_sum / self.samples, 1) if self.samples else None
        return {"peak_vram": self.peak_vram, "mean_gpu_util": mean}


class Record(NamedTuple):
    """A job's row in the index."""

    id: int
    state: str
    batch: int  # The first id of the `add` that made it.
    name: str | None
    sweep: str | None
    priority: int
    created_at: float
    not_before: float | None
    attempt: int
    retried: int  # Automatic retries since a person last queued it.
    need: str
    note: str | None
    task: Task
    launch: Launch | None
    stop: Stop | None
    outcome: Outcome | None
    gpu_use: GpuUse | None
