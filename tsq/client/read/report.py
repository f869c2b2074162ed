"""`tsq report`: what has happened, and when the rest should be done."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tsq.client.read.forecast import ending
from tsq.client.read.jobs import moment_or_none
from tsq.client.read.rows import RowViewer
from tsq.client.status import current, shown_state
from tsq.core.results import report
from tsq.core.schedule.estimates import Span
from tsq.core.text import json_safe
from tsq.core.units import DAY
from tsq.home.paths import Home
from tsq.index.access import read_index
from tsq.index.reports import groups_of


class Report(NamedTuple):
    groups: list[report.Group]
    ends: Mapping[str | None, Span | None]  # By the name of each group that has jobs to come.
    standstill: str | None

    @property
    def end(self) -> Span | None:
        return _last(self.ends.values())

    def lines(self) -> Iterator[str]:
        yield from report.lines(self.groups)
        if self.end:
            yield ending(self.end, any("held" in each.states for each in self.groups))
        elif self.standstill and any("queued" in each.states for each in self.groups):
            yield f"Nothing starts, as {self.standstill}."

    def to_json(self) -> dict[str, Any]:
        def when(span: Span | None) -> str | None:
            return moment_or_none(span.end) if span else None

        groups = [
            group._asdict()
            | {
                "failures": [{"reason": each.reason, "ids": each.ids} for each in group.failures],
                "expected_end": when(self.ends.get(group.name)),
            }
            for group in self.groups
        ]
        hours = sum(group.gpu_hours for group in self.groups)
        return {
            "groups": json_safe(groups),
            "gpu_hours": hours,
            "energy": report.total_energy(self.groups),
            "expected_end": when(self.end),
        }


def _last(spans: Iterable[Span | None]) -> Span | None:
    found = [span or Span(0, math.inf) for span in spans]
    last = max(found, key=lambda span: span.end, default=None)
    return last if last and last.end < math.inf else None


def make(home: Home, ids: Sequence[int]) -> Report:
    with read_index(home) as index:
        viewer, spans = RowViewer(home, index), defaultdict(list)
        jobs = [current(home, index, job) for job in index.jobs(ids)]
        for job in jobs:
            if job.state in ("queued", "running"):
                spans[job.sweep or job.name].append(viewer.outlook.of(job))
        groups = groups_of(index, jobs, partial(shown_state, home))
    return Report(groups, {name: _last(each) for name, each in spans.items()}, viewer.standstill)


def period(jobs: object, since: float | str | None) -> float | str | None:
    """Jobs that are named are reported however old they are."""
    return DAY if since is None and jobs is None else since
