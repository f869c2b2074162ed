"""`tsq signal`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.changes import print_changed
from tsq.cli.grammar import JOBS, JSON, WHAT_IF, WHERE, takes
from tsq.cli.notes import narrowed
from tsq.core.text import name_jobs


def signal(
    name: str = takes("SIG", "A name such as USR1, or a number."),
    jobs: list[str] = JOBS,
    where: list[str] | None = WHERE,
    dry_run: bool = WHAT_IF,
    as_json: bool = JSON,
) -> None:
    """Send a signal to the processes of a job that handle it.

    \b
    Example:
      tsq signal USR1 baseline
    """
    handles_it = Queue().signal(name, narrowed(jobs, where) or jobs, dry_run=dry_run)
    print_changed("signal", list(handles_it), dry_run, as_json)
    if unhandled := [job for job in handles_it if not handles_it[job]]:
        gets = "would get" if dry_run else "got"
        console.say(f"no process of {name_jobs(unhandled)} handles it, so all {gets} it")
