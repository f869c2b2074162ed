"""`-H all`: the commands that give one answer for several hosts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from tsq import console
from tsq.api import link
from tsq.api.hosts import Host
from tsq.api.queue import Queue
from tsq.cli import cards, listing, table
from tsq.cli.hosts.arguments import FOR_SEVERAL, command_in, values_in
from tsq.cli.hosts.asking import Answers, Named
from tsq.core.errors import UsageError
from tsq.core.text import inert, json_safe

Hosts = Sequence[Host]


def _print_with_hosts(rows: Mapping[Host, Sequence[Mapping[str, Any]]]) -> None:
    with_hosts = ({"host": host.name, **row} for host in rows for row in rows[host])
    console.print_json_list(map(json_safe, with_hosts))


def gpus(hosts: Hosts, as_json: bool) -> int:
    answers = Answers(hosts, lambda host: Queue(host=host).gpu_report())
    if as_json:
        _print_with_hosts({h: [gpu.to_json() for gpu in it.gpus] for h, it in answers.of.items()})
    else:
        console.print_lines(cards.lines_of_hosts({h.name: it for h, it in answers.of.items()}))
    for host, report in answers.of.items():
        if not report.gpus:
            console.say(f"{host.name}: {report.trouble or 'the driver lists no GPU'}")
    return answers.status()


def users(hosts: Hosts, since: str | None, as_json: bool) -> int:
    answers = Answers(hosts, lambda host: Queue(host=host).users(since=since))
    answers.refuse_if_all_do()
    if as_json:
        _print_with_hosts({h: [user.to_json() for user in it] for h, it in answers.of.items()})
    else:
        rows = [[h.name, *cards.user_cells(user)] for h, it in answers.of.items() for user in it]
        console.print_lines(table.render_whole([["HOST", *cards.USER_HEADER], *rows], False))
    return answers.status()


def job_lines(tables: Mapping[Host, Mapping[str, Any]]) -> Iterator[str]:
    rows = [(host.name, *cells) for host in tables for cells in tables[host]["rows"]]
    yield from table.render(("HOST", *listing.HEADER), rows, elastic=("NAME", "COMMAND"))
    for host in tables:
        yield from (inert(f"{host.name}: {line}") for line in tables[host]["below"])


def list_jobs(
    hosts: Hosts, jobs: Named, everything: bool, quiet: bool, as_json: bool, **filters: Any
) -> int:
    filters = {name: value for name, value in filters.items() if value not in (None, [])}

    def ask(host: Host) -> Any:
        queue, own = Queue(host=host), jobs.on(host)
        is_the_overview = not (own or filters or everything)
        if is_the_overview and not (quiet or as_json):
            return link.call(host, "listing", ids=None)
        ids = queue.ids(own, **filters)
        if quiet or as_json:
            return list(queue.fields(ids)) if as_json else ids
        return link.call(host, "listing", ids=ids)

    answers = Answers(hosts, ask)
    answers.refuse_if_all_do()
    if as_json:
        _print_with_hosts(answers.of)
    elif quiet:
        console.print_lines(f"{h.name}:{int(job)}" for h, ids in answers.of.items() for job in ids)
    else:
        console.print_lines(job_lines(answers.of))
    return answers.status()


def report(
    hosts: Hosts, jobs: Named, where: list[str] | None, since: str | None, as_json: bool
) -> int:
    def ask(host: Host) -> dict[str, Any]:
        chosen = jobs.on(host, where)
        return dict(link.call(host, "report", jobs=chosen, since=since, with_lines=True))

    answers = Answers(hosts, ask)
    answers.refuse_if_all_do()
    reports = answers.of.values()
    hours = sum(each["gpu_hours"] for each in reports)
    if as_json:
        ends = [each["expected_end"] for each in reports if each["has_jobs_to_come"]]
        whole = {
            "groups": [{"host": h.name, **g} for h, it in answers.of.items() for g in it["groups"]],
            "gpu_hours": hours,
            "energy": sum(each["energy"] or 0 for each in reports) or None,
            "expected_end": max(ends, key=cards.timestamp) if ends and all(ends) else None,
        }
        console.print_json(whole)
        return answers.status()
    width = max(len(host.name) for host in hosts)
    for host, each in answers.of.items():
        console.print_lines(inert(f"{host.name:<{width}}  {line}") for line in each["lines"])
    if round(hours, 2) and len(reports) > 1:
        print(f"GPU hours in all: {hours:,.2f}")
    return answers.status()


def run(hosts: Hosts, words: list[str], are_named: bool = True) -> int:
    """Unless the hosts `are_named` in the answer, there is one."""
    from tsq.cli.hosts import comparing, waiting

    def top(hosts: Hosts) -> int:
        from tsq.cli.hosts.top import watch  # It loads Textual.

        return watch(hosts)

    commands: dict[str, Callable[..., int]] = {"gpus": gpus, "list": list_jobs, "users": users}
    commands |= {"results": comparing.results, "report": report}
    commands |= {
        "plot": partial(comparing.plot, are_named=are_named),
        "wait": waiting.wait,
        "top": top,
    }
    name = command_in(words)
    if name not in FOR_SEVERAL or (name == "gpus" and words[1:] not in ([], ["--json"])):
        raise UsageError(f"name one host for this; several are for {', '.join(FOR_SEVERAL)}")
    values = values_in(words)
    jobs = Named(hosts, values.get("jobs"))
    status = commands[name](hosts, **values | ({"jobs": jobs} if "jobs" in values else {}))
    for word in jobs.unknown():
        console.say(f"there is no job {word}")
    return status or int(bool(jobs.unknown()))
