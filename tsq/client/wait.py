"""Waits for jobs by watching the index, so a daemon may come and go meanwhile."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence

from tsq.client.daemon import revive
from tsq.client.requests import ask
from tsq.client.status import current
from tsq.core.errors import WaitTimeout
from tsq.core.text import name_jobs
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.access import read_index
from tsq.index.reader import Reader
from tsq.index.schema import IS_UNFINISHED

_SLOWEST_POLL = 0.25


def still_open(home: Home, index: Reader, ids: Sequence[int]) -> list[int]:
    """Those that are not final, counting results that the daemon has yet to see."""
    pending = index.among(ids, IS_UNFINISHED)
    ended = {job.id for job in index.running() if current(home, index, job).outcome}
    return [each for each in pending if each not in ended]


def pause_after(waited: float, cost: float) -> float:
    """Seconds until the next look, which come ever more seldom and never take much of a core."""
    return min(max(min(0.002 + waited / 20, _SLOWEST_POLL), 10 * cost), 2)


def _looks(
    home: Home, ids: Sequence[int] | None, timeout: float | None
) -> Iterator[tuple[list[int], list[int]]]:
    """The ids waited for and those that are left, until none is."""
    began = time.monotonic()
    deadline = math.inf if timeout is None else began + timeout
    waited, left = list(ids or ()), list(ids or ())
    next_id = 0
    # Someone who waits wants the work done, but must not undo a `daemon stop` that comes later.
    revive(home, even_if_stopped=True)
    while True:
        looked_at = time.monotonic()
        with read_index(home) as index:
            if ids is None:
                news = index.ids_from(next_id) if waited else index.unfinished()
                left, next_id = left + news, index.fact("next_id")
            left = still_open(home, index, left)
        if ids is None:
            # What had ended by the first look is not waited for.
            waited = waited + news if waited else left
        pause = pause_after(looked_at - began, time.monotonic() - looked_at)
        yield waited, left
        if not left:
            return
        if looked_at >= deadline:
            raise WaitTimeout(f"timed out while waiting for {name_jobs(left)}")
        revive(home)
        time.sleep(max(0, min(pause, deadline - time.monotonic())))


def wait_for(
    home: Home,
    ids: Sequence[int] | None,
    timeout: float | None,
    on_poll: Callable[[Sequence[int], Sequence[int]], object] | None = None,
) -> list[int]:
    """Return the ids waited for. For None those are all that run until the queue is empty."""
    for waited, left in _looks(home, ids, timeout):
        if on_poll and left:
            on_poll(waited, left)
    return waited


def endings(home: Home, ids: Sequence[int] | None, timeout: float | None) -> Iterator[list[int]]:
    """The ids that have become final at each look."""
    seen = set[int]()
    for waited, left in _looks(home, ids, timeout):
        if len(waited) - len(left) > len(seen):
            ended = sorted({*waited} - {*left} - seen)
            seen.update(ended)
            yield ended


def wait_for_hooks(home: Home, ids: Sequence[int]) -> None:
    """Until these finished jobs' hooks have run, unless nothing is there to run them."""
    if "TSQ_STATE" in os.environ:  # This is a hook, and would wait for itself.
        return
    while presence.daemon_pid(home) is not None and not presence.read_status(home).get("trouble"):
        with read_index(home) as index:
            uncommitted = [
                job.id for job in index.running() if job.task.on_finish or job.task.notify
            ]
            if set(ids).isdisjoint([*uncommitted, *index.jobs_with_hooks()]):
                return
        ask(home, "ping", {})  # A hung daemon would keep us for ever.
        time.sleep(0.05)
