"""tsq's jobs as task-spooler sees them."""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tsq.api.records import Job
from tsq.client.read.jobs import tagged_jobs
from tsq.ts.arguments import number
from tsq.ts.spool import Spool


def moment(text: str | None) -> float:
    return datetime.datetime.fromisoformat(text).timestamp() if text else 0


def level(job: Job) -> int:
    """A signed byte; -1 for any ending but an exit."""
    return -1 if job.exit_code is None else (job.exit_code + 128) % 256 - 128


class Row(NamedTuple):
    job: Job
    tags: Mapping[str, Any]
    fork: bool

    @property
    def state(self) -> str:
        if self.job.finished:
            return "finished" if self.job.started_at else "skipped"
        if self.job.state == "running":
            return "running"
        return "allocating" if self.fork and self.job.request["gpus"] else "queued"

    @property
    def has_started(self) -> bool:
        return self.state in ("running", "finished")

    @property
    def output(self) -> str | None:
        if self.tags.get("no_output") or not self.has_started:
            return None
        return self.tags.get("link") or self.job.log

    @property
    def command(self) -> str:
        return " ".join(self.job.argv)

    @property
    def label(self) -> str | None:
        label: str | None = self.tags.get("label", self.job.name)
        return label

    @property
    def dependency(self) -> str:
        parents = self.tags.get("parents", self.job.after or None)
        if parents is None:
            return ""
        if not parents:
            return "[ ]&& " if self.fork else "&& "
        return f"[{','.join(map(str, parents))}]&& "


class Rows:
    def __init__(self, spool: Spool, fork: bool) -> None:
        state = spool.state
        kept = max(1, abs(number(state["env"].get("TS_MAXFINISHED", "1000"))))
        found = tagged_jobs(spool.queue.home, kept + len(state["removed"]) + 100)
        places = {each.fields["id"]: each.position for each in found}
        self.everything = [Row(Job.from_fields(each.fields), each.tags, fork) for each in found]
        rows = [row for row in self.everything if row.job.id not in state["removed"]]
        self.unfinished = [row for row in rows if not row.job.finished]
        self.unfinished.sort(key=lambda row: places[row.job.id])
        if self.unfinished and places[self.unfinished[0].job.id] < 0:
            # What -u has moved forward still comes after the jobs that are running.
            self.unfinished.sort(key=lambda row: row.state != "running")
        finished = [
            row
            for row in rows
            if moment(row.job.ended_at) > state["cleared_at"] and not row.tags.get("lock_only")
        ]
        self.finished = sorted(finished, key=lambda row: moment(row.job.ended_at))[-kept:]

    def __iter__(self) -> Iterator[Row]:
        return iter([*self.unfinished, *self.finished])

    def find(self, wanted: int) -> Row | None:
        return next((row for row in self if row.job.id == wanted), None)

    def head(self) -> Row | None:
        busy = any(row.state == "running" for row in self.unfinished)
        return self.unfinished[0] if busy else next(reversed(self.finished), None)

    def tail(self) -> Row | None:
        return next(reversed(self.unfinished or self.finished), None)
