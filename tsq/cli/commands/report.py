"""`tsq report`."""

from tsq import console
from tsq.api.queue import LocalQueue
from tsq.cli.grammar import JSON, SINCE, SOME_JOBS, WHERE
from tsq.cli.notes import narrowed, revive_daemon
from tsq.client.read.report import of_period


def report(
    jobs: list[str] | None = SOME_JOBS,
    where: list[str] | None = WHERE,
    since: str | None = SINCE,
    as_json: bool = JSON,
) -> None:
    """Sum up the last day, and say when the rest should be done.

    \b
    Example:
      tsq report --since 3d
    """
    queue = LocalQueue()
    revive_daemon(queue.home)
    jobs = narrowed(jobs, where)
    if as_json:
        console.print_json(queue.report(jobs, since=since))
    elif (found := of_period(queue.home, jobs, since)).groups:
        console.print_lines(found.lines())
    else:
        console.say(f"no job waits, runs or has ended in the last {since or '24h'}; see --since")
