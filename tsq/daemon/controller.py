"""Keeps the controller of `tsq.search` running, for as long as a search needs it."""

import contextlib
import json
import os
import time
from collections.abc import Sequence

from tsq.core.job import events
from tsq.core.job.record import Record
from tsq.core.text import inert
from tsq.core.units import DAY
from tsq.daemon.child import Child
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.shared import Shared, log
from tsq.home import programs
from tsq.index.plans import moves

_LONGEST_LIFE = 7 * DAY
# After it has failed, as when Optuna is gone, other jobs get the cards for so many seconds.
_PAUSE_AFTER_A_FAILURE = 10


def _is_steered(job: Record) -> bool:
    search = job.task.search or {}
    return job.task.stop_early or "space" in search or "target" in search


class Controller:
    def __init__(self, shared: Shared, lifecycle: Lifecycle) -> None:
        self._shared, self._lifecycle = shared, lifecycle
        self._child: Child | None = None
        self._orders: int | None = None  # The pipe to it. Closing that ends it.
        self._wanted: Sequence[int] = ()  # As it was last told.
        self._start_at = 0.0

    def keep_up(self, wanted: Sequence[int]) -> None:
        """`wanted` are the jobs that would start now, if their parameters had been chosen."""
        if self._child and (finished := self._child.poll()):
            self._child = None
            self._close()
            if finished.status > 0:  # It was not just killed.
                self._note_failure(wanted, inert(finished.complaint))
        if not (wanted or any(map(_is_steered, self._shared.index.running()))):
            self._close()
        elif not self._child and (wait := self._start_at - time.monotonic()) > 0:
            self._shared.wakeups.wake_in(wait)
        else:
            self._shared.on_commit(lambda: self._tell(wanted))

    def _note_failure(self, wanted: Sequence[int], why: str) -> None:
        log.warning("the controller of searches failed: %s", why)
        self._start_at = time.monotonic() + _PAUSE_AFTER_A_FAILURE
        index = self._shared.index
        later = events.Postpone(time.time() + _PAUSE_AFTER_A_FAILURE, f"its search failed: {why}")
        for batch in index.batches_of(wanted):
            queued = index.jobs(index.members(batch, ["queued"]))
            cases = [(job, later, ()) for job in queued if job.task.is_undecided]
            self._lifecycle.apply(moves(cases, self._lifecycle.facts))
        self._shared.wakeups.wake_in(0)

    def _close(self) -> None:
        if self._orders is not None:
            os.close(self._orders)
        self._orders, self._wanted = None, ()

    def _tell(self, wanted: Sequence[int]) -> None:
        if self._child is None:
            its_end, self._orders = os.pipe()
            os.set_blocking(self._orders, False)
            argv = programs.command("tsq.search", str(its_end))
            # Its arrays are small, and a pool of threads would only take the jobs' cores.
            env = os.environ | {"TSQ_HOME": self._shared.home.path, "OPENBLAS_NUM_THREADS": "1"}
            self._child = Child(self._shared.wakeups, argv, _LONGEST_LIFE, env=env, keep=[its_end])
            os.close(its_end)
        if self._orders is not None and wanted != self._wanted:
            with contextlib.suppress(OSError):  # It has died, and the next one is told.
                os.write(self._orders, json.dumps(wanted).encode() + b"\n")
                self._wanted = wanted
