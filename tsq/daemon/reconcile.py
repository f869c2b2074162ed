"""Brings the index into line with what the job directories show.

There is no recovery code: this is all that happens after a crash, as on any other turn.
"""

from collections.abc import Mapping
from functools import partial

from tsq.attempt.directory import Attempt
from tsq.core.job.record import Outcome, Record
from tsq.daemon.backends.base import Backend
from tsq.daemon.dispatch import Dispatcher
from tsq.daemon.outcomes import Outcomes
from tsq.daemon.shared import Shared
from tsq.linux import files, locks


def reconcile(
    shared: Shared, backends: Mapping[str, Backend], outcomes: Outcomes, dispatcher: Dispatcher
) -> None:
    def look_at(job: Record) -> None:
        backend = backends[job.task.backend]
        observed = backend.observe(job)
        if isinstance(observed, Outcome):
            dispatcher.launch_worked()
            # Read again, since observing may have recorded more about it.
            outcomes.finish(shared.index.job(job.id), observed)
        elif observed == "never_ran":
            _put_back(shared, outcomes, job)
            dispatcher.launch_failed(job)
        else:
            shared.events.wake_in(1)
            if job.stop:
                backend.stop(job)

    for job in shared.index.running():
        if why := shared.try_for(job.id, partial(look_at, job)):
            shared.events.wake_in(1)
            if job.note != (note := f"tsq cannot follow it: {why}"):
                shared.index.update(job, note=note)
    _cancel_abandoned(shared, outcomes)


def _put_back(shared: Shared, outcomes: Outcomes, job: Record) -> None:
    def tidy() -> None:
        if shared.index.job(job.id).state != "running":
            Attempt.of(shared.home, job).discard_if_unused()

    shared.on_commit(tidy)
    queued = shared.index.requeue(job, attempt=job.attempt - 1)
    if job.stop and job.stop.cause is None:
        outcomes.cancel(queued, job.stop.reason)


def _cancel_abandoned(shared: Shared, outcomes: Outcomes) -> None:
    """A `tsq run` holds a lock while it waits. If that comes free, its place in the queue goes."""
    waiters = shared.index.fact("waiters") or {}
    for name, number in list(waiters.items()):
        path, job = f"{shared.home.waiters}/{name}", shared.index.find(number)
        if job is None or job.outcome or job.task.waiter != name:
            del waiters[name]
            shared.index.set_fact("waiters", waiters)
            files.remove(path)
        elif job.state != "running" and not locks.is_held(path):
            outcomes.cancel(job, "its tsq run ended before its turn came")
        shared.events.wake_in(1)
