"""`tsq report`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.grammar import JSON, SINCE, SOME_JOBS
from tsq.cli.notes import mention_left_out, revive_daemon
from tsq.client.read.report import of_period


def report(
    jobs: list[str] | None = SOME_JOBS, since: str | None = SINCE, as_json: bool = JSON
) -> None:
    """Sum up the last day, and say when the rest should be done.

    \b
    Example:
      tsq report --since 3d
    """
    queue = Queue()
    revive_daemon(queue.home)
    mention_left_out(jobs)
    if as_json:
        console.print_json(queue.report(jobs, since=since))
    elif (found := of_period(queue.home, jobs, since)).groups:
        console.print_lines(found.lines())
    else:
        console.say(f"no job waits, runs or has ended in the last {since or '24h'}; see --since")
