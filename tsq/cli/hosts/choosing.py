"""`-H any`: chooses the host whose own forecast starts a job soonest."""

import math
from collections.abc import Sequence
from typing import Any

from tsq import console
from tsq.api import link, submitter
from tsq.api.hosts import Host
from tsq.api.queue import Queue
from tsq.cli.hosts.arguments import values_in
from tsq.cli.hosts.asking import Answers, complaint
from tsq.core.errors import TsqError, Unreachable, UsageError
from tsq.core.options import OPTIONS, jobs_named_in
from tsq.core.units import format_duration

_AS_GOOD_AS_NOW = 5  # Seconds.


def soonest(hosts: Sequence[Host], words: list[str]) -> Host:
    """A host that would refuse the job is passed over."""
    values = values_in(words)
    given = {name: values[name] for name in OPTIONS if values.get(name) not in (None, [])}
    if jobs_named_in(given):
        raise UsageError("a job can wait only for those of its own host; name that with -H")

    for name, what in (("from_file", "--from"), ("params_file", "--params"), ("file", "sweep")):
        if path := values.get(name):
            submitter.kept_texts[path] = submitter.read_text(path, what)

    def ask(host: Host) -> dict[str, Any]:
        queue = Queue(host=host)
        if "file" in values:
            tried = queue.submit_file(values["file"], given, dry_run=True)
        else:
            tried = queue.submit(values["command"] or [], given, dry_run=True)
        options = tried["plan"][0]["options"] if tried["plan"] else {}
        return dict(link.call(host, "outlook", options=options), new_jobs=len(tried["plan"]))

    answers = Answers(hosts, ask)
    answers.refuse_if_all_do()
    for host, error in answers.errors.items():
        if given.get("once") and isinstance(error, Unreachable):
            raise TsqError(f"{error}, so --once cannot tell if it has these jobs")
        console.say(f"passed over {complaint(host, error)}")
    if not answers.of:
        raise TsqError("no host can take it")

    def lateness(host: Host) -> tuple[float, float]:
        seconds = answers.of[host]["seconds"]
        return math.inf if seconds is None else seconds // _AS_GOOD_AS_NOW, answers.of[host]["load"]

    best = min(answers.of, key=lambda host: (answers.of[host]["new_jobs"], lateness(host)))
    seconds = answers.of[best]["seconds"]
    if given.get("once") and len({each["new_jobs"] for each in answers.of.values()}) > 1:
        console.say(f"on {best.name}, which has the most of these jobs already")
    elif seconds is None:
        console.say(f"on {best.name}, which has the fewest jobs ahead of it")
    else:
        when = "now" if seconds < _AS_GOOD_AS_NOW else f"in {format_duration(seconds)}"
        console.say(f"on {best.name}, where it should start {when}")
    return best
