"""The commands that only read: lists, logs and results."""

import os
import sys
from typing import Annotated, Any

import typer

from tsq import console
from tsq.cli import listing, showing
from tsq.cli import tail as tailing
from tsq.cli.parameters import (
    Commands,
    DefaultJob,
    InGroup,
    Json,
    Since,
    SomeJobs,
    States,
    mention_left_out,
    switch,
    typed,
)
from tsq.client import logs
from tsq.client import report as reports
from tsq.client.arguments import selectors
from tsq.client.jobs import json_safe
from tsq.client.queue import Queue
from tsq.core.errors import UsageError
from tsq.core.text import assignments, inert

commands = Commands()


@commands.command("list")
def list_jobs(
    jobs: SomeJobs = None,
    everything: Annotated[bool, switch("-a", "--all", help="Every job, one to a row.")] = False,
    state: States = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="TEXT", help="Only jobs or sweeps of this name.")
    ] = None,
    group: InGroup = None,
    since: Since = None,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only the newest N.")
    ] = None,
    quiet: Annotated[bool, switch("-q", "--quiet", help="Print ids alone.")] = False,
    as_json: Json = False,
) -> int:
    """Show what runs, what waits and why, and what has just ended.

    \b
    Examples:
      tsq list grid --state failed
      tsq list --json | jq '.[].exit_code'
    """
    filters: dict[str, Any] = typed(
        {"jobs": jobs, "state": state, "name": name, "group": group, "since": since, "limit": limit}
    )
    if not (filters or everything or quiet or as_json):
        return listing.print_overview()
    queue = Queue()
    listing.revive_daemon(queue.home)
    mention_left_out(jobs)
    if as_json:
        console.print_json([job.to_json() for job in queue.list(**filters)])
    elif quiet:
        console.print_lines(queue.ids(**filters))
    else:
        listing.print_jobs(queue.home, queue.ids(**filters))
    return 0


@commands.command()
def tail(
    jobs: SomeJobs = None,
    each: Annotated[bool, switch("--each", help="Every job that matches, and not one.")] = False,
    lines: Annotated[int, typer.Option("-n", "--lines", min=0, metavar="N", help="Lines.")] = 10,
    follow: Annotated[
        bool | None,
        switch("--follow/--no-follow", "-f", help="Go on until the job ends (on a terminal: yes)."),
    ] = None,
) -> int:
    """Print the end of a job's log, and follow it.

    \b
    Examples:
      tsq tail -n 50 baseline
      tsq tail --each grid
    """
    if not each and len(jobs or ()) < 2:
        return tailing.tail(jobs[0] if jobs else None, lines, follow)
    queue = Queue()
    follow = sys.stdout.isatty() if follow is None else follow
    for found in queue.tail_each(jobs or queue.ids(state="running"), lines=lines, follow=follow):
        print(f"{found.id}: {inert(found.line.expandtabs())}", flush=follow)
    return 0


@commands.command()
def log(
    job: DefaultJob = None,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="An earlier attempt.")] = None,
    path: Annotated[bool, switch("--path", help="Print the log's path.")] = False,
) -> None:
    """Print a job's log, byte for byte.

    \b
    Example:
      tsq log 7 | grep loss
    """
    home = Queue().home
    if path:
        console.copy_out([os.fsencode(logs.log_path(home, job, attempt, console.say)) + b"\n"])
    else:
        console.copy_out(logs.read_log(home, job, attempt, console.say))


@commands.command()
def show(
    job: DefaultJob = None,
    env: Annotated[bool, switch("--env", help="Add the environment.")] = False,
    as_json: Json = False,
) -> None:
    """Show everything about one job."""
    fields = Queue().show(job, env=env)
    if as_json:
        console.print_json(fields)
    else:
        console.print_lines(showing.job_lines(fields))


@commands.command()
def grep(
    pattern: Annotated[str, typer.Argument(metavar="PATTERN", help="A Python regular expression.")],
    jobs: SomeJobs = None,
    ignore_case: Annotated[bool, switch("-i", "--ignore-case", help="In any case.")] = False,
    fixed: Annotated[bool, switch("-F", "--fixed-strings", help="It is plain text.")] = False,
    most: Annotated[
        int | None,
        typer.Option("-m", "--max-count", min=0, metavar="N", help="Lines for each job."),
    ] = None,
    ids_only: Annotated[bool, switch("-l", "--ids", help="Print the jobs' ids alone.")] = False,
    as_json: Json = False,
) -> int:
    """Search the logs of these jobs, or of all.

    \b
    Examples:
      tsq grep -i 'loss.*nan' grid
      tsq retry $(tsq grep -l 'NCCL error')
    """
    mention_left_out(jobs)
    most = 1 if ids_only and most != 0 else most
    found = Queue().grep(
        pattern, jobs or None, ignore_case=ignore_case, fixed=fixed, max_count=most
    )
    if as_json:
        rows = [each.id if ids_only else each._asdict() for each in found]
        console.print_json(json_safe(rows))
        return int(not rows)
    status = 1
    for job, params, line in found:
        status, label = 0, f"{job} {assignments(params)}".rstrip()
        print(job if ids_only else inert(f"{label}: {line.expandtabs()}"))
    return status


def _name(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


@commands.command()
def results(
    jobs: SomeJobs = None,
    highest: Annotated[str | None, _name("--max", "NAME", "Sort by this, highest first.")] = None,
    lowest: Annotated[str | None, _name("--min", "NAME", "Sort by this, lowest first.")] = None,
    mean_over: Annotated[
        list[str] | None, _name("--mean-over", "KEY", "Fold the jobs that differ only in this.")
    ] = None,
    metric: Annotated[
        list[str] | None, _name("--metric", "NAME[=REGEX]", "Show this; or read it by a pattern.")
    ] = None,
    as_csv: Annotated[bool, switch("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Compare jobs' parameters and the metrics in their logs.

    \b
    Examples:
      tsq results grid --mean-over seed --max val_acc
      tsq results grid --metric 'bleu=BLEU score is ([0-9.]+)' --csv
    """
    from tsq.cli import results as printing
    from tsq.client import results as comparing

    if as_csv and as_json:
        raise UsageError("give --csv or --json, not both")
    mention_left_out(jobs)
    chosen = selectors(jobs) if jobs else None
    table = comparing.table(Queue().home, chosen, metric or (), mean_over or (), highest, lowest)
    if as_json:
        console.print_json(json_safe([row._asdict() for row in table.rows]))
    elif as_csv:
        printing.print_csv(table)
    else:
        printing.print_table(table, is_chosen=bool(metric))


@commands.command()
def report(jobs: SomeJobs = None, since: Since = None, as_json: Json = False) -> None:
    """Sum up the last day, and say when the rest should be done.

    \b
    Example:
      tsq report --since 3d
    """
    queue, chosen = Queue(), jobs or None
    listing.revive_daemon(queue.home)
    mention_left_out(jobs)
    found = reports.make(queue.home, queue.ids(chosen, since=reports.period(chosen, since)))
    if as_json:
        console.print_json(found.to_json())
    elif found.groups:
        console.print_lines(found.lines())
    else:
        console.say(f"no job waits, runs or has ended in the last {since or '24h'}; see --since")
