"""Makes the table of jobs that `list` and `top` show."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tsq import console
from tsq.cli import table
from tsq.client.read.forecast import ending
from tsq.client.read.overview import Overview, Sweep
from tsq.client.read.rows import Row
from tsq.core.job.states import FAILURES, STATES
from tsq.core.units import format_duration

HEADER = ("ID", "STATE", "GPU", "TIME", "NAME", "COMMAND", "NOTE")


class Cells(NamedTuple):
    """The row of a job or of a long sweep, in the order of `HEADER`."""

    id: str
    state: str
    gpu: str
    time: str
    name: str
    command: str
    note: str


def tally_text(tally: Mapping[str, int]) -> str:
    """Say how many jobs are in each state, as in `2 running, 1 failed`."""
    return ", ".join(f"{tally[state]:,} {state}" for state in STATES if tally.get(state))


def progress_text(progress: float | None, seconds_left: float | None) -> str | None:
    """Say how far a job has got, as in `40%, 5m left`, if its output tells."""
    done = None if progress is None else f"{int(progress * 100)}%"
    left = None if seconds_left is None else f"{format_duration(seconds_left)} left"
    return ", ".join(filter(None, (done, left))) or None


def _time_to_start(row: Row) -> str:
    seconds = (row.expected_start or 0) - time.time()
    return f"in {format_duration(seconds)}" if seconds >= 1 else ""


def _sweep_cells(sweep: Sweep) -> Cells:
    example, tally = sweep.example, sweep.tally
    is_waiting = example.state == "queued" and not tally.get("running")
    is_held_with_failures = example.state == "held" and any(tally.get(each) for each in FAILURES)
    note = "; ".join(filter(None, [sweep.leader, tally_text(tally)]))
    if example.reason and (is_waiting or is_held_with_failures):
        note += f"; {example.reason}"
    return Cells(
        id=f"{sweep.ids[0]}-{sweep.ids[-1]}",
        state=sweep.state,
        gpu="",
        time=_time_to_start(example) if is_waiting else "",
        name=example.job.sweep or "",
        command=sweep.command,
        note=note,
    )


def cells(row: Row | Sweep) -> Cells:
    if isinstance(row, Sweep):
        return _sweep_cells(row)
    job, seconds = row.job, row.ending.seconds
    return Cells(
        id=str(job.id),
        state=row.state,
        gpu=job.launch.card_numbers if job.launch else "",
        time=_time_to_start(row) if seconds is None else format_duration(seconds),
        name=job.name or "",
        command=job.shown_task.brief_command,
        note="; ".join(filter(None, (row.reason, progress_text(row.progress, row.seconds_left)))),
    )


def print_table(rows: Sequence[Row | Sweep]) -> None:
    sweeps = [place for place, row in enumerate(rows) if isinstance(row, Sweep)]
    lines = table.render(
        HEADER, list(map(cells, rows)), elastic=("NAME", "COMMAND"), in_full=sweeps
    )
    console.print_lines(lines)


def lines_below(view: Overview) -> Iterator[str]:
    if view.hidden:
        yield f"and {tally_text(view.hidden)}; see tsq list --all"
    if view.end:
        yield ending(view.end, some_are_held="held" in view.tally)
