"""Gathers a job's fields, as `--json` prints them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tsq.attempt.directory import Attempt, Summary
from tsq.attempt.metrics import last_values
from tsq.client.index import read_index
from tsq.client.read.rows import Viewer
from tsq.client.status import pick_one
from tsq.core.job.record import Record, Task
from tsq.core.job.states import FINAL
from tsq.core.units import format_time
from tsq.home.paths import Home

USAGE_KEYS = (
    "cpu_seconds",
    "peak_rss",
    "read_bytes",
    "write_bytes",
    "peak_vram",
    "mean_gpu_util",
    "energy",
)
_LAST_MOMENT = 2**37  # Some 4,000 years away. A date cannot be written much beyond that.


def moment_or_none(moment: float | None) -> str | None:
    """Format a time for JSON. Return None if it is unknown or absurdly far away."""
    return format_time(moment) if moment and moment < _LAST_MOMENT else None


def request_of(task: Task) -> dict[str, int | None]:
    return {
        "gpus": task.gpus,
        "vram": task.vram or None,
        "slots": task.slots_taken,
        "ram": task.ram or None,
    }


def fields_of(viewer: Viewer, record: Record) -> dict[str, Any]:
    """Return the fields that tsq(1) describes, and that `tsq.Job` has."""
    row = viewer.row(record)
    job, ending = row.job, row.ending
    task, launch = job.shown_task, job.launch
    attempt = Attempt.of(viewer.home, job)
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
        "after": list(viewer.index.graph.parents(job.id)),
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
        "metrics": last_values(viewer.home, job, noted, is_hasty=True).metrics,
        "result": None if summary.result is None else dict(summary.result),
        "commit": task.snapshot["commit"] if task.snapshot else summary.commit,
        "dirty": task.snapshot["dirty"] if task.snapshot else summary.dirty,
        "expected_start": moment_or_none(row.expected_start),
        "expected_end": moment_or_none(row.expected.end if row.expected else None),
    }


def job(home: Home, *, job: int | str | None) -> dict[str, Any]:
    """Return the fields of one job: by default the newest that runs, or else the newest."""
    with read_index(home) as index:
        return fields_of(Viewer(home, index), pick_one(index, job))


def jobs(home: Home, *, ids: Sequence[int]) -> list[dict[str, Any]]:
    """Return the fields of these jobs, leaving out any that are gone."""
    with read_index(home) as index:
        viewer = Viewer(home, index)
        return [fields_of(viewer, record) for record in index.jobs(ids)]


class Tagged(NamedTuple):
    """A job as a front end such as `tsq-ts` needs it."""

    fields: dict[str, Any]
    tags: Mapping[str, Any]  # What a front end has stored with the job.
    position: int  # Its place in the queue. Lowest goes first.


def tagged_jobs(home: Home, finished: int) -> list[Tagged]:
    """Return every unfinished job and so many of the latest finished, for a front end."""
    with read_index(home) as index:
        viewer = Viewer(home, index)
        records = [*reversed(index.last_ended(finished)), *index.jobs(index.unfinished())]
        return [Tagged(fields_of(viewer, each), each.task.tags, each.position) for each in records]
