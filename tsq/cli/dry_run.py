"""What `--dry-run` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

from tsq import console
from tsq.client.add.submission import Submission
from tsq.core.job.record import command_line
from tsq.core.task.building import with_defaults
from tsq.core.task.given import options_of
from tsq.core.text import count, inert, json_safe, quote
from tsq.core.units import format_time
from tsq.home import paths, settings

_SHOWN_BY_JOB = {"cwd", "env", "name", "param", "from_file", "after_each", "shell"}


def _options(submission: Submission) -> dict[str, Any]:
    if submission.like:
        options = options_of(submission.like[1]) | submission.options
    else:
        defaults = settings.load().defaults
        options = with_defaults(submission.options, defaults)
    if "at" in options:
        options["at"] = format_time(options["at"])
    return {key: value for key, value in options.items() if key not in _SHOWN_BY_JOB}


def _plan(submission: Submission, ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    options, unseen = _options(submission), set(submission.new)
    for place, job in enumerate(submission.variants(paths.Home())):
        if submission.options.get("once"):
            if ids[place] not in unseen:
                continue
            unseen.remove(ids[place])
        fields = job._asdict()
        template, own = fields.pop("template"), {}
        if "after_each" in submission.options:
            own = {"after": [*options.get("after", ()), str(template["parent"])]}
        yield {**fields, "command": command_line(job.argv), "options": options | own}


def print_plan(submission: Submission, ids: Sequence[int], as_json: bool) -> None:
    plan = list(_plan(submission, ids))
    if as_json:
        console.print_json(json_safe(plan))
    else:
        for job in plan:
            words = [*(f"{inert(k)}={quote(v)}" for k, v in job["env"].items()), job["command"]]
            print(*words, *([f" # {inert(job['name'])}"] if job["name"] else []))
    console.say(f"would add {count(len(plan), 'job')}")
