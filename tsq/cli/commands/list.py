"""`tsq list`."""

from typing import Any

from tsq import console
from tsq.api.queue import LocalQueue
from tsq.cli.grammar import (
    IN_GROUP,
    JSON,
    SINCE,
    SOME_JOBS,
    STATES,
    WHERE,
    switch,
    takes,
    takes_count,
)
from tsq.cli.listing import lines_below, print_table
from tsq.cli.notes import mention_left_out, revive_daemon
from tsq.client.read.overview import other_hosts, overview
from tsq.client.read.rows import rows_of
from tsq.core.text import json_safe
from tsq.home.paths import Home


def list_jobs(
    jobs: list[str] | None = SOME_JOBS,
    everything: bool = switch("-a --all", "Every job, one to a row."),
    state: list[str] | None = STATES,
    where: list[str] | None = WHERE,
    name: str | None = takes("--name TEXT", "Only jobs or sweeps of this name."),
    group: str | None = IN_GROUP,
    since: str | None = SINCE,
    limit: int | None = takes_count("--limit N", "Only the newest N."),
    quiet: bool = switch("-q --quiet", "Print ids alone."),
    as_json: bool = JSON,
) -> None:
    """Show what runs, what waits and why, and what has just ended.

    \b
    Examples:
      tsq list grid --state failed
      tsq list --json | jq '.[].exit_code'
    """
    filters: dict[str, Any] = {
        "state": state,
        "name": name,
        "group": group,
        "since": since,
        "limit": limit,
        "where": where,
    }
    is_filtered = jobs or any(value is not None for value in filters.values())
    if not (is_filtered or everything or quiet or as_json):
        print_overview()
        return
    queue = LocalQueue()
    revive_daemon(queue.home)
    mention_left_out(jobs)
    ids = queue.ids(jobs, **filters)
    if as_json:
        console.print_json_list(map(json_safe, queue.fields(ids)))
    elif quiet:
        console.print_lines(ids)
    else:
        print_table(rows_of(queue.home, ids))


def print_overview() -> None:
    home = Home()
    revive_daemon(home)
    view = overview(home)
    print_table(view.rows)
    console.print_lines(lines_below(view))
    if not view.rows:
        for host in other_hosts(home):
            console.say(f"{host} has a queue of its own; see tsq -H {host} list")
