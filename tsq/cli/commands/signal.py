"""`tsq signal`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.grammar import JOBS, WHERE, takes
from tsq.cli.notes import narrowed
from tsq.core.text import name_jobs


def signal(
    name: str = takes("SIG", "A name such as USR1, or a number."),
    jobs: list[str] = JOBS,
    where: list[str] | None = WHERE,
) -> None:
    """Send a signal to the processes of a job that handle it.

    \b
    Example:
      tsq signal USR1 baseline
    """
    handles_it = Queue().signal(name, narrowed(jobs, where) or jobs)
    if unhandled := [job for job in handles_it if not handles_it[job]]:
        console.say(f"no process of {name_jobs(unhandled)} handles it, so all got it")
