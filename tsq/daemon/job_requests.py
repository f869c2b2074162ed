"""Requests that change jobs. Each selects, checks and applies in one transaction."""

import os
import time
from collections.abc import Iterable, Sequence

from tsq import protocol
from tsq.core.errors import TsqError, UsageError
from tsq.core.job import events
from tsq.core.job.states import FINAL
from tsq.core.text import from_spans, to_spans
from tsq.core.units import MAX_DURATION
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.server import Request
from tsq.daemon.shared import NotYet, Shared
from tsq.index import plans


def _grace(asked: protocol.Kill) -> float | None:
    if not 0 <= (asked["grace"] or 0) <= MAX_DURATION:
        raise UsageError("--grace: that is not a duration")
    return asked["grace"]


class JobRequests:
    def __init__(self, shared: Shared, lifecycle: Lifecycle) -> None:
        self._shared, self._index, self._lifecycle = shared, shared.index, lifecycle

    @property
    def _plan(self) -> plans.Planner:
        return plans.Planner(self._index, self._lifecycle.facts)

    def kill(self, request: Request, asked: protocol.Kill) -> protocol.Nothing:
        ids = self._index.choose(asked["selection"])
        self._lifecycle.apply(self._plan.kill(ids, _grace(asked)))
        return {}

    def requeue(self, request: Request, asked: protocol.Requeue) -> protocol.Nothing:
        ids = self._index.choose(asked["selection"])
        self._lifecycle.apply(self._plan.requeue(ids, _grace(asked), asked["hold"]))
        return {}

    def retry(self, request: Request, asked: protocol.Retry) -> protocol.Retried:
        named = set(self._index.choose(asked["selection"]))
        others = self._index.descendants(named) if asked["with_dependents"] else set()
        return {"ids": to_spans(self._retry(named, others, asked["force"]))}

    def _retry(self, named: set[int], others: set[int], force: bool) -> list[int]:
        ids = self._lifecycle.apply(self._plan.retry(named, others, force))
        for number, why in self._index.dependencies.to_skip():
            if number in named:
                raise TsqError(
                    f"job {number} would be skipped, as {why}; retry that job too, or use --force"
                )
        return ids

    def steer(self, request: Request, asked: protocol.Steer) -> protocol.Nothing:
        ids = self._index.choose(asked["selection"])
        if ids and not self._steer(ids, asked["how"]):
            raise plans.nothing_waits(asked["how"], self._index, ids)
        return {}

    def _steer(self, ids: Sequence[int], how: protocol.Steering) -> int:
        waiting = self._plan.waiting(ids)
        self._lifecycle.apply(self._plan.steer(waiting, how))
        if how == "urgent":
            self._index.set_fact("front", self._index.fact("front") - len(waiting))
        return len(waiting)

    def swap(self, request: Request, asked: protocol.Ids) -> protocol.Nothing:
        if len(jobs := list(self._index.jobs(self._plan.waiting(asked["ids"])))) != 2:
            raise TsqError("only two waiting jobs can be swapped")
        for job, other in zip(jobs, reversed(jobs), strict=True):
            self._lifecycle.move(job, events.Reorder(other.priority, other.position))
        return {}

    def remove(self, request: Request, asked: protocol.Remove) -> protocol.Removed:
        selection = asked["selection"]
        if (
            "states" in selection
        ):  # Or jobs that keep ending, with hooks, could hold it up for ever.
            arrival = time.time() - (time.monotonic() - request.arrived_at)
            hooked = self._index.jobs(self._index.jobs_with_hooks())
            late = {job.id for job in hooked if job.outcome and job.outcome.ended_at > arrival}
            ids = [each for each in self._index.choose(selection) if each not in late]
        else:
            ids = self._index.choose(selection)
        if asked["after_hooks"] and set(self._index.jobs_with_hooks()).intersection(ids):
            list(self._plan.remove(ids))  # A refusal need not wait.
            raise NotYet  # They may still need the logs.
        removed, snapshots = self._remove(ids)
        return self._with_leftovers(removed, snapshots)

    def _remove(self, ids: Sequence[int]) -> tuple[list[int], list[str]]:
        snapshots = self._index.snapshots.of(ids)
        removed = self._lifecycle.apply(self._plan.remove(ids))
        self._index.dependencies.drop_unused_gates()
        return removed, self._index.snapshots.unused(snapshots)

    def _with_leftovers(self, ids: list[int], snapshots: Iterable[str]) -> protocol.Removed:
        """A client that is interrupted leaves files that no job owns. The next one gets them."""
        home, earlier = self._shared.home, self._index.fact("removed") or {}
        spans, names = earlier.get("directories", ()), earlier.get("snapshots", ())
        left = [job for job in from_spans(spans) if os.path.exists(home.job(job))]
        copies = (name for name in names if os.path.exists(f"{home.snapshots}/{name}.json"))
        removed: protocol.Removed = {
            "ids": to_spans(ids),
            "directories": to_spans([*ids, *left]),
            "snapshots": [*snapshots, *self._index.snapshots.unused(copies)],
        }
        self._index.set_fact("removed", removed)
        return removed

    # For the first release's clients.

    def kill_ids(self, request: Request, asked: protocol.KillIds) -> protocol.Nothing:
        return self.kill(request, {"selection": {"ids": asked["ids"]}, "grace": asked.get("grace")})

    def retry_ids(self, request: Request, asked: protocol.RetryIds) -> protocol.Nothing:
        self._retry(set(asked["chosen"]), set(asked["ids"]), asked["force"])
        return {}

    def steer_ids(
        self, request: Request, asked: protocol.Ids, how: protocol.Steering
    ) -> protocol.SteeredIds:
        return {"waiting": self._steer(asked["ids"][::-1], how)}

    def remove_ids(self, request: Request, asked: protocol.Ids) -> protocol.RemovedIds:
        ended = [job.id for job in self._index.jobs(asked["ids"]) if job.state in FINAL]
        removed, snapshots = self._remove(ended)
        return {"removed": removed, "snapshots": snapshots}
