"""`rm` and `clean`: forget finished jobs, and tell the client which files to delete."""

import os
import time
from collections.abc import Iterable, Sequence

from tsq.core.text import from_spans, inert, to_spans
from tsq.daemon.requests.parts import Parts
from tsq.daemon.shared import NotYet
from tsq.daemon.socket import Request
from tsq.index.facts import Fact
from tsq.protocol.messages import Leftovers, Remove, Removed

# What the last client was told to delete. If it was interrupted, the next one is told again.
_LEFTOVERS = Fact("removed", Leftovers, Leftovers(directories=[], snapshots=[]))


def remove(parts: Parts, request: Request, asked: Remove) -> Removed:
    index = parts.index
    ids = index.choose(asked["selection"])
    if "states" in asked["selection"]:
        # Or jobs that keep ending, each with a hook, could hold the request up for ever.
        too_late = _with_hooks_and_ended_after(parts, request)
        ids = [job for job in ids if job not in too_late]
    if asked["after_hooks"] and set(index.jobs_with_hooks()).intersection(ids):
        list(parts.plan.remove(ids))  # A refusal need not wait.
        raise NotYet
    snapshots = index.snapshots.of(ids)
    removed = parts.apply(parts.plan.remove(ids))
    for name in asked["selection"].get("words", ()):
        index.names.forget_reused(inert(name))
    index.names.forget_unused()
    return {"ids": to_spans(removed), **note_leftovers(parts, removed, snapshots)}


def _with_hooks_and_ended_after(parts: Parts, request: Request) -> set[int]:
    arrival = time.time() - (time.monotonic() - request.arrived_at)
    jobs = parts.index.jobs(parts.index.jobs_with_hooks())
    return {job.id for job in jobs if job.outcome and job.outcome.ended_at > arrival}


def note_leftovers(parts: Parts, removed: Sequence[int], snapshots: Iterable[str]) -> Leftovers:
    """Return the files to delete: those of these jobs, and any that an earlier client left.

    `snapshots` are those that the jobs used, and that others may still use.
    """
    home, earlier = parts.shared.home, parts.index.fact(_LEFTOVERS)
    left_jobs = [job for job in from_spans(earlier["directories"]) if os.path.exists(home.job(job))]
    left_snapshots = [
        name for name in earlier["snapshots"] if os.path.exists(f"{home.snapshots}/{name}.json")
    ]
    leftovers: Leftovers = {
        "directories": to_spans([*removed, *left_jobs]),
        "snapshots": parts.index.snapshots.unused({*snapshots, *left_snapshots}),
    }
    parts.index.set_fact(_LEFTOVERS, leftovers)
    return leftovers
