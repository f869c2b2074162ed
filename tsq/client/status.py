"""A job's true state, whether or not the daemon has caught up with it."""

import time
from typing import TYPE_CHECKING

from tsq.attempt.directory import Attempt
from tsq.attempt.observe import observe
from tsq.core.errors import NewerFormat, TsqError
from tsq.core.job.record import Record, Running
from tsq.core.job.states import PUT_BACK, State
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.reader import Reader

if TYPE_CHECKING:
    from tsq.core.job.changes import Change
    from tsq.core.job.events import Event


def coming_change(home: Home, index: Reader, job: Record) -> "Change | None":
    """Return what the daemon will do with this job once it has looked at its directory."""
    if not isinstance(job.phase, Running):
        return None
    try:
        event: Event | None = observe(home, job).event
    except NewerFormat as error:
        from tsq.core.job.events import Observe

        event = Observe(str(error))
    if event is None:
        return None
    # Imported late, as `tail` and `list` seldom get this far.
    from tsq.core.job.changes import Change
    from tsq.core.job.events import Finish
    from tsq.core.job.retries import may_be_a_neighbours_fault
    from tsq.core.job.step import Facts, step

    if isinstance(event, Finish) and event.outcome.cause in PUT_BACK and not job.stop:
        return None  # It was asked to stop after this client's view of the index was taken.
    is_in_doubt = isinstance(event, Finish) and may_be_a_neighbours_fault(job, event.outcome)
    if is_in_doubt and not job.task.waiter and presence.daemon_pid(home) is not None:
        return None  # The daemon is about to look at its cards, and may start it again.
    change = step(job, event, Facts(index.cards()), time.time())
    assert isinstance(change, Change)
    return change


def current(home: Home, index: Reader, job: Record) -> Record:
    """Return the job as the daemon will have it once it has looked at its directory."""
    return change.job if (change := coming_change(home, index, job)) else job


def shown_state(home: Home, job: Record) -> State:
    """Return the state that a user sees. A job that waits in Slurm's queue is still queued."""
    is_submitted = job.state == "running" and job.task.traits.has_own_queue
    return "queued" if is_submitted and not Attempt.of(home, job).started() else job.state


def pick_one(index: Reader, selector: int | str | None) -> Record:
    """Return the one job that is meant: of several, the newest that runs, or else the newest."""
    if selector is None:
        if (newest := index.newest()) is None:
            raise TsqError("the queue is empty; add a job with tsq add")
        return index.job(newest)
    ids = index.select([str(selector)])
    running = {job.id for job in index.running()} if len(ids) > 1 else set()
    return index.job(max(running.intersection(ids) or ids))
