"""The commands that only read. Each imports what only it needs, to keep the rest quick."""

import os
import sys
from typing import Any

from tsq import console
from tsq.cli.grammar import IN_GROUP, JSON, SOME_JOBS, STATES, switch, takes, takes_count
from tsq.cli.notes import mention_left_out
from tsq.client.selection import find, select, selectors
from tsq.core.errors import UsageError
from tsq.core.text import assignments, inert, json_safe
from tsq.home.paths import Home

_DEFAULT_JOB = takes("[JOB]", "By default the newest running job, else the newest.")
_SINCE = takes("--since D", "Leave out jobs that ended longer ago.")


def list_jobs(
    jobs: list[str] | None = SOME_JOBS,
    everything: bool = switch("-a --all", "Every job, one to a row."),
    state: list[str] | None = STATES,
    name: str | None = takes("--name TEXT", "Only jobs or sweeps of this name."),
    group: str | None = IN_GROUP,
    since: str | None = _SINCE,
    limit: int | None = takes_count("--limit N", "Only the newest N."),
    quiet: bool = switch("-q --quiet", "Print ids alone."),
    as_json: bool = JSON,
) -> int:
    """Show what runs, what waits and why, and what has just ended.

    \b
    Examples:
      tsq list grid --state failed
      tsq list --json | jq '.[].exit_code'
    """
    from tsq.cli.commands import list as listing

    filters: dict[str, Any] = {
        "state": state,
        "name": name,
        "group": group,
        "since": since,
        "limit": limit,
    }
    is_filtered = jobs or any(each is not None for each in filters.values())
    if not (is_filtered or everything or quiet or as_json):
        return listing.print_overview()
    listing.revive_daemon(home := Home())
    mention_left_out(jobs)
    ids = find(home, jobs, **filters)
    if as_json:
        from tsq.client.read import jobs as fields

        console.print_json_list(fields.as_json(home, ids))
    elif quiet:
        console.print_lines(ids)
    else:
        listing.print_jobs(home, ids)
    return 0


def tail(
    jobs: list[str] | None = SOME_JOBS,
    each: bool = switch("--each", "Every job that matches, and not one."),
    lines: int = takes_count("-n --lines N", "Lines.", 10),
    follow: bool | None = takes(
        "-f --follow --no-follow", "Go on until the job ends (on a terminal: yes).", bool
    ),
) -> int:
    """Print the end of a job's log, and follow it.

    \b
    Examples:
      tsq tail -n 50 baseline
      tsq tail --each grid
    """
    home, follow = Home(), sys.stdout.isatty() if follow is None else follow
    if not each and len(jobs or ()) < 2:
        from tsq.client.read import logs

        console.copy_out(logs.tail(home, jobs[0] if jobs else None, lines, follow, console.say))
        return 0
    from tsq.client.read import many_logs

    ids = select(home, jobs) if jobs else find(home, state="running")
    for found in many_logs.tail(home, ids, lines, follow):
        print(f"{found.id}: {inert(found.line.expandtabs())}", flush=follow)
    return 0


def log(
    job: str | None = _DEFAULT_JOB,
    attempt: int | None = takes("--attempt N", "An earlier attempt.", int),
    path: bool = switch("--path", "Print the log's path."),
) -> None:
    """Print a job's log, byte for byte.

    \b
    Example:
      tsq log 7 | grep loss
    """
    from tsq.client.read import logs

    home = Home()
    if path:
        console.copy_out([os.fsencode(logs.log_path(home, job, attempt, console.say)) + b"\n"])
    else:
        console.copy_out(logs.read_log(home, job, attempt, console.say))


def show(
    job: str | None = _DEFAULT_JOB,
    env: bool = switch("--env", "Add the environment."),
    as_json: bool = JSON,
) -> None:
    """Show everything about one job."""
    from tsq.cli.commands import show as showing
    from tsq.client.read.show import details

    fields = details(Home(), job, env)
    if as_json:
        console.print_json(fields)
    else:
        console.print_lines(showing.job_lines(fields))


def grep(
    pattern: str = takes("PATTERN", "A Python regular expression."),
    jobs: list[str] | None = SOME_JOBS,
    ignore_case: bool = switch("-i --ignore-case", "In any case."),
    fixed: bool = switch("-F --fixed-strings", "It is plain text."),
    most: int | None = takes_count("-m --max-count N", "Lines for each job."),
    ids_only: bool = switch("-l --ids", "Print the jobs' ids alone."),
    as_json: bool = JSON,
) -> int:
    """Search the logs of these jobs, or of all.

    \b
    Examples:
      tsq grep -i 'loss.*nan' grid
      tsq retry $(tsq grep -l 'NCCL error')
    """
    from tsq.client.read import many_logs

    mention_left_out(jobs)
    most = 1 if ids_only and most != 0 else most
    compiled = many_logs.compile_pattern(pattern, ignore_case, fixed)
    found = many_logs.grep(Home(), compiled, find(Home(), jobs), most)
    if as_json:
        rows = [each.id if ids_only else each._asdict() for each in found]
        console.print_json(json_safe(rows))
        return int(not rows)
    status = 1
    for job, params, line in found:
        status, label = 0, f"{job} {assignments(params)}".rstrip()
        print(job if ids_only else inert(f"{label}: {line.expandtabs()}"))
    return status


def results(
    jobs: list[str] | None = SOME_JOBS,
    highest: str | None = takes("--max NAME", "Sort by this, highest first."),
    lowest: str | None = takes("--min NAME", "Sort by this, lowest first."),
    mean_over: list[str] | None = takes(
        "--mean-over KEY...", "Fold the jobs that differ only in this."
    ),
    metric: list[str] | None = takes(
        "--metric NAME[=REGEX]...", "Show this; or read it by a pattern."
    ),
    as_csv: bool = switch("--csv", "Print CSV."),
    as_json: bool = JSON,
) -> None:
    """Compare jobs' parameters and the metrics in their logs.

    \b
    Examples:
      tsq results grid --mean-over seed --max val_acc
      tsq results grid --metric 'bleu=BLEU score is ([0-9.]+)' --csv
    """
    from tsq.cli.commands import results as printing
    from tsq.client.read import results as comparing

    if as_csv and as_json:
        raise UsageError("give --csv or --json, not both")
    mention_left_out(jobs)
    chosen = selectors(jobs) if jobs else None
    table = comparing.table(Home(), chosen, metric or (), mean_over or (), highest, lowest)
    if as_json:
        console.print_json(json_safe([row._asdict() for row in table.rows]))
    elif as_csv:
        printing.print_csv(table)
    else:
        printing.print_table(table, is_chosen=bool(metric))


def report(
    jobs: list[str] | None = SOME_JOBS, since: str | None = _SINCE, as_json: bool = JSON
) -> None:
    """Sum up the last day, and say when the rest should be done.

    \b
    Example:
      tsq report --since 3d
    """
    from tsq.cli.commands import list as listing
    from tsq.client.read import report as reports

    listing.revive_daemon(home := Home())
    mention_left_out(jobs)
    found = reports.make(home, find(home, jobs, since=reports.period(jobs, since)))
    if as_json:
        console.print_json(found.to_json())
    elif found.groups:
        console.print_lines(found.lines())
    else:
        console.say(f"no job waits, runs or has ended in the last {since or '24h'}; see --since")
