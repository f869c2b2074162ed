"""Everything about one job: its attempts, its history and its settings."""

from typing import Any

from tsq.attempt.directory import Attempt, Summary
from tsq.client.index import read_index
from tsq.client.read.jobs import fields_of, request_of
from tsq.client.read.rows import Viewer
from tsq.client.status import coming_change, pick_one
from tsq.core.errors import NewerFormat
from tsq.core.job.record import Launch, Outcome, Record, Task, command_line
from tsq.core.task.given import options_of
from tsq.core.text import json_safe
from tsq.core.units import format_time
from tsq.core.values import AUTO
from tsq.home.paths import Home

_SHOWN_ELSEWHERE = {"gpus", "vram", "ram", "slots", "backend"}


def _task_in(attempt: Attempt) -> Task | None:
    try:
        return spec.task if (spec := attempt.spec()) else None
    except NewerFormat:
        return None


def _settings(task: Task) -> dict[str, Any]:
    options, copy = options_of(task), task.snapshot
    if task.server is not None:
        options["needs"] = task.server
    return {
        "request": request_of(task),
        "options": {
            key: value
            for key, value in options.items()
            if key not in _SHOWN_ELSEWHERE or value == AUTO
        },
        "snapshot": copy and {key: value for key, value in copy.items() if key != "name"},
    }


def _attempt(
    home: Home, job: Record, number: int, launch: Launch, ending: Outcome | None
) -> dict[str, Any]:
    started_at = ending.started_at if ending else launch.at
    attempt = Attempt(home, job.id, number)
    task, summary = launch.task or _task_in(attempt) or job.task, attempt.summary() or Summary()
    return {
        "attempt": number,
        "state": ending.state if ending else "running",
        "cause": ending and ending.cause,
        "reason": ending and ending.reason,
        "exit_code": ending and ending.exit_code,
        "signal": ending and ending.signal,
        "gpus": list(launch.gpus),
        "started_at": started_at and format_time(started_at),
        "ended_at": ending and format_time(ending.ended_at),
        "log": attempt.log,
        "command": command_line(summary.argv or task.argv),
        "commit": task.snapshot["commit"] if task.snapshot else summary.commit,
        "dirty": task.snapshot["dirty"] if task.snapshot else summary.dirty,
        "cwd": task.cwd,
    }


def _history(
    job: Record, attempts: list[tuple[int, Launch, Outcome | None]], events: list[tuple[float, str]]
) -> list[dict[str, str]]:
    moments = [(job.created_at, "added"), *events]
    endings = [ending for _, _, ending in attempts] + [None if job.launch else job.outcome]
    for number, launch, _ in attempts:
        where = f" on GPU {','.join(map(str, launch.gpus))}" if launch.gpus else ""
        verb = "was sent to Slurm" if launch.slurm_id else f"started{where}"
        moments.append((launch.at, f"attempt {number} {verb}"))
    for ending in filter(None, endings):
        moments.append((ending.ended_at, ": ".join(filter(None, (ending.state, ending.reason)))))
    moments.sort(key=lambda moment: moment[0])
    return [{"at": format_time(at), "event": event} for at, event in moments]


def show(home: Home, *, job: int | str | None, env: bool = False) -> dict[str, Any]:
    """Return the fields of `tsq show --json`."""
    return _details(home, job, with_env=env)


def _details(home: Home, selector: int | str | None, with_env: bool) -> dict[str, Any]:
    with read_index(home) as index:
        job = pick_one(index, selector)
        attempts: list[tuple[int, Launch, Outcome | None]] = [*index.earlier_attempts(job.id)]
        if change := coming_change(home, index, job):
            from tsq.core.job.changes import Archive

            job, archived = change.job, (e for e in change.effects if isinstance(e, Archive))
            attempts += ((each.number, each.launch, each.outcome) for each in archived)
        fields = fields_of(Viewer(home, index), job)
        events = index.events(job.id)
    if job.launch:
        attempts.append((job.attempt, job.launch, job.outcome))
    edited = {"command": job.task.command, "cwd": job.task.cwd, **_settings(job.task)}
    extras = {
        **_settings(job.shown_task),
        "on_retry": None if job.task == job.shown_task else edited,
        "result_error": (Attempt.of(home, job).summary() or Summary()).complaint
        if job.launch
        else None,
        "leftovers": list(job.outcome.leftovers) if job.outcome else [],
        "attempts": [_attempt(home, job, *each) for each in attempts],
        "history": _history(job, attempts, events),
    }
    if with_env:
        from tsq.home import contexts

        context = contexts.load(home, job.task.context)
        merged = {**(context.env if context else {}), **job.shown_task.env}
        extras["env"] = {name: value for name, value in merged.items() if value is not None}
    return dict(json_safe(fields | extras))
