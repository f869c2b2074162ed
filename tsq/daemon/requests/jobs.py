"""Requests that change jobs."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tsq import protocol
from tsq.core.errors import TsqError, UsageError
from tsq.core.job import events
from tsq.core.job.states import FINAL
from tsq.core.text import from_spans, to_spans
from tsq.core.units import MAX_DURATION
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.orders import Orders, Procedure
from tsq.daemon.shared import NotYet, Shared
from tsq.daemon.socket import Request
from tsq.index import plans


def _grace(asked: protocol.Kill) -> float | None:
    if not 0 <= (asked["grace"] or 0) <= MAX_DURATION:
        raise UsageError("--grace: that is not a duration")
    return asked["grace"]


def _nothing(*_: object) -> protocol.Nothing:
    return {}


class JobRequests:
    def __init__(self, shared: Shared, lifecycle: Lifecycle, orders: Orders) -> None:
        self._shared, self._index, self._lifecycle = shared, shared.index, lifecycle
        self._orders = orders
        orders.procedures |= {
            "kill": Procedure(lambda t, ids, _: self._plan.kill(ids, t["grace"]), _nothing, False),
            "steer": Procedure(self._plan_steering, _nothing, can_be_refused=False),
            "retry": Procedure(self._plan_retry, lambda t, ids, _: {"ids": to_spans(ids)}),
            "remove": Procedure(lambda t, ids, _: self._plan.remove(ids), self._finish_removal),
        }

    @property
    def _plan(self) -> plans.Planner:
        return plans.Planner(self._index, self._lifecycle.facts)

    def kill(self, request: Request, asked: protocol.Kill) -> Any:
        running = {job.id for job in self._index.running()}
        ids = sorted(self._index.choose(asked["selection"]), key=lambda job: job not in running)
        return self._orders.carry_out(request, "kill", {"grace": _grace(asked)}, ids)

    def requeue(self, request: Request, asked: protocol.Requeue) -> protocol.Nothing:
        ids = self._index.choose(asked["selection"])
        self._lifecycle.apply(self._plan.requeue(ids, _grace(asked), asked["hold"]))
        return {}

    def retry(self, request: Request, asked: protocol.Retry) -> Any:
        named = set(self._index.choose(asked["selection"]))
        others = self._index.descendants(named) if asked["with_dependents"] else set()
        return self._retry(request, named, others, asked["force"])

    def _retry(self, request: Request, named: set[int], others: set[int], force: bool) -> Any:
        self._plan.check_parents(named, others, force)
        servers = self._plan.servers_of(named | others, force)
        terms = {
            "force": force,
            "unnamed": to_spans((others | servers) - named),
            "servers": [*servers],
        }
        return self._orders.carry_out(request, "retry", terms, sorted(named | others | servers))

    def _plan_retry(self, terms: Any, ids: Sequence[int], _: object) -> Iterator[plans.Move]:
        low, high, these = min(ids, default=0), max(ids, default=0), set(ids)
        spans = ([max(first, low), min(last, high)] for first, last in terms["unnamed"])
        others = these.intersection(from_spans(spans))
        return self._plan.retry(these - others, others, these & {*terms["servers"]}, terms["force"])

    def steer(self, request: Request, asked: protocol.Steer) -> Any:
        ids, how = self._index.choose(asked["selection"]), asked["how"]
        if ids and not (waiting := self._plan.waiting(ids)):
            raise plans.nothing_waits(how, self._index, ids)
        if how == "urgent" or not ids:  # Their new places depend on all of them.
            self._steer(ids, how)
            return {}
        return self._orders.carry_out(request, "steer", {"how": how}, waiting)

    def _plan_steering(self, terms: Any, ids: Sequence[int], _: object) -> Iterator[plans.Move]:
        return self._plan.steer(ids, terms["how"])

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

    def remove(self, request: Request, asked: protocol.Remove) -> Any:
        selection = asked["selection"]
        if "states" in selection:
            # Or jobs that keep ending, with hooks, could hold it up for ever.
            arrival = time.time() - (time.monotonic() - request.arrived_at)
            hooked = self._index.jobs(self._index.jobs_with_hooks())
            late = {job.id for job in hooked if job.outcome and job.outcome.ended_at > arrival}
            ids = [each for each in self._index.choose(selection) if each not in late]
        else:
            ids = self._index.choose(selection)
        if asked["after_hooks"] and set(self._index.jobs_with_hooks()).intersection(ids):
            list(self._plan.remove(ids))  # A refusal need not wait.
            raise NotYet  # They may still need the logs.
        return self._orders.carry_out(request, "remove", {}, ids)

    def _finish_removal(self, _: object, ids: list[int], snapshots: set[str]) -> protocol.Removed:
        self._index.dependencies.drop_unused_gates()
        return self._with_leftovers(ids, self._index.snapshots.unused(snapshots))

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

    def kill_ids(self, request: Request, asked: protocol.KillIds) -> Any:
        return self.kill(request, {"selection": {"ids": asked["ids"]}, "grace": asked.get("grace")})

    def retry_ids(self, request: Request, asked: protocol.RetryIds) -> protocol.Nothing:
        self._retry(request, set(asked["chosen"]), set(asked["ids"]), asked["force"])
        return {}

    def steer_ids(
        self, request: Request, asked: protocol.Ids, how: protocol.Steering
    ) -> protocol.SteeredIds:
        return {"waiting": self._steer(asked["ids"][::-1], how)}

    def remove_ids(self, request: Request, asked: protocol.Ids) -> protocol.RemovedIds:
        ended = [job.id for job in self._index.jobs(asked["ids"]) if job.state in FINAL]
        snapshots = self._index.snapshots.of(ended)
        removed = self._lifecycle.apply(self._plan.remove(ended))
        self._index.dependencies.drop_unused_gates()
        return {"removed": removed, "snapshots": self._index.snapshots.unused(snapshots)}
