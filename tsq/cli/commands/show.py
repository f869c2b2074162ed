"""`tsq show`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tsq import console
from tsq.api.queue import Queue
from tsq.cli import table
from tsq.cli.grammar import DEFAULT_JOB, JSON, switch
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
_SOURCES = {"log": "the log", "result": "$TSQ_RESULT"}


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
    """Write a job's options as they would be typed."""
    words = []
    for name, value in options.items():
        option = OPTIONS[name]
        words += [option.negation if value is False else option.flag, option.kind.show(value)]
    return " ".join(filter(None, words))


def _usage(usage: Mapping[str, float | None]) -> str:
    parts = []
    for key, value in usage.items():
        if value is not None:
            label, write = _USAGE[key]
            parts.append(f"{label} {write(value)}")
    return ", ".join(parts)


def _request(request: Mapping[str, Any]) -> str:
    parts = [count(request["gpus"], "GPU")]
    if request["vram"]:
        parts.append(f"{format_size(request['vram'])} on each")
    parts.append(count(request["slots"], "slot"))
    if request["ram"]:
        parts.append(f"{format_size(request['ram'])} of host memory")
    return ", ".join(parts)


def _on_retry(job: Mapping[str, Any]) -> str | None:
    """Say what a retry of an edited job would run, and what else would differ."""
    edited = job["on_retry"]
    if not edited:
        return None
    parts = [edited["command"]]
    if edited["cwd"] != job["cwd"]:
        parts.append(f"in {edited['cwd']}")
    if edited["request"] != job["request"]:
        parts.append(f"on {_request(edited['request'])}")
    if edited["options"] != job["options"]:
        parts.append(f"with {_options(edited['options']) or 'no options'}")
    return ", ".join(parts)


def _command_as_run(job: Mapping[str, Any]) -> str | None:
    """Return the command that the last attempt ran, if it differs from the one that was added."""
    if not (job["attempts"] and job["started_at"]):
        return None
    ran: str = job["attempts"][-1]["command"]
    return None if ran == job["command"] else ran


def _commit(job: Mapping[str, Any]) -> str | None:
    if not (job["snapshot"] or job["commit"]):
        return None
    commit = job["commit"] or "none yet"
    return f"{commit} (dirty)" if job["dirty"] else commit


def _metric_lines(job: Mapping[str, Any]) -> Iterator[str]:
    """Yield a job's metrics by their source. JSON has None for a figure that is not finite."""
    by_source = defaultdict[str, dict[str, str]](dict)
    for name, value in job["metrics"].items():
        source = job["metric_sources"].get(name, "log").replace(":", " ", 1)
        by_source[source][name] = "nan" if value is None else format_figure(value)
    for source, figures in by_source.items():
        yield f"{assignments(figures)} (from {_SOURCES.get(source, source)})"
    yield from job["ignored_sources"]


def _result(job: Mapping[str, Any]) -> str | None:
    if job["result_error"]:
        return str(job["result_error"])
    return None if job["result"] is None else json.dumps(job["result"], ensure_ascii=False)


def _summary(job: Mapping[str, Any]) -> dict[str, object]:
    """Return the lines at the top, by label. Those that are None or empty are not printed."""
    progress, seconds_left = job["progress"], job["seconds_left"]
    return {
        "cause": job["cause"],
        "reason": job["reason"],
        "exit code": job["exit_code"],
        "signal": signal_name(job["signal"]) if job["signal"] else None,
        "name": job["name"],
        "command": job["command"],
        "ran": _command_as_run(job),
        "directory": job["cwd"],
        "sweep": job["sweep"],
        "params": assignments(job["params"]),
        "after": id_ranges(job["after"]),
        "asked for": _request(job["request"]),
        "priority": job["priority"] or None,
        "options": _options(job["options"]),
        "snapshot": job["snapshot"]["path"] if job["snapshot"] else None,
        "commit": _commit(job),
        "Slurm id": job["slurm_id"],
        "node": job["node"] if job["slurm_id"] else None,
        "GPUs": " ".join([job["gpu_numbers"], *job["gpu_uuids"]]),
        "port": job["port"],
        "pid": f"{job['pid']} (runner {job['runner_pid']})" if job["pid"] else None,
        "time": None if job["seconds"] is None else format_duration(job["seconds"]),
        "progress": None if progress is None else f"{progress:.0%}",
        "time left": None if seconds_left is None else format_duration(seconds_left),
        "to start": as_clock(job["expected_start"]),
        "to end": as_clock(job["expected_end"]),
        "result": _result(job),
        "usage": _usage(job["usage"]),
        "leftovers": "ended " + "; ".join(job["leftovers"]) if job["leftovers"] else None,
        "log": job["log"],
        "on retry": _on_retry(job),
    }


def job_lines(job: Mapping[str, Any]) -> Iterator[str]:
    """Yield what `tsq show` prints for a job with these fields."""
    yield f"job {job['id']}: {table.paint(job['state'], job['state'])}"
    for label, value in _summary(job).items():
        if value not in (None, "", []):
            yield f"  {label:<10} {inert(str(value))}"
    for number, line in enumerate(_metric_lines(job)):
        yield f"  {'' if number else 'metrics':<10} {inert(line)}"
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
        for name, value in sorted(job["env"].items()):
            yield "  " + inert(f"{name}={value}")
