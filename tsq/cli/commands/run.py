"""`tsq run`."""

import os
from typing import Any

from tsq import console
from tsq.cli.commands.wait import report_failures
from tsq.client.add import foreground
from tsq.client.add.submission import Submission
from tsq.client.read.rows import RowViewer
from tsq.client.status import current
from tsq.core.job.states import exit_status
from tsq.home.paths import Home
from tsq.index.access import read_index
from tsq.runner.supervisor import Foreground


def run(command: list[str], given: dict[str, Any]) -> int:
    # A terminal for this run alone is no option of the job, and any daemon can serve it.
    is_interactive = os.isatty(0) and os.isatty(1) and given.pop("tty", True)
    home, submission = Home(), Submission(command, given, "run")

    def announce(number: int) -> None:
        for note in submission.notes:
            console.say(note)
        with read_index(home) as index:
            viewer, record = RowViewer(home, index), current(home, index, index.job(number))
            if not viewer.is_about_to_start(record):
                console.say(f"job {number}: {viewer.row(record).reason}")

    job = foreground.run(home, submission, announce, how=Foreground(True, is_interactive))
    with read_index(home) as index:
        row = RowViewer(home, index).row(index.job(job.id))
    # The job's own errors are on the screen already.
    if job.cause or job.state in ("cancelled", "skipped") or row.ending.blame == "request":
        return report_failures([row])
    return exit_status(job.state, job.exit_code, job.signal)
