"""`tsq add`."""

from __future__ import annotations

from tsq import console
from tsq.client.submission import Submission
from tsq.home.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def add(
    command: list[str], given: dict[str, Any], *, dry_run: bool = False, as_json: bool = False
) -> int:
    return submit(Submission(command, given), dry_run=dry_run, as_json=as_json)


def submit(submission: Submission, *, dry_run: bool, as_json: bool) -> int:
    ids = submission.send(Home(), dry_run=dry_run)
    for note in submission.notes:
        console.say(note)
    if dry_run:
        from tsq.cli.dry_run import print_plan

        print_plan(submission, ids, as_json)
    elif as_json:
        from tsq.client.jobs import view

        console.print_json([job.to_json() for job in view(Home(), ids)])
    else:
        console.print_lines(ids)
    return 0
