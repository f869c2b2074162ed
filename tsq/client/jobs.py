"""A job as users and scripts see it."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tsq.attempt.directory import Attempt, Summary
from tsq.client.rows import RowViewer
from tsq.core.job.record import Record, Task
from tsq.core.job.states import FINAL, Cause, State
from tsq.core.text import assignments, inert, valid_unicode
from tsq.core.units import format_time
from tsq.home.paths import Home
from tsq.index.access import read_index

USAGE_KEYS = (
    "cpu_seconds",
    "peak_rss",
    "read_bytes",
    "write_bytes",
    "peak_vram",
    "mean_gpu_util",
    "energy",
)
_LAST_MOMENT = 2**37


def shorten(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def json_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return {valid_unicode(key): json_safe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return valid_unicode(value) if isinstance(value, str) else value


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
        what = self.name if self.name and self.name.endswith(")") else what  # A call's has them.
        why = f" ({shorten(self.reason)})" if self.reason else ""
        return inert(f"<Job {self.id} {self.state}: {shorten(what)}{why}>")

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = json_safe(vars(self))
        return fields


def moment_or_none(moment: float | None) -> str | None:
    return format_time(moment) if moment and moment < _LAST_MOMENT else None


def request_of(task: Task) -> dict[str, int | None]:
    return {
        "gpus": task.gpus,
        "vram": task.vram or None,
        "slots": task.slots_taken,
        "ram": task.ram or None,
    }


class Viewer(RowViewer):
    def jobs(self, records: Iterable[Record]) -> Iterator[Job]:
        return map(self.job, records)

    def job(self, record: Record) -> Job:
        from tsq.attempt.metrics import metrics_of  # Its patterns take a while to compile.

        row = self.row(record)
        job, ending, copy = row.job, row.ending, row.job.shown_task.snapshot
        task, launch, attempt = job.shown_task, job.launch, Attempt.of(self._home, job)
        noted = attempt.summary() if launch else Summary()
        summary = noted or Summary()
        return Job(
            id=job.id,
            finished=job.state in FINAL,
            state=row.state,
            cause=ending.cause,
            reason=row.reason,
            exit_code=ending.exit_code,
            signal=ending.signal,
            argv=list(task.argv),
            command=task.command,
            cwd=task.cwd,
            name=job.name,
            params=dict(task.params),
            sweep=job.sweep,
            after=self._index.parents(job.id),
            priority=job.priority,
            backend=task.backend,
            request=request_of(task),
            gpus=list(launch.gpus) if launch else [],
            gpu_uuids=list(launch.gpu_uuids) if launch else [],
            attempt=job.attempt,
            pid=ending.pid,
            runner_pid=ending.runner_pid,
            log=attempt.log if job.attempt else None,
            created_at=format_time(job.created_at),
            started_at=format_time(ending.started_at) if ending.started_at else None,
            ended_at=format_time(ending.ended_at) if job.outcome else None,
            seconds=None if ending.seconds is None else round(ending.seconds, 3),
            progress=row.progress,
            seconds_left=row.seconds_left,
            usage={key: ending.usage.get(key) for key in USAGE_KEYS},
            node=ending.host,
            slurm_id=launch.slurm_id if launch else None,
            group=task.group or None,
            preemptible=task.preemptible,
            port=summary.port,
            metrics=metrics_of(attempt, noted),
            result=None if summary.result is None else dict(summary.result),
            commit=copy["commit"] if copy else summary.commit,
            dirty=copy["dirty"] if copy else summary.dirty,
            expected_start=moment_or_none(row.expected_start),
            expected_end=moment_or_none(row.expected.end if row.expected else None),
        )


def view(home: Home, ids: Sequence[int]) -> list[Job]:
    with read_index(home) as index:
        return [*Viewer(home, index).jobs(index.jobs(ids))]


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
