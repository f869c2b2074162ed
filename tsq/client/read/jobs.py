"""A job's JSON. `Job` has the same fields, but the commands cannot afford to import dataclasses."""

from collections.abc import Iterator, Sequence
from typing import Any

from tsq.attempt.directory import Attempt, Summary
from tsq.attempt.metrics import metrics_of
from tsq.client.read.rows import RowViewer
from tsq.core.job.record import Record, Task
from tsq.core.job.states import FINAL
from tsq.core.text import json_safe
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
_AT_ONCE = 2000


def moment_or_none(moment: float | None) -> str | None:
    return format_time(moment) if moment and moment < _LAST_MOMENT else None


def request_of(task: Task) -> dict[str, int | None]:
    return {
        "gpus": task.gpus,
        "vram": task.vram or None,
        "slots": task.slots_taken,
        "ram": task.ram or None,
    }


class FieldViewer(RowViewer):
    def fields(self, record: Record) -> dict[str, Any]:
        row = self.row(record)
        job, ending, copy = row.job, row.ending, row.job.shown_task.snapshot
        task, launch, attempt = job.shown_task, job.launch, Attempt.of(self._home, job)
        noted = attempt.summary() if launch else Summary()
        summary = noted or Summary()
        return {
            "id": job.id,
            "finished": job.state in FINAL,
            "state": row.state,
            "cause": ending.cause,
            "reason": row.reason,
            "exit_code": ending.exit_code,
            "signal": ending.signal,
            "argv": list(task.argv),
            "command": task.command,
            "cwd": task.cwd,
            "name": job.name,
            "params": dict(task.params),
            "sweep": job.sweep,
            "after": self._index.parents(job.id),
            "priority": job.priority,
            "backend": task.backend,
            "request": request_of(task),
            "gpus": list(launch.gpus) if launch else [],
            "gpu_uuids": list(launch.gpu_uuids) if launch else [],
            "attempt": job.attempt,
            "pid": ending.pid,
            "runner_pid": ending.runner_pid,
            "log": attempt.log if job.attempt else None,
            "created_at": format_time(job.created_at),
            "started_at": format_time(ending.started_at) if ending.started_at else None,
            "ended_at": format_time(ending.ended_at) if job.outcome else None,
            "seconds": None if ending.seconds is None else round(ending.seconds, 3),
            "progress": row.progress,
            "seconds_left": row.seconds_left,
            "usage": {key: ending.usage.get(key) for key in USAGE_KEYS},
            "node": ending.host,
            "slurm_id": launch.slurm_id if launch else None,
            "group": task.group or None,
            "preemptible": task.preemptible,
            "port": summary.port,
            "metrics": metrics_of(attempt, noted),
            "result": None if summary.result is None else dict(summary.result),
            "commit": copy["commit"] if copy else summary.commit,
            "dirty": copy["dirty"] if copy else summary.dirty,
            "expected_start": moment_or_none(row.expected_start),
            "expected_end": moment_or_none(row.expected.end if row.expected else None),
        }


def as_json(home: Home, ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    """A portion at a time, so that a slow reader holds neither much memory nor the index open."""
    for start in range(0, len(ids), _AT_ONCE):
        with read_index(home) as index:
            viewer, jobs = FieldViewer(home, index), index.jobs(ids[start : start + _AT_ONCE])
            portion = [json_safe(viewer.fields(job)) for job in jobs]
        yield from portion
