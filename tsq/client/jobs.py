"""A job as users and scripts see it."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tsq.attempt.directory import Attempt, Live, Started, Summary
from tsq.attempt.log import last_bytes
from tsq.client.outlook import Outlook, Progress
from tsq.client.status import current, shown_state
from tsq.core.job.record import SUBMITTING, Ended, Outcome, Pending, Record, Running
from tsq.core.job.states import FINAL, Cause, State
from tsq.core.schedule.needs import Need
from tsq.core.text import name_jobs, quote, valid_unicode
from tsq.core.units import format_clock, format_time
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.reader import Reader, read_index
from tsq.linux.machine import uptime

USAGE_KEYS = ("cpu_seconds", "peak_rss", "read_bytes", "write_bytes", "peak_vram", "mean_gpu_util")
_PROGRESS_WINDOW = 16384
_LAST_MOMENT = 2**37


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
    port: int | None = None
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    result: dict[str, Any] | None = None
    commit: str | None = None
    dirty: bool | None = None
    expected_start: str | None = None
    expected_end: str | None = None

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = json_safe(vars(self))
        return fields


def _progress_in(log: str) -> Sequence[Any]:
    """For a job whose runner has not said."""
    if not (tail := last_bytes(log, _PROGRESS_WINDOW)):
        return None, None
    from tsq.core.output.progress import ProgressReader

    reader = ProgressReader()
    reader.read(tail, 0)
    return reader.progress(0)


def _progress_of(attempt: Attempt, live: Live) -> Sequence[Any]:
    return live.progress or _progress_in(attempt.log)


def moment_or_none(moment: float | None) -> str | None:
    return format_time(moment) if moment and moment < _LAST_MOMENT else None


def _news_of(live: Live) -> str | None:
    return live.stuck or live.silent or live.warning


class Viewer:
    """Makes jobs out of rows, as of one moment."""

    def __init__(self, home: Home, index: Reader, *, for_table: bool = False) -> None:
        """A table of jobs has no use for their metrics, results, ports or commits."""
        self._home, self._index, self._for_table = home, index, for_table
        self._last_parents: tuple[list[int], str] = [], ""
        self.daemon_is_running = presence.daemon_pid(home) is not None
        self.standstill = self._find_standstill()

    @functools.cached_property
    def _reasons(self) -> dict[Need | None, str]:
        reasons: dict[str, str] = self._index.fact("reasons") or {}
        return {Need.from_key(key): reason for key, reason in reasons.items()}

    @functools.cached_property
    def outlook(self) -> Outlook:
        running = []
        for job in self._index.running():
            assert isinstance(job.phase, Running)
            attempt = Attempt.of(self._home, job)
            live = attempt.live()
            if shown_state(self._home, job) == "queued":
                running.append(Progress(job, None, None))
            else:
                seconds = self._so_far(job, job.phase, live).seconds
                running.append(Progress(job, seconds, _progress_of(attempt, live)[1]))
        return Outlook(self._index, running, is_stalled=bool(self.standstill))

    def _find_standstill(self) -> str | None:
        """Why no job at all can start."""
        if not self.daemon_is_running:
            return "the daemon is not running; run tsq daemon start"
        if self._index.fact("paused"):
            return "the queue is paused; run tsq resume"
        return presence.read_status(self._home).get("trouble")

    def _line(self, job: Record) -> Need:
        return Need.of(job.task, job.batch)

    def is_about_to_start(self, job: Record) -> bool:
        """Whether it has started, or nothing is known to keep it waiting."""
        if not isinstance(job.phase, Pending):
            return True
        line = self._line(job)
        is_next = line not in self._reasons or line.key in (self._index.fact("starting") or ())
        return is_next and not self._held_back(job, job.phase)

    def _is_overlooked(self, job: Record, open_parent: int) -> bool:
        """A released daemon leaves a gate as it is when a parent ends."""
        parents = self._index.jobs([open_parent]) if self._index.is_behind_a_gate(job.id) else ()
        return any(parent.outcome for parent in parents)

    def _held_back(self, job: Record, phase: Pending) -> str | None:
        """Why the scheduler does not even look at it."""
        if phase.held and phase.note and job.task.max_failures and job.sweep:
            return f"held, as {phase.note}; run tsq release {quote(job.sweep)}"
        if phase.held:
            return f"held; run tsq release {job.id}"
        if phase.note and self.daemon_is_running:
            return phase.note
        if open_parents := self._index.parents(job.id, still_open=True):
            if open_parents == [job.task.server]:
                return f"waits for its server, job {job.task.server}, to be ready"
            if open_parents is not self._last_parents[0]:  # A sweep behind a gate shares the list.
                words = name_jobs(open_parents)
                if self._is_overlooked(job, open_parents[0]):
                    words += ", which an older daemon does not follow; run tsq daemon restart"
                self._last_parents = open_parents, words
            return f"waits for {self._last_parents[1]}"
        if phase.not_before and phase.not_before > time.time():
            when = format_clock(phase.not_before)
            retry = f"retry {job.retried} of {job.task.retries}"
            return f"{retry if job.retried else 'starts'} at {when}"
        return self.standstill

    def _reason(self, job: Record, state: State, live: Live) -> str | None:
        match job.phase:
            case Pending() as phase:
                in_line = self._reasons.get(self._line(job), "about to start")
                return self._held_back(job, phase) or in_line
            case Ended(outcome):
                return outcome.reason
            case Running(note=note) if state == "queued":
                return (note or SUBMITTING) if self.daemon_is_running else self.standstill
            case Running(stop=stop, note=note):
                serving = job.serves_on and f"ready on port {job.serves_on}"
                serving = serving or (job.task.ready and "not ready yet") or None
                return f"stopping: {stop.reason}" if stop else _news_of(live) or note or serving

    def jobs(self, records: Iterable[Record]) -> Iterator[Job]:
        return map(self.job, records)

    def _so_far(self, job: Record, phase: Running, live: Live) -> Outcome:
        """All but the state of what its outcome would be if it ended now."""
        started = Attempt.of(self._home, job).started() or Started(phase.launch.at)
        return Outcome(
            "lost",
            time.time(),
            started_at=started.at,
            host=started.host,
            runner_pid=started.runner_pid,
            pid=live.pid,
            usage={**(phase.gpu_use.figures if phase.gpu_use else {}), **live.usage},
            elapsed=max(0, uptime() - live.born) if live.born and job.task.is_local else None,
        )

    def _work(self, job: Record) -> dict[str, Any]:
        """Of the attempt that its row describes."""
        if self._for_table:
            return {}
        from tsq.attempt.metrics import metrics_of

        attempt, copy = Attempt.of(self._home, job), job.shown_task.snapshot
        found = attempt.summary() if job.launch else Summary()
        summary = found or Summary()
        return {
            "port": summary.port,
            "metrics": metrics_of(attempt, found),
            "result": summary.result,
            "commit": copy["commit"] if copy else summary.commit,
            "dirty": copy["dirty"] if copy else summary.dirty,
        }

    def job(self, record: Record) -> Job:
        job = current(self._home, self._index, record)
        task, launch, attempt = job.shown_task, job.launch, Attempt.of(self._home, job)
        state, ending = shown_state(self._home, job), job.outcome or Outcome("lost", 0)
        live, progress = Live(), None
        if isinstance(job.phase, Running) and state == "running":
            live = attempt.live()
            ending = self._so_far(job, job.phase, live)
            progress = _progress_of(attempt, live)
        fraction, seconds_left = progress or (None, None)
        span = None if job.outcome or job.state == "held" else self.outlook.of(job)
        return Job(
            id=job.id,
            finished=job.state in FINAL,
            state=state,
            cause=ending.cause,
            reason=self._reason(job, state, live),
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
            seconds=None if ending.seconds is None else round(ending.seconds, 3),
            progress=fraction,
            seconds_left=seconds_left,
            usage={key: ending.usage.get(key) for key in USAGE_KEYS},
            node=ending.host,
            slurm_id=launch.slurm_id if launch else None,
            expected_start=moment_or_none(span.start) if span and state == "queued" else None,
            expected_end=moment_or_none(span.end) if span else None,
            **self._work(job),
        )


def view(home: Home, ids: Sequence[int], *, for_table: bool = False) -> list[Job]:
    with read_index(home) as index:
        return [*Viewer(home, index, for_table=for_table).jobs(index.jobs(ids))]
