"""Presents tsq's jobs as task-spooler sees them."""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tsq.api.records import Job
from tsq.client.read.jobs import tagged_jobs
from tsq.ts.arguments import number
from tsq.ts.spool import Spool

_SPARE_FINISHED = 100  # Read beyond those that are listed, as some turn out to be hidden.


def moment(text: str | None) -> float:
    """Return a time from JSON in seconds since the epoch, or 0 if there is none."""
    return datetime.datetime.fromisoformat(text).timestamp() if text else 0


def level(job: Job) -> int:
    """Return a job's "E-Level": its exit code as a signed byte, or -1 if it did not exit."""
    return -1 if job.exit_code is None else (job.exit_code + 128) % 256 - 128


class Row(NamedTuple):
    """A job, in task-spooler's terms."""

    job: Job
    tags: Mapping[str, Any]  # What `submit.py` stored with it. Empty if `tsq add` added it.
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
        """Return the path of the job's log, if it has one."""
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
        """Return what task-spooler prints before a dependent command, such as `[3]&& `."""
        parents = self.tags.get("parents", self.job.after or None)
        if parents is None:
            return ""
        if not parents:
            return "[ ]&& " if self.fork else "&& "
        return f"[{','.join(map(str, parents))}]&& "


class Rows:
    """The jobs that task-spooler would list, in its order: the unfinished, then the finished."""

    def __init__(self, spool: Spool, fork: bool) -> None:
        state = spool.state
        kept = max(1, abs(number(state["env"].get("TS_MAXFINISHED", "1000"))))
        found = tagged_jobs(spool.queue.home, kept + len(state["removed"]) + _SPARE_FINISHED)
        positions = {each.fields["id"]: each.position for each in found}
        # With those that -r and -C have hidden.
        self.everything = [Row(Job.from_fields(each.fields), each.tags, fork) for each in found]
        rows = [row for row in self.everything if row.job.id not in state["removed"]]
        self.unfinished = [row for row in rows if not row.job.finished]
        self.unfinished.sort(key=lambda row: positions[row.job.id])
        # Ordinary positions are ids, and only `urgent` gives one below them all.
        was_any_urged = any(positions[row.job.id] < 0 for row in self.unfinished)
        if was_any_urged:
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
        """Return the job that -t and its like mean by default: the first, or the last to end."""
        if any(row.state == "running" for row in self.unfinished):
            return self.unfinished[0]
        return self.finished[-1] if self.finished else None

    def tail(self) -> Row | None:
        """Return the job that -w and its like mean by default: the last to wait, or to end."""
        if self.unfinished:
            return self.unfinished[-1]
        return self.finished[-1] if self.finished else None
