"""`tsq add`."""

from __future__ import annotations

from tsq import console
from tsq.client.submission import Submission
from tsq.home.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _print_plan(submission: Submission, as_json: bool) -> None:
    from tsq.client.jobs import json_safe
    from tsq.core.job.record import Task
    from tsq.core.parse.sweep import expand
    from tsq.core.text import count, inert, quote

    plan = [
        {**each._asdict(), "command": Task(each.argv, each.cwd, "").command}
        for each in expand(submission.commands, submission.options)
    ]
    if as_json:
        console.print_json(json_safe(plan))
    else:
        for job in plan:
            words = [*(f"{inert(k)}={quote(v)}" for k, v in job["env"].items()), job["command"]]
            print(*words, *([f" # {inert(job['name'])}"] if job["name"] else []))
    console.say(f"would add {count(len(plan), 'job')}")


def add(
    command: list[str], given: dict[str, Any], *, dry_run: bool = False, as_json: bool = False
) -> int:
    submission = Submission(command, given)
    ids = submission.send(Home(), dry_run=dry_run)
    for note in submission.notes:
        console.say(note)
    if dry_run:
        _print_plan(submission, as_json)
    elif as_json:
        from tsq.client.queue import Queue

        console.print_json([job.to_json() for job in Queue().list(f"{ids[0]}-{ids[-1]}")])
    else:
        console.print_lines(ids)
    return 0
