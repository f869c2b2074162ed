"""Waits for jobs by watching the index, so a daemon may come and go meanwhile."""

import math
import os
import time
from collections.abc import Callable, Sequence

from tsq.client.daemon import revive
from tsq.client.requests import ask
from tsq.client.status import current
from tsq.core.errors import WaitTimeout
from tsq.core.text import name_jobs
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.access import read_index

_SLOWEST_POLL = 0.25


def wait_for(
    home: Home,
    ids: Sequence[int] | None,
    timeout: float | None,
    on_poll: Callable[[Sequence[int], Sequence[int]], object] | None = None,
) -> list[int]:
    """Return the ids waited for. For None those are all that run until the queue is empty."""
    began = time.monotonic()
    deadline = math.inf if timeout is None else began + timeout
    waited, pending = list(ids or ()), list(ids or ())
    next_id = 0
    # Someone who waits wants the work done, but must not undo a `daemon stop` that comes later.
    revive(home, even_if_stopped=True)
    while True:
        looked_at = time.monotonic()
        with read_index(home) as index:
            if ids is None:
                news = index.ids_from(next_id) if waited else index.unfinished()
                waited, pending, next_id = waited + news, pending + news, index.fact("next_id")
            pending = index.unfinished_among(pending)
            ended = {job.id for job in index.running() if current(home, index, job).outcome}
        left = [each for each in pending if each not in ended]
        cost = time.monotonic() - looked_at
        if not left:
            return waited
        if on_poll:
            on_poll(waited, left)
        now = time.monotonic()
        if now >= deadline:
            raise WaitTimeout(f"timed out while waiting for {name_jobs(left)}")
        revive(home)
        pause = max(min(0.002 + (now - began) / 20, _SLOWEST_POLL), 10 * cost)
        time.sleep(min(pause, 2, deadline - now))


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
