"""Jobs, cards and users as a Python program sees them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tsq.core.errors import TsqError
from tsq.core.job.calls import is_call
from tsq.core.job.states import Cause, State
from tsq.core.text import assignments, cut_to, inert, json_safe


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Record:
    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        """Make one from the client's fields. A later tsq may give more, which are left out."""
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__ if name in fields})

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = json_safe(vars(self))
        return fields


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(_Record):
    """The fields of `tsq show --json`, described in tsq(1)."""

    id: int
    finished: bool
    state: State
    cause: Cause | None
    reason: str | None
    exit_code: int | None
    signal: int | None
    argv: list[str]
    command: str
    cwd: str
    name: str | None
    params: dict[str, str]
    sweep: str | None
    after: list[int]
    priority: int
    backend: str
    request: dict[str, int | None]
    gpus: list[int]
    gpu_uuids: list[str]
    attempt: int
    pid: int | None
    runner_pid: int | None
    log: str | None
    created_at: str
    started_at: str | None
    ended_at: str | None
    seconds: float | None
    progress: float | None
    seconds_left: int | None
    usage: dict[str, float | None]
    node: str | None
    slurm_id: str | None
    group: str | None = None
    preemptible: bool = False
    port: int | None = None
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    result: dict[str, Any] | None = None
    commit: str | None = None
    dirty: bool | None = None
    expected_start: str | None = None
    expected_end: str | None = None

    def __repr__(self) -> str:
        if self.name and is_call(self.argv):
            what = self.name  # It has the parameters in it.
        else:
            what = f"{self.name or self.command} {assignments(self.params)}".rstrip()
        why = f" ({cut_to(self.reason)})" if self.reason else ""
        return inert(f"<Job {self.id} {self.state}: {cut_to(what)}{why}>")


class JobError(TsqError):
    """A call's job ended with neither a value nor an exception, as when it is killed."""

    job: Job

    @classmethod
    def of(cls, job: Job, why: str | None = None) -> Self:
        cause = f" ({job.cause})" if job.cause else ""
        error = cls(f"job {job.id} {job.state}{cause}: {why or job.reason}")
        error.job = job
        return error


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gpu(_Record):
    """The fields of `tsq gpus --json`, described in tsq(1)."""

    index: int | None
    uuid: str | None
    name: str | None
    state: str
    reason: str | None
    memory_total: int | None
    memory_used: int | None
    utilization: int | None
    jobs: list[int]
    since: str | None
    mend: str | None = None
    holders: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    outside: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    instance: int | None = None

    @property
    def number(self) -> str | None:
        """Its name in `gpu_ids`, such as "0", or "0:1" for a MIG instance."""
        suffix = "" if self.instance is None else f":{self.instance}"
        return None if self.index is None else f"{self.index}{suffix}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class User(_Record):
    """The fields of `tsq users --json`, described in tsq(1)."""

    user: str
    uid: int
    gpus: float
    preemptible: float
    waiting: int
    gpu_hours: float | None
    next: bool
    outside: list[int] = dataclasses.field(default_factory=list)
    idle: list[int] = dataclasses.field(default_factory=list)
    away: bool = False


class GpuReport(NamedTuple):
    gpus: list[Gpu]
    users: list[User]  # In the order of their turns.
    trouble: str | None  # Why the cards could not be read.
    no_driver: bool = False
    lease_directory: str = ""

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "GpuReport":
        return cls(
            [Gpu.from_fields(gpu) for gpu in fields["gpus"]],
            [User.from_fields(user) for user in fields["users"]],
            fields["trouble"],
            fields["no_driver"],
            fields["lease_directory"],
        )
