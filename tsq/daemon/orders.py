"""Carries out a command on its jobs: at once, or if they are many, a portion at each turn.

A large order is first checked whole, with nothing changed. It is then stored, so a daemon that
follows a crash finishes it. Meanwhile nothing starts or is skipped and other changes wait, so it
comes out as one transaction would, while `add` is still answered.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypedDict

from tsq.core.errors import TsqError, UsageError
from tsq.core.text import from_spans, to_spans
from tsq.core.units import KIB
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.shared import NotYet, Shared, log
from tsq.daemon.socket import Request
from tsq.index.plans import Move
from tsq.linux import files
from tsq.protocol import Spans

PORTION = 1000
FAILURE = "failure"  # In a stored answer, in place of its own keys.
_SECONDS_A_TURN = 0.15
# Where the disk might fill halfway, an order is one transaction, which can be undone.
_ROOM_FOR_A_JOB = 2 * KIB


class Procedure(NamedTuple):
    """Each function takes the order's terms, which are JSON."""

    # For some of its jobs. It gets no request once they have all been checked.
    plan: Callable[[Any, Sequence[int], Request | None], Iterator[Move]]
    # Given the jobs that moved and the snapshots that they had, does the rest, and answers.
    finish: Callable[[Any, list[int], set[str]], Any]
    can_be_refused: bool = True


class _Order(TypedDict):
    request: str
    procedure: str
    terms: Mapping[str, Any]
    portions: list[Spans]


class _Progress(TypedDict):
    done: int  # Portions.
    moved: Spans
    snapshots: list[str]
    requests: int  # How many had been handled, to tell if another daemon has come between.


class _Check(NamedTuple):
    request: Request
    order: _Order
    left: deque[list[int]]


class Orders:
    def __init__(self, shared: Shared, lifecycle: Lifecycle) -> None:
        self._shared, self._index, self._lifecycle = shared, shared.index, lifecycle
        self.procedures: dict[str, Procedure] = {}
        self._check: _Check | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._check or self._index.fact("order_progress"))

    def is_stored(self, request: Request) -> bool:
        return (
            bool(self._index.fact("order_progress"))
            and self._index.fact("order")["request"] == request.name
        )

    def carry_out(
        self, request: Request, name: str, terms: Mapping[str, Any], ids: Sequence[int]
    ) -> Any:
        """Returns the answer, or raises NotYet and later stores it under the request's name."""
        procedure = self.procedures[name]
        is_large = len(ids) > PORTION and request.name is not None
        if not (is_large and files.free_bytes(self._shared.home.path) > _ROOM_FOR_A_JOB * len(ids)):
            snapshots = self._index.snapshots.of(ids)
            return procedure.finish(
                terms, self._lifecycle.apply(procedure.plan(terms, ids, request)), snapshots
            )
        portions = [list(ids[start : start + PORTION]) for start in range(0, len(ids), PORTION)]
        order: _Order = {
            "request": request.name or "",
            "procedure": name,
            "terms": terms,
            "portions": [*map(to_spans, portions)],
        }
        self._check = _Check(request, order, deque(portions if procedure.can_be_refused else ()))
        raise NotYet

    def catch_up(self) -> None:
        """A released daemon passes an order over, and what it has done since must stand."""
        progress = self._index.fact("order_progress")
        if progress and progress["requests"] != self._index.requests_handled():
            log.warning("a change to many jobs stays half done, as an older daemon came between")
            self._store(None, None)

    def _store(self, order: _Order | None, progress: _Progress | None) -> None:
        self._index.set_fact("order", order)
        self._index.set_fact("order_progress", progress)

    def advance(self) -> None:
        if not self.is_busy:
            return
        deadline = time.monotonic() + _SECONDS_A_TURN
        if self._check:
            self._go_on_checking(deadline)
        else:
            self._shared.events.wake_in(0)
            self._go_on_applying(deadline)

    def _go_on_checking(self, deadline: float) -> None:
        assert self._check
        (request, order, left), self._check = self._check, None
        if not request.is_waiting:
            return
        plan = self.procedures[order["procedure"]].plan
        try:
            while left and time.monotonic() < deadline:
                deque(plan(order["terms"], left[0], request), maxlen=0)
                left.popleft()
        except NotYet:  # The answer of the probe wakes the daemon.
            self._check = _Check(request, order, left)
            return
        except TsqError as error:
            rest = ", and later jobs were not checked" * (len(left) > 1)
            request.refuse(
                f"{error} (nothing was changed{rest})", usage=isinstance(error, UsageError)
            )
            return
        self._shared.events.wake_in(0)
        if left:
            self._check = _Check(request, order, left)
        else:
            requests = self._index.requests_handled()
            self._store(order, {"done": 0, "moved": [], "snapshots": [], "requests": requests})

    def _apply(self, order: _Order, ids: list[int]) -> list[int]:
        """A job that has come to refuse the order since it was checked is left as it is."""
        plan, moved = self.procedures[order["procedure"]].plan, list[int]()

        def apply(some: list[int]) -> None:
            moved.extend(self._lifecycle.apply(plan(order["terms"], some, None)))

        if self._shared.try_for(ids[0], partial(apply, ids)):
            for job in ids:
                self._shared.try_for(job, partial(apply, [job]))
        return moved

    def _go_on_applying(self, deadline: float) -> None:
        order: _Order = self._index.fact("order")
        progress: _Progress = self._index.fact("order_progress")
        portions, snapshots = order["portions"], set(progress["snapshots"])
        while progress["done"] < len(portions) and time.monotonic() < deadline:
            ids = from_spans(portions[progress["done"]])
            snapshots |= self._index.snapshots.of(ids)
            progress["moved"] += to_spans(self._apply(order, ids))
            progress["done"] += 1
        if progress["done"] < len(portions):
            progress |= {"snapshots": sorted(snapshots), "requests": self._index.requests_handled()}
            self._index.set_fact("order_progress", progress)
            return
        self._store(None, None)
        # So that the index takes its room now, and not once the disk may be full.
        self._shared.after_turn(self._index.free_wal)

        def finish() -> None:
            moved = from_spans(progress["moved"])
            answer = self.procedures[order["procedure"]].finish(order["terms"], moved, snapshots)
            self._index.remember_result(order["request"], answer)

        if why := self._shared.try_for(0, finish):  # Or it would hold up the queue for ever.
            self._index.remember_result(order["request"], {FAILURE: f"only a part was done: {why}"})
