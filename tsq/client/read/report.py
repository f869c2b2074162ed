"""Builds `tsq report`: what has happened, and when the rest should be done."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tsq.client.index import read_index
from tsq.client.read.find import find
from tsq.client.read.forecast import ending
from tsq.client.read.jobs import moment_or_none
from tsq.client.read.rows import Viewer
from tsq.client.selection import Duration, Jobs
from tsq.client.status import current, shown_state
from tsq.core.job.record import Record
from tsq.core.results import report as summing
from tsq.core.schedule.estimates import Span
from tsq.core.text import json_safe
from tsq.core.units import DAY
from tsq.home.paths import Home
from tsq.index.reports import groups_of


class Report(NamedTuple):
    """Jobs summed up by sweep or name, with the forecast for those that have not ended."""

    groups: list[summing.Group]
    ends: Mapping[str | None, Span | None]  # By the name of each group that has jobs to come.
    standstill: str | None

    @property
    def end(self) -> Span | None:
        return _last(self.ends.values())

    def lines(self) -> Iterator[str]:
        yield from summing.lines(self.groups)
        if self.end:
            yield ending(self.end, any("held" in each.states for each in self.groups))
        elif self.standstill and any("queued" in each.states for each in self.groups):
            yield f"Nothing starts, as {self.standstill}."

    def to_json(self) -> dict[str, Any]:
        def when(span: Span | None) -> str | None:
            return moment_or_none(span.end) if span else None

        groups = []
        for group in self.groups:
            fields = group._asdict()
            fields["failures"] = [
                {"reason": each.reason, "ids": each.ids} for each in group.failures
            ]
            fields["best"] = group.best and group.best._asdict()
            fields["saved"] = group.saved and group.saved._asdict()
            fields["expected_end"] = when(self.ends.get(group.name))
            groups.append(fields)
        hours = sum(group.gpu_hours for group in self.groups)
        return {
            "groups": json_safe(groups),
            "gpu_hours": hours,
            "energy": summing.total_energy(self.groups),
            "expected_end": when(self.end),
        }


def _last(spans: Iterable[Span | None]) -> Span | None:
    """Return the span that ends last, or None if the end of any is unknown."""
    known = []
    for span in spans:
        if span is None or span.end == math.inf:
            return None
        known.append(span)
    return max(known, key=lambda span: span.end, default=None)


def _with_its_best(home: Home, group: summing.Group, jobs: Mapping[int, Record]) -> summing.Group:
    from tsq.client.read.runs import best_of  # Slow to import.

    members = [jobs[job] for job in group.ids if job in jobs]
    goal, best = best_of(home, members) or (None, None)
    if goal and best:
        figure = best.metrics[goal.name]
        return group._replace(best=summing.Best(best.id, best.params, goal.name, figure))
    # The runner has put what it has in place of the goal into the reason.
    ended = (job for job in members if job.state == "succeeded" and job.outcome)
    reasons = (
        f"job {job.id}: {job.outcome.reason}" for job in ended if job.outcome and job.outcome.reason
    )
    return group._replace(goal_not_seen=next(reasons, None))


def _report_on(home: Home, ids: Sequence[int]) -> Report:
    with read_index(home) as index:
        viewer = Viewer(home, index)
        spans = defaultdict(list)
        jobs = [current(home, index, job) for job in index.jobs(ids)]
        for job in jobs:
            if job.state in ("queued", "running"):
                spans[job.sweep or job.name].append(viewer.forecast.of(job))
        groups = groups_of(index, jobs, partial(shown_state, home))
    with_goals = {job.id: job for job in jobs if job.task.maximize or job.task.minimize}
    if with_goals:
        groups = [_with_its_best(home, group, with_goals) for group in groups]
    return Report(groups, {name: _last(each) for name, each in spans.items()}, viewer.standstill)


def of_period(home: Home, jobs: Jobs | None, since: Duration | None) -> Report:
    """Return the report on the last day, unless jobs or another period are given."""
    period = DAY if since is None and jobs is None else since
    return _report_on(home, find(home, jobs=jobs, since=period))


def report(
    home: Home, *, jobs: Jobs | None, since: Duration | None = None, with_lines: bool = False
) -> dict[str, Any]:
    """Return the fields of `tsq report --json`, and if asked what a report of hosts needs too."""
    found = of_period(home, jobs, since)
    if not with_lines:
        return found.to_json()
    lines = list(found.lines()) if found.groups else []
    return found.to_json() | {"lines": lines, "has_jobs_to_come": bool(found.ends)}
