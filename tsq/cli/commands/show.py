"""`tsq show`."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tsq import console
from tsq.api.queue import Queue
from tsq.cli import table
from tsq.cli.grammar import (
    DEFAULT_JOB,
    JSON,
    switch,
)
from tsq.core.job.states import PUT_BACK
from tsq.core.job.stopping import signal_name
from tsq.core.options import OPTIONS
from tsq.core.text import assignments, count, id_ranges, inert
from tsq.core.units import as_clock, format_duration, format_energy, format_figure, format_size

# The label of each figure of a job's usage, and how to write it.
_USAGE: dict[str, tuple[str, Callable[[Any], str]]] = {
    "cpu_seconds": ("CPU", format_duration),
    "peak_rss": ("peak memory", format_size),
    "read_bytes": ("read", format_size),
    "write_bytes": ("written", format_size),
    "peak_vram": ("peak VRAM", format_size),
    "mean_gpu_util": ("mean GPU %", str),
    "energy": ("GPU energy", format_energy),
}


def show(
    job: str | None = DEFAULT_JOB,
    env: bool = switch("--env", "Add the environment."),
    as_json: bool = JSON,
) -> None:
    """Show everything about one job."""
    fields = Queue().show(job, env=env)
    if as_json:
        console.print_json(fields)
    else:
        console.print_lines(job_lines(fields))


def _options(options: Mapping[str, Any]) -> str:
    words = []
    for name, value in options.items():
        words += [OPTIONS[name].flag, OPTIONS[name].kind.show(value)]
    return " ".join(filter(None, words))


def _usage(usage: Mapping[str, float | None]) -> str:
    figures = [(*_USAGE[key], value) for key, value in usage.items() if value is not None]
    return ", ".join(f"{label} {show(value)}" for label, show, value in figures)


def _request(request: Mapping[str, Any]) -> str:
    parts = (
        count(request["gpus"], "GPU"),
        request["vram"] and f"{format_size(request['vram'])} on each",
        count(request["slots"], "slot"),
        request["ram"] and f"{format_size(request['ram'])} of host memory",
    )
    return ", ".join(filter(None, parts))


def _edits(job: Mapping[str, Any], edited: Mapping[str, Any]) -> str:
    parts = (
        edited["command"],
        edited["cwd"] != job["cwd"] and f"in {edited['cwd']}",
        edited["request"] != job["request"] and f"on {_request(edited['request'])}",
        edited["options"] != job["options"]
        and f"with {_options(edited['options']) or 'no options'}",
    )
    return ", ".join(filter(None, parts))


def _summary(job: Mapping[str, Any]) -> dict[str, object]:
    copy = job["snapshot"]
    ran = (
        job["attempts"][-1]["command"] if job["attempts"] and job["started_at"] else job["command"]
    )
    metrics = {name: "nan" if v is None else format_figure(v) for name, v in job["metrics"].items()}
    return {
        "cause": job["cause"],
        "reason": job["reason"],
        "exit code": job["exit_code"],
        "signal": job["signal"] and signal_name(job["signal"]),
        "name": job["name"],
        "command": job["command"],
        "ran": None if ran == job["command"] else ran,
        "directory": job["cwd"],
        "sweep": job["sweep"],
        "params": assignments(job["params"]),
        "after": id_ranges(job["after"]),
        "asked for": _request(job["request"]),
        "priority": job["priority"] or None,
        "options": _options(job["options"]),
        "snapshot": copy and copy["path"],
        "commit": (copy or job["commit"])
        and f"{job['commit'] or 'none yet'}{' (dirty)' * bool(job['dirty'])}",
        "Slurm id": job["slurm_id"],
        "node": job["slurm_id"] and job["node"],
        "GPUs": " ".join([",".join(map(str, job["gpus"])), *job["gpu_uuids"]]),
        "port": job["port"],
        "pid": job["pid"] and f"{job['pid']} (runner {job['runner_pid']})",
        "time": None if job["seconds"] is None else format_duration(job["seconds"]),
        "progress": job["progress"] and f"{job['progress']:.0%}",
        "time left": job["seconds_left"] and format_duration(job["seconds_left"]),
        "to start": as_clock(job["expected_start"]),
        "to end": as_clock(job["expected_end"]),
        "metrics": assignments(metrics),
        "result": job["result_error"]
        or (job["result"] and json.dumps(job["result"], ensure_ascii=False)),
        "usage": _usage(job["usage"]),
        "leftovers": job["leftovers"] and "ended " + "; ".join(job["leftovers"]),
        "log": job["log"],
        "on retry": job["on_retry"] and _edits(job, job["on_retry"]),
    }


def job_lines(job: Mapping[str, Any]) -> Iterator[str]:
    yield f"job {job['id']}: {table.paint(job['state'], job['state'])}"
    for label, value in _summary(job).items():
        if value not in (None, "", []):
            yield f"  {label:<10} {inert(str(value))}"
    if len(job["attempts"]) > 1:
        yield "attempts"
        for each in job["attempts"]:
            how = each["cause"] if each["cause"] in PUT_BACK else each["state"]
            yield f"  {each['attempt']}  {how:<9}  {inert(each['log'])}"
            if (each["command"], each["cwd"]) != (job["command"], job["cwd"]):
                yield inert(f"{'':16}ran {each['command']}, in {each['cwd']}")
    yield "history"
    for each in job["history"]:
        yield f"  {as_clock(each['at'])}  {inert(each['event'])}"
    if "env" in job:
        yield "environment"
        yield from (f"  {inert(f'{name}={value}')}" for name, value in sorted(job["env"].items()))
