"""`tsq run`."""

import os
from typing import Any

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.commands.wait import report_failures
from tsq.cli.grammar import (
    COMMAND,
    takes,
)
from tsq.cli.notes import say_each
from tsq.client.read.rows import rows_of
from tsq.client.read.waits import why_it_waits
from tsq.core.errors import TsqError
from tsq.core.job.states import exit_status


def run(command: list[str] | None = takes(COMMAND), **given: Any) -> int:
    """Wait for a turn, then run a command in this terminal.

    \b
    Example:
      tsq run -G 1 python -m pdb train.py
    """
    from tsq.client.add import foreground  # It loads the runner.
    from tsq.runner.handover import Foreground

    # A terminal for this run alone is no option of the job.
    is_interactive = os.isatty(0) and os.isatty(1) and given.pop("tty", True)
    queue = Queue()
    with foreground.place_in_the_queue(queue.home) as waiter:
        sent = queue.submit(command or [], given, use="run", front_end={"waiter": waiter})
        (job,) = sent["ids"]
        say_each(sent["notes"])
        if reason := why_it_waits(queue.home, job):
            console.say(f"job {job}: {reason}")
        foreground.run_when_due(queue.home, job, Foreground(True, is_interactive))
    if not (rows := rows_of(queue.home, [job])):
        raise TsqError(f"job {job} was removed before its result was read")
    row, ending = rows[0], rows[0].ending
    # If the job has failed by itself, its own errors are on the screen already.
    if ending.cause or row.state in ("cancelled", "skipped") or ending.blame == "request":
        return report_failures([row])
    return exit_status(row.state, ending.exit_code, ending.signal)
