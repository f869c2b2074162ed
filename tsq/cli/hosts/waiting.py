"""`wait` for several hosts."""

from collections.abc import Sequence
from typing import Any

from tsq import console
from tsq.api.hosts import Host
from tsq.api.queue import Queue
from tsq.cli.commands.wait import STATUS_UNKNOWN, Waited, wait_on
from tsq.cli.hosts.asking import Named, as_they_answer, complaint, has_no_such_job
from tsq.core.errors import TsqError, UsageError
from tsq.core.text import json_safe


def wait(
    hosts: Sequence[Host],
    jobs: Named,
    where: list[str] | None,
    first: bool,
    as_json: bool,
    **asked: Any,
) -> int:
    """A host that is lost while it is waited for is tried again. One that never answers is not."""
    waited: dict[Host, Waited] = {}
    status, lacks = 0, list[Exception]()

    def ask(host: Host) -> Waited:
        return wait_on(Queue(host=host), jobs.on(host, where), first=first, is_shown=False, **asked)

    for host, answer in as_they_answer(hosts, ask):
        if isinstance(answer, UsageError):
            raise answer
        if isinstance(answer, Exception) and has_no_such_job(answer):
            lacks.append(answer)
        elif isinstance(answer, Exception):
            console.say(complaint(host, answer))
            status = STATUS_UNKNOWN
        else:
            waited[host] = answer
            if first and not answer.timed_out:
                waited = {host: answer}
                break
    if len(lacks) == len(hosts):
        raise TsqError(lacks[0])
    in_order = [host for host in hosts if host in waited]
    if as_json:
        rows = ((h, row) for h in in_order for row in Queue(host=h).fields(waited[h].ids))
        console.print_json_list(json_safe({"host": host.name, **row}) for host, row in rows)
    elif first and not any(each.timed_out for each in waited.values()):
        console.print_lines(
            f"{host.name}:{int(job)}" for host in waited for job in waited[host].ids
        )
    statuses = [waited[host].report(f"{host.name}: ") for host in in_order]
    return next(filter(None, statuses), status)
