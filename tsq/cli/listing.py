"""The table of jobs that `list` and `top` show."""

import time
from collections.abc import Mapping, Sequence

from tsq import console
from tsq.cli import table
from tsq.client.read.overview import Sweep
from tsq.client.read.rows import Row
from tsq.core.job.states import FAILURES, STATES
from tsq.core.units import format_duration

HEADER = ("ID", "STATE", "GPU", "TIME", "NAME", "COMMAND", "NOTE")


def tally_text(tally: Mapping[str, int]) -> str:
    return ", ".join(f"{tally[state]:,} {state}" for state in STATES if tally.get(state))


def progress_text(row: Row) -> str | None:
    done = None if row.progress is None else f"{int(row.progress * 100)}%"
    left = None if row.seconds_left is None else f"{format_duration(row.seconds_left)} left"
    return ", ".join(filter(None, (done, left))) or None


def _time_to_start(row: Row) -> str:
    seconds = (row.expected_start or 0) - time.time()
    return f"in {format_duration(seconds)}" if seconds >= 1 else ""


def _sweep_cells(sweep: Sweep) -> tuple[str, ...]:
    example, tally = sweep.example, sweep.tally
    is_waiting = example.state == "queued" and not tally.get("running")
    has_failures = any(tally.get(state) for state in FAILURES)
    why = example.reason if is_waiting or (example.state == "held" and has_failures) else None
    return (
        f"{sweep.ids[0]}-{sweep.ids[-1]}",
        sweep.state,
        "",
        _time_to_start(example) if is_waiting else "",
        example.job.sweep or "",
        sweep.command,
        "; ".join(filter(None, (tally_text(tally), why))),
    )


def cells(row: Row | Sweep) -> tuple[str, ...]:
    if isinstance(row, Sweep):
        return _sweep_cells(row)
    job, seconds = row.job, row.ending.seconds
    return (
        str(job.id),
        row.state,
        ",".join(map(str, job.launch.gpus if job.launch else ())),
        _time_to_start(row) if seconds is None else format_duration(seconds),
        job.name or "",
        job.shown_task.command,
        "; ".join(filter(None, (row.reason, progress_text(row)))),
    )


def print_table(rows: Sequence[Row | Sweep]) -> None:
    sweeps = [place for place, row in enumerate(rows) if isinstance(row, Sweep)]
    lines = table.render(HEADER, list(map(cells, rows)), ("NAME", "COMMAND"), in_full=sweeps)
    console.print_lines(lines)
