"""`tsq list`."""

import time
from collections.abc import Mapping, Sequence

from tsq import console
from tsq.cli import table
from tsq.client import daemon
from tsq.client.read.forecast import ending
from tsq.client.read.overview import Sweep, other_hosts, overview
from tsq.client.read.rows import Row, RowViewer
from tsq.core.errors import TsqError
from tsq.core.job.states import RETRYABLE, STATES
from tsq.core.units import format_duration
from tsq.home import paths, presence
from tsq.index.access import read_index

NO_DAEMON = "the daemon is not running, so nothing new starts; run tsq daemon start"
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
    has_failures = any(tally.get(state) for state in RETRYABLE)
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


def print_jobs(home: paths.Home, ids: Sequence[int]) -> None:
    with read_index(home) as index:
        rows = list(RowViewer(home, index).rows(index.jobs(ids)))
    print_table(rows)


def revive_daemon(home: paths.Home) -> None:
    """The list is worth having even when the daemon cannot be started."""
    with read_index(home) as index:
        has_unfinished = index.has_unfinished()
    try:
        daemon.revive(home)
    except TsqError as error:
        console.say(error)
    if has_unfinished and presence.daemon_pid(home) is None:
        console.say(NO_DAEMON)


def print_overview() -> int:
    home = paths.Home()
    revive_daemon(home)
    view = overview(home)
    print_table(view.rows)
    if view.hidden:
        print(f"and {tally_text(view.hidden)}; see tsq list --all")
    if view.end:
        print(ending(view.end, "held" in view.tally))
    if not view.rows:
        for host in other_hosts(home):
            console.say(f"{host} has a queue of its own; log in there to see it")
    return 0
