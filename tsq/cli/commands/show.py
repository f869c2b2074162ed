"""`tsq show`, for people."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tsq.cli import table
from tsq.core.job.states import PUT_BACK
from tsq.core.job.stopping import signal_name
from tsq.core.options import OPTIONS
from tsq.core.text import assignments, count, id_ranges, inert
from tsq.core.units import as_clock, format_duration, format_energy, format_figure, format_size

_SIZES = {"max_log", "peak_rss", "read_bytes", "write_bytes", "peak_vram"}
_DURATIONS = {"timeout", "stall", "gpu_idle", "grace", "cpu_seconds"}
_USAGE_LABELS = {
    "cpu_seconds": "CPU",
    "peak_rss": "peak memory",
    "read_bytes": "read",
    "write_bytes": "written",
    "peak_vram": "peak VRAM",
    "mean_gpu_util": "mean GPU %",
    "energy": "GPU energy",
}


def _value(key: str, value: Any) -> str:
    if key in _SIZES:
        return format_size(value)
    if key in _DURATIONS:
        return format_duration(value)
    if key == "energy":
        return format_energy(value)
    if key == "stop_signal":
        return signal_name(value)
    return "" if value is True else " ".join(value) if isinstance(value, list) else str(value)


def _options(options: Mapping[str, Any]) -> str:
    return " ".join(f"{OPTIONS[k].flag} {_value(k, v)}".strip() for k, v in options.items())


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
    usage = job["usage"].items()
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
        "usage": ", ".join(f"{_USAGE_LABELS[k]} {_value(k, v)}" for k, v in usage if v is not None),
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
