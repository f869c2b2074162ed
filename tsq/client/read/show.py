"""Gathers everything about one job: its attempts, its history and its settings."""

from typing import Any, NamedTuple

from tsq.attempt.directory import Attempt, Summary
from tsq.attempt.metrics import last_values
from tsq.client.index import read_index
from tsq.client.read.jobs import fields_of, request_of
from tsq.client.read.rows import Viewer
from tsq.client.status import coming_change, pick_one
from tsq.core.errors import NewerFormat
from tsq.core.job.record import Launch, Outcome, Record, Task, command_line
from tsq.core.job.states import PUT_BACK
from tsq.core.task.given import options_of
from tsq.core.text import json_safe
from tsq.core.units import format_time
from tsq.core.values import AUTO
from tsq.home.paths import Home

# These options have fields of their own, which cannot say that the value was `auto`.
_SHOWN_ELSEWHERE = {"gpus", "vram", "ram", "slots", "backend"}


class _Launched(NamedTuple):
    """An attempt that has been launched."""

    number: int
    launch: Launch
    outcome: Outcome | None  # None while it runs.


def _task_in(attempt: Attempt) -> Task | None:
    """Return the task that an attempt's directory records, if it can be read."""
    try:
        spec = attempt.spec()
    except NewerFormat:
        return None
    return spec.task if spec else None


def _settings(task: Task) -> dict[str, Any]:
    """Return the fields that say what a task asks for and how it is to run."""
    options = options_of(task)
    if task.server is not None:
        options["needs"] = task.server
    if task.search and "seed" in task.search:
        options["search"] = "tpe" if "space" in task.search else "random"
        options["search_seed"] = task.search["seed"]
    snapshot = None
    if task.snapshot:
        snapshot = {key: value for key, value in task.snapshot.items() if key != "name"}
    return {
        "request": request_of(task),
        "options": {
            key: value
            for key, value in options.items()
            if key not in _SHOWN_ELSEWHERE or value == AUTO
        },
        "snapshot": snapshot,
    }


def _attempt_fields(home: Home, job: Record, launched: _Launched) -> dict[str, Any]:
    launch, outcome = launched.launch, launched.outcome
    started_at = outcome.started_at if outcome else launch.at
    attempt = Attempt(home, job.id, launched.number)
    task = launch.task or _task_in(attempt) or job.task  # The job may have been edited since.
    summary = attempt.summary() or Summary()
    return {
        "attempt": launched.number,
        "state": outcome.state if outcome else "running",
        "cause": outcome.cause if outcome else None,
        "reason": outcome.reason if outcome else None,
        "save_cut_short": bool(outcome and outcome.is_save_cut_short),
        "exit_code": outcome.exit_code if outcome else None,
        "signal": outcome.signal if outcome else None,
        "gpus": list(launch.gpus),
        "started_at": format_time(started_at) if started_at else None,
        "ended_at": format_time(outcome.ended_at) if outcome else None,
        "log": attempt.log,
        "command": command_line(summary.argv or task.argv),
        "commit": task.snapshot["commit"] if task.snapshot else summary.commit,
        "dirty": task.snapshot["dirty"] if task.snapshot else summary.dirty,
        "cwd": task.cwd,
    }


def _history(
    job: Record, attempts: list[_Launched], events: list[tuple[float, str]]
) -> list[dict[str, str]]:
    """Merge a job's recorded events with the start and end of each attempt, in order of time."""
    moments = [(job.created_at, "added"), *events]
    for number, launch, _ in attempts:
        where = f" on GPU {launch.card_numbers}" if launch.gpus else ""
        verb = "was sent to Slurm" if launch.slurm_id else f"started{where}"
        moments.append((launch.at, f"attempt {number} {verb}"))
    outcomes = [each.outcome for each in attempts if each.outcome]
    if job.outcome and not job.launch:  # It ended while it waited.
        outcomes.append(job.outcome)
    for outcome in outcomes:
        event = f"{outcome.state}: {outcome.reason}" if outcome.reason else outcome.state
        if outcome.cause in PUT_BACK and outcome.reason:  # Nobody has cancelled the job.
            event = outcome.reason
        moments.append((outcome.ended_at, event))
    moments.sort(key=lambda moment: moment[0])
    return [{"at": format_time(at), "event": event} for at, event in moments]


def _on_retry(job: Record) -> dict[str, Any] | None:
    """Return what a retry would run, if the job was edited after its attempt began."""
    if job.task == job.shown_task:
        return None
    return {"command": job.task.command, "cwd": job.task.cwd, **_settings(job.task)}


def _environment(home: Home, job: Record) -> dict[str, str]:
    """Return the variables that the job was added with, as its own options have changed them."""
    from tsq.home import contexts

    context = contexts.load(home, job.task.context)
    inherited = context.env if context else {}
    merged = {**inherited, **job.shown_task.env}
    return {name: value for name, value in merged.items() if value is not None}


def show(home: Home, *, job: int | str | None, env: bool = False) -> dict[str, Any]:
    """Return the fields of `tsq show --json`."""
    with read_index(home) as index:
        record = pick_one(index, job)
        attempts = [_Launched(*each) for each in index.earlier_attempts(record.id)]
        # An attempt may have ended without the daemon having committed that yet.
        if change := coming_change(home, index, record):
            from tsq.core.job.changes import Archive

            record = change.job
            for effect in change.effects:
                if isinstance(effect, Archive):
                    attempts.append(_Launched(effect.number, effect.launch, effect.outcome))
        fields = fields_of(Viewer(home, index), record)
        events = index.events(record.id)
    summary = None
    if record.launch:
        attempts.append(_Launched(record.attempt, record.launch, record.outcome))
        summary = Attempt.of(home, record).summary()
    last = last_values(home, record, summary)
    fields |= {
        "metrics": last.metrics,
        "metric_sources": last.sources,
        "ignored_sources": list(summary.ignored) if summary else [],
        **_settings(record.shown_task),
        "gpu_numbers": record.launch.card_numbers if record.launch else "",
        "on_retry": _on_retry(record),
        "result_error": summary.complaint if summary else None,
        "leftovers": list(record.outcome.leftovers) if record.outcome else [],
        "attempts": [_attempt_fields(home, record, each) for each in attempts],
        "history": _history(record, attempts, events),
    }
    if env:
        fields["env"] = _environment(home, record)
    return dict(json_safe(fields))
