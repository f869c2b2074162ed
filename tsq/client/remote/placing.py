"""Says when this queue would start one more job, for `-H any`."""

import math
import time
from collections.abc import Mapping
from typing import Any, TypedDict

from tsq.client.index import read_index
from tsq.client.read.forecast import empty_machine
from tsq.client.read.rows import Viewer
from tsq.client.read.waits import start_among_users
from tsq.core.job.record import Pending, Record, Task
from tsq.core.schedule.needs import Need
from tsq.core.task.building import apply
from tsq.home.paths import Home
from tsq.index import facts


class Outlook(TypedDict):
    seconds: float | None  # Until it should start, if that is known.
    load: float  # The jobs that are ahead of it, for each card or slot.


def outlook(home: Home, *, options: Mapping[str, Any]) -> Outlook:
    """`options` are those that a dry run has given for the job."""
    now = time.time()
    task = apply(Task(["true"], "/", ""), options, inherited_gpu_ids=None)
    with read_index(home) as index:
        number, priority = index.fact(facts.NEXT_ID), options.get("priority", 0)
        job = Record(number, number, None, None, priority, number, now, 0, 0, task, Pending(now))
        viewer, cards = Viewer(home, index), index.cards()
        span = viewer.forecast_with(job).of(job)
        queued, running = len(index.matching(["queued"])), index.running()
        _, policy = empty_machine(index)
        is_paused = index.fact(facts.PAUSED)
    if is_paused:
        return {"seconds": None, "load": math.inf}
    slots = sum(Need.of(each.task, each.batch).slots for each in (job, *running))
    start = span.start if span else None
    if task.gpus and task.traits.uses_this_machine:
        # A queue's own forecast knows nothing of other users.
        among_users = start_among_users(home, job, cards, policy, or_at_once=True)
        if among_users and among_users.start <= time.time() and slots <= policy.slots:
            start = now
        elif not (queued or running):
            start = among_users.start if among_users else None
    elif task.traits.uses_this_machine and slots <= policy.slots:
        start = now
    places = len(cards) if task.gpus else policy.slots
    seconds = None if start is None else max(0, start - time.time())
    return {"seconds": seconds, "load": (queued + len(running)) / max(1, places)}
