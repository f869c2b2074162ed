"""`tsq list`."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime

from tsq import console
from tsq.cli import table
from tsq.client import daemon
from tsq.client.jobs import Job
from tsq.client.outlook import ending
from tsq.client.overview import Sweep, other_hosts, overview
from tsq.core.errors import TsqError
from tsq.core.job.states import STATES
from tsq.core.units import format_duration
from tsq.home import paths, presence
from tsq.index.reader import read_index

NO_DAEMON = "the daemon is not running, so nothing new starts; run tsq daemon start"
HEADER = ("ID", "STATE", "GPU", "TIME", "NAME", "COMMAND", "NOTE")


def tally_text(tally: Mapping[str, int]) -> str:
    return ", ".join(f"{tally[state]:,} {state}" for state in STATES if tally.get(state))


def progress_text(job: Job) -> str | None:
    done = None if job.progress is None else f"{int(job.progress * 100)}%"
    left = None if job.seconds_left is None else f"{format_duration(job.seconds_left)} left"
    return ", ".join(filter(None, (done, left))) or None


def _time_to_start(job: Job) -> str:
    seconds = (
        job.expected_start and datetime.fromisoformat(job.expected_start).timestamp() - time.time()
    )
    return f"in {format_duration(seconds)}" if seconds and seconds >= 1 else ""


def cells(row: Job | Sweep) -> tuple[str, ...]:
    if isinstance(row, Sweep):
        job, note = row.example, tally_text(row.tally)
        has_failures = row.tally.get("failed") or row.tally.get("lost")
        if (job.state == "queued" and not row.tally.get("running")) or (
            job.state == "held" and has_failures
        ):
            note += f"; {job.reason}"
        start = "" if row.tally.get("running") else _time_to_start(job)
        return (
            f"{row.ids[0]}-{row.ids[-1]}",
            row.state,
            "",
            start,
            job.sweep or "",
            row.command,
            note,
        )
    return (
        str(row.id),
        row.state,
        ",".join(map(str, row.gpus)),
        _time_to_start(row) if row.seconds is None else format_duration(row.seconds),
        row.name or "",
        row.command,
        "; ".join(filter(None, (row.reason, progress_text(row)))),
    )


def print_table(rows: Sequence[Job | Sweep]) -> None:
    console.print_lines(table.render(HEADER, [cells(row) for row in rows], ("NAME", "COMMAND")))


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
