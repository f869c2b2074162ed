"""Writes task-spooler's list, tab, JSON and info formats."""

import json
import time
from collections.abc import Iterator

from tsq.core.text import inert, valid_unicode
from tsq.core.units import DAY, HOUR, MINUTE
from tsq.ts.rows import Row, Rows, level, moment

# Of every column but the last, which is the command.
_FORK_WIDTHS = (4, 10, 20, 8, 6, 5)
_DEBIAN_WIDTHS = (4, 10, 20, 8, 14)
# The fork cuts a text that is longer than the first of these to the second.
_LONGEST_TEXT = 20
_CUT_TO = 15


def _scaled(seconds: float) -> tuple[float, str]:
    """Return a duration as an amount and the largest unit that it exceeds."""
    for size, unit in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m")):
        if seconds > size:
            return seconds / size, unit
    return seconds, "s"


def _short(text: str, row: Row) -> str:
    return text[:_CUT_TO] + "..." if row.fork and len(text) > _LONGEST_TEXT else text


def _output(row: Row) -> str:
    if row.state == "skipped":
        return "(no output)"
    if row.tags.get("no_output"):
        return "stdout"
    return inert(_short(row.output or "(file)", row))


def _line(cells: list[object], command: str, fork: bool) -> str:
    widths = _FORK_WIDTHS if fork else _DEBIAN_WIDTHS
    padded = [str(cell).ljust(width) for cell, width in zip(cells, widths, strict=True)]
    return " ".join([*padded, command or " "])


def _times(row: Row) -> str:
    if row.fork:
        amount, unit = _scaled(row.job.seconds or 0)
        return f"{amount:5.2f}{unit}"
    return f"{row.job.seconds or 0:.2f}/{row.job.usage['cpu_seconds'] or 0:.2f}/0.00"


def table(rows: Rows, fork: bool, slots: int) -> Iterator[str]:
    """Yield the lines of -l."""
    busy = sum(row.job.request["slots"] or 0 for row in rows if row.state == "running")
    middle = ["Time", "GPUs"] if fork else ["Times(r/u/s)"]
    yield _line(
        ["ID", "State", "Output", "E-Level", *middle], f"Command [run={busy}/{slots}]", fork
    )
    for row in rows:
        result = [level(row.job), _times(row)] if row.state == "finished" else ["", ""]
        gpus = [row.job.request["gpus"]] if fork else []
        label = "" if row.label is None else f"[{_short(row.label, row)}]"
        command = inert(f"{row.dependency}{label}{_short(row.command, row)}")
        yield _line([row.job.id, row.state, _output(row), *result, *gpus], command, fork)


def tabs(rows: Rows) -> Iterator[str]:
    """Yield the lines of -M tab."""
    for row in rows:
        amount, unit = _scaled(row.job.seconds or 0)
        result = [level(row.job), f"{amount:.2f}", unit] if row.state == "finished" else ["", ""]
        label = "" if row.label is None else f"[{row.label}]"
        cells = [row.job.id, row.state, _output(row), *result, row.job.request["gpus"]]
        yield "\t".join(inert(str(cell)) for cell in (*cells, row.dependency, label, row.command))


def as_json(rows: Rows) -> str:
    """Return the text of -M json."""
    objects = [
        {
            "ID": row.job.id,
            "State": row.state,
            "Output": valid_unicode(row.output or ""),
            "E-Level": level(row.job) if row.state == "finished" else None,
            "Time_ms": row.job.seconds
            if row.state == "finished"
            else None,  # In seconds, as in ts.
            "GPUs": row.job.request["gpus"],
            "Command": valid_unicode(row.command),
        }
        for row in rows
    ]
    return json.dumps(objects, separators=(",", ":"))


def info(row: Row) -> Iterator[str]:
    """Yield the lines of -i."""
    job = row.job
    if (environment := row.tags.get("environment")) is not None:
        yield "Environment:"
        yield from map(inert, environment.splitlines())
    if job.signal:
        yield f"Exit status: killed by signal {job.signal}"
    elif job.finished:
        yield f"Exit status: died with exit code {level(job)}"
    yield f"Command: {inert(row.dependency + row.command)}"
    yield f"Slots required: {job.request['slots']}"
    if row.fork:
        yield f"GPUs required: {job.request['gpus']}"
        cards = ",".join(map(str, job.gpus)) if job.gpus else "-1"
        yield f"GPU IDs: {cards}"
    yield f"Enqueue time: {time.ctime(moment(job.created_at))}"
    if row.has_started:
        yield f"Start time: {time.ctime(moment(job.started_at))}"
        if job.finished:
            yield f"End time: {time.ctime(moment(job.ended_at))}"
        amount, unit = _scaled(job.seconds or 0) if row.fork else (job.seconds or 0, "s")
        yield f"Time {'run' if job.finished else 'running'}: {amount:.6f}{unit}"
