"""`tsq tail`."""

import sys

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.grammar import SOME_JOBS, WHERE, switch, takes, takes_count
from tsq.cli.notes import narrowed
from tsq.core.text import inert


def tail(
    jobs: list[str] | None = SOME_JOBS,
    where: list[str] | None = WHERE,
    each: bool = switch("--each", "Every job that matches, and not one."),
    lines: int = takes_count("-n --lines N", "Lines.", 10),
    follow: bool | None = takes(
        "-f --follow --no-follow", "Go on until the job ends (on a terminal: yes).", bool
    ),
) -> None:
    """Print the end of a job's log, and follow it.

    \b
    Examples:
      tsq tail -n 50 baseline
      tsq tail --each grid
    """
    queue = Queue()
    if where:
        jobs, each = narrowed(jobs, where), True
    if follow is None:
        follow = sys.stdout.isatty()
    if not each and len(jobs or ()) < 2:
        job = jobs[0] if jobs else None
        console.copy_out(queue.tail(job, lines=lines, follow=follow, say=console.say))
        return
    for found in queue.tail_each(jobs or queue.ids(state="running"), lines=lines, follow=follow):
        print(f"{found.id}: {inert(found.line.expandtabs())}", flush=follow)
