"""One look at the jobs that someone waits for. It keeps no state, so anything may die meanwhile."""

import os
import time
from collections.abc import Sequence
from typing import Literal, TypedDict

from tsq.attempt import awaited
from tsq.client import connection
from tsq.client.daemon import revive
from tsq.client.index import read_index
from tsq.client.requests import ask
from tsq.client.status import current, shown_state
from tsq.core import values
from tsq.core.job.record import Record
from tsq.core.job.states import FAILURES
from tsq.core.units import parse_duration
from tsq.home import presence, unanswered
from tsq.home.paths import Home
from tsq.index import facts
from tsq.index.reader import Reader
from tsq.index.schema import IS_UNFINISHED, IS_WAITING, in_states
from tsq.protocol import verbs

_DAEMON_ANSWERS_WITHIN = 2  # Seconds.


class Look(TypedDict):
    left: list[int]  # Those that have not ended.
    running: list[int]  # Those of them that run.
    new: list[int]  # Those from `new_from` on, whether or not they have ended.
    next_id: int
    needs_a_daemon: bool  # Some have yet to start, and no daemon runs.


def look(
    home: Home,
    *,
    ids: Sequence[int] | None,
    new_from: int | None = None,
    even_if_stopped: bool = False,
) -> Look:
    """Say how these jobs stand, or for None all that are unfinished. Revive a crashed daemon.

    A job counts as ended once it has a result, even if the daemon has yet to see that. Only a
    failure is left to a daemon that answers.
    """
    revive(home, even_if_stopped=even_if_stopped)
    with read_index(home) as index:
        new = [] if new_from is None else index.ids_from(new_from)
        left = index.unfinished() if ids is None else index.among([*ids, *new], IS_UNFINISHED)
        if ids is None and (this_job := awaited.enclosing(home)):
            left = [job for job in left if job != this_job.job]  # It would wait for itself.
        watched = set(left)
        started = [current(home, index, job) for job in index.running() if job.id in watched]
        next_id = index.fact(facts.NEXT_ID)
    ended = {job.id for job in started if job.outcome}
    in_doubt = {job.id for job in started if _may_be_put_back(job)}
    if in_doubt and _is_about_to_decide(home):
        ended -= in_doubt
    left = [job for job in left if job not in ended]
    some_wait = bool(set(left).difference(job.id for job in started if job.state == "running"))
    awaited.note(home, left)
    return {
        "left": left,
        "needs_a_daemon": some_wait and presence.daemon_pid(home) is None,
        "running": [job.id for job in started if shown_state(home, job) == "running"],
        "new": new,
        "next_id": next_id,
    }


def _may_be_put_back(job: Record) -> bool:
    """A requeue or a preemption that is being committed this moment would outrank this ending."""
    return job.state in FAILURES and job.task.traits.uses_this_machine


def _is_about_to_decide(home: Home) -> bool:
    is_well = connection.answers(home, _DAEMON_ANSWERS_WITHIN)
    return is_well and not presence.read_status(home).get("trouble")


class BareWait(TypedDict):
    unanswered: list[int]  # The caller's own jobs, however early they ended.
    cancelled: list[int]  # Jobs that do not count, although some may still be stopping.


def begin_bare_wait(home: Home, *, lineage: Sequence[str]) -> BareWait:
    """Say which jobs a `wait` that names none answers for, besides those that are unfinished."""
    own = unanswered.of(home, lineage)
    with read_index(home) as index:
        running = (current(home, index, job) for job in index.running())
        cancelled = {job.id for job in running if job.state == "cancelled" or _is_cancelling(job)}
        cancelled.update(index.among(own, in_states(["cancelled"])))
        cancelled.update(_skipped_for_a_cancel(index, own, cancelled))
        existing = index.matching(among=own)
    return {"unanswered": existing, "cancelled": sorted(cancelled)}


def _is_cancelling(job: Record) -> bool:
    return job.stop is not None and job.stop.then == "cancel"


def _skipped_for_a_cancel(index: Reader, own: Sequence[int], cancelled: set[int]) -> list[int]:
    """Return the jobs that are skipped, or will be, because these were cancelled."""
    after = index.graph.descendants(cancelled, kinds=("after", "after_each", "needs")).intersection(
        own
    )
    ids = index.among(sorted(after), IS_WAITING)
    if skipped := index.among(own, in_states(["skipped"])):
        from tsq.core.job.step import was_skipped_for_a_cancel  # It is slow to import.

        ids += [job.id for job in index.jobs(skipped) if was_skipped_for_a_cancel(job)]
    return ids


def daemon_trouble(home: Home) -> Literal["absent", "hung"] | None:
    if presence.daemon_pid(home) is None:
        return "absent"
    return None if connection.is_responsive(home, _DAEMON_ANSWERS_WITHIN) else "hung"


def note_answered(home: Home, *, ids: Sequence[int]) -> None:
    unanswered.note_answered(home, ids)


def wait_for_hooks(home: Home, ids: Sequence[int]) -> None:
    """Wait until these finished jobs' hooks have run, unless nothing is there to run them."""
    if "TSQ_STATE" in os.environ:  # This is a hook, and would wait for itself.
        return
    while presence.daemon_pid(home) is not None and not presence.read_status(home).get("trouble"):
        with read_index(home) as index:
            uncommitted = [
                job.id for job in index.running() if job.task.on_finish or job.task.notify
            ]
            if set(ids).isdisjoint([*uncommitted, *index.jobs_with_hooks()]):
                return
        ask(home, verbs.PING({}))  # A hung daemon would keep us for ever.
        time.sleep(0.05)


def seconds(home: Home, *, timeout: float | str) -> float:
    """Read a time limit such as `90` or `2h`."""
    return float(values.checked("--timeout", parse_duration, timeout))
