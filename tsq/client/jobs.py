"""A job as users and scripts see it."""

import dataclasses
import time
from collections.abc import Iterable, Iterator
from typing import Any

from tsq.attempt.directory import Attempt, Live, Started
from tsq.attempt.log import last_bytes
from tsq.client.status import current
from tsq.core.job.record import Outcome, Record
from tsq.core.job.states import FINAL
from tsq.core.output.progress import read_progress
from tsq.core.text import name_jobs, valid_unicode
from tsq.core.units import format_clock, format_time
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.reader import Reader

USAGE_KEYS = ("cpu_seconds", "peak_rss", "read_bytes", "write_bytes", "peak_vram", "mean_gpu_util")
_PROGRESS_WINDOW = 4096


def json_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return {valid_unicode(key): json_safe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(each) for each in value]
    return valid_unicode(value) if isinstance(value, str) else value


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """The fields of `tsq show --json`, described in tsq(1)."""

    id: int
    finished: bool
    state: str
    cause: str | None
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

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = json_safe(vars(self))
        return fields


class Viewer:
    """Makes jobs out of rows, as of one moment."""

    def __init__(self, home: Home, index: Reader) -> None:
        self._home, self._index = home, index
        self._reasons = index.fact("reasons") or {}
        self.daemon_is_running = presence.daemon_pid(home) is not None
        self.standstill = self._find_standstill()

    def _find_standstill(self) -> str | None:
        """Why no job at all can start."""
        if not self.daemon_is_running:
            return "the daemon is not running; run tsq daemon start"
        if self._index.fact("paused"):
            return "the queue is paused; run tsq resume"
        return presence.read_status(self._home).get("trouble")

    def _why_waiting(self, job: Record, parents: list[int]) -> str:
        if job.state == "held":
            return f"held; run tsq release {job.id}"
        if job.note and self.daemon_is_running:
            return job.note
        if parents and (open_parents := self._index.open_parents(job.id)):
            return f"waits for {name_jobs(open_parents)}"
        if job.not_before and job.not_before > time.time():
            when = format_clock(job.not_before)
            return (
                f"retry {job.retried} of {job.task.retries} at {when}"
                if job.retried
                else f"starts at {when}"
            )
        return self.standstill or self._reasons.get(job.need) or "about to start"

    def _reason(self, job: Record, parents: list[int], live: Live) -> str | None:
        if job.outcome:
            return job.outcome.reason
        if job.state != "running":
            return self._why_waiting(job, parents)
        if job.stop:
            return f"stopping: {job.stop.reason}"
        return live.stuck or live.warning or job.note

    def jobs(self, records: Iterable[Record]) -> Iterator[Job]:
        return map(self.job, records)

    def job(self, record: Record) -> Job:
        job = current(self._home, record)
        task, launch, attempt = job.task, job.launch, Attempt.of(self._home, job)
        ending = job.outcome or Outcome(job.state, time.time())
        live, progress = Live(), None
        if job.state == "running":
            live, started = attempt.live(), attempt.started() or Started(launch and launch.at)
            progress = read_progress(last_bytes(attempt.log, _PROGRESS_WINDOW))
            ending = ending._replace(
                started_at=started.at,
                host=started.host,
                runner_pid=started.runner_pid,
                pid=live.pid,
                usage=live.usage,
            )
        usage = {**(job.gpu_use.figures if job.gpu_use else {}), **ending.usage}
        parents = self._index.parents(job.id)
        fraction, seconds_left = progress or (None, None)
        return Job(
            id=job.id,
            finished=job.state in FINAL,
            state=job.state,
            cause=ending.cause,
            reason=self._reason(job, parents, live),
            exit_code=ending.exit_code,
            signal=ending.signal,
            argv=list(task.argv),
            command=task.command,
            cwd=task.cwd,
            name=job.name,
            params=dict(task.params),
            sweep=job.sweep,
            after=parents,
            priority=job.priority,
            backend=task.backend,
            request={"gpus": task.gpus, "vram": task.vram or None, "slots": task.slots_taken},
            gpus=list(launch.gpus) if launch else [],
            gpu_uuids=list(launch.gpu_uuids) if launch else [],
            attempt=job.attempt,
            pid=ending.pid,
            runner_pid=ending.runner_pid,
            log=attempt.log if job.attempt else None,
            created_at=format_time(job.created_at),
            started_at=format_time(ending.started_at) if ending.started_at else None,
            ended_at=format_time(ending.ended_at) if job.outcome else None,
            seconds=ending.started_at and round(ending.ended_at - ending.started_at, 3),
            progress=fraction,
            seconds_left=seconds_left,
            usage={key: usage.get(key) for key in USAGE_KEYS},
            node=ending.host,
            slurm_id=launch.slurm_id if launch else None,
        )
