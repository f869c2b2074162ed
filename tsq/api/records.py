"""A job as users and scripts see it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tsq.client.read.jobs import FieldViewer
from tsq.core.job.record import Record, is_call
from tsq.core.job.states import Cause, State
from tsq.core.text import assignments, cut_to, inert, json_safe
from tsq.home.paths import Home
from tsq.index.access import read_index


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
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
        what = " ".join(filter(None, (self.name or self.command, assignments(self.params))))
        what = self.name if self.name and is_call(self.argv) else what
        why = f" ({cut_to(self.reason)})" if self.reason else ""
        return inert(f"<Job {self.id} {self.state}: {cut_to(what)}{why}>")

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = json_safe(vars(self))
        return fields


class Viewer(FieldViewer):
    def job(self, record: Record) -> Job:
        return Job(**self.fields(record))


def view(home: Home, ids: Sequence[int]) -> list[Job]:
    with read_index(home) as index:
        return [*map(Viewer(home, index).job, index.jobs(ids))]


class Tagged(NamedTuple):
    job: Job
    tags: Mapping[str, Any]
    position: int


def tagged_jobs(home: Home, finished: int) -> list[Tagged]:
    """For front ends: every unfinished job and the latest finished, with what they stored there."""
    with read_index(home) as index:
        viewer = Viewer(home, index)
        records = [*reversed(index.last_ended(finished)), *index.jobs(index.unfinished())]
        return [Tagged(viewer.job(job), job.task.tags, job.position) for job in records]
