"""Brings the index up to date with what the jobs' directories show.

There is no recovery code: this is all that happens after a crash, as in any other cycle.
"""

from collections.abc import Mapping
from functools import partial

from tsq.core.backends import BackendName
from tsq.core.job import events
from tsq.core.job.record import Record, Stop
from tsq.core.job.retries import may_be_a_neighbours_fault
from tsq.daemon.backends.base import Backend
from tsq.daemon.dispatch import Dispatcher
from tsq.daemon.gpus.crowding import Crowding
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.shared import NotYet, Shared
from tsq.index import facts
from tsq.linux import files, locks


def reconcile(
    shared: Shared,
    backends: Mapping[BackendName, Backend],
    lifecycle: Lifecycle,
    dispatcher: Dispatcher,
    crowding: Crowding,
) -> None:
    """Record what has become of each running job, and pass on any request that it stop."""

    def look_at(job: Record) -> None:
        backend = backends[job.task.backend]
        news = backend.observe(job)
        if isinstance(news, events.Finish) and may_be_a_neighbours_fault(job, news.outcome):
            try:
                news = events.Finish(crowding.judge(job, news.outcome), news.launch)
            except NotYet:
                return
        moved = lifecycle.move(job, news) if news else job
        if isinstance(news, events.Finish):
            dispatcher.starter.note_success()
        elif isinstance(news, events.NeverRan):
            dispatcher.starter.note_failure(job)
        elif moved.stop:
            backend.stop(moved)

    for job in shared.index.running():
        if backends[job.task.backend].can_skip(job):
            continue
        if why := shared.try_for(job.id, partial(look_at, job)):
            shared.wakeups.wake_in(1)
            lifecycle.move(job, events.Observe(f"tsq cannot follow it: {why}"))
    for backend in backends.values():
        for job, result in backend.late_results():
            shared.try_for(job.id, partial(lifecycle.move, job, result))
    _cancel_abandoned(shared, lifecycle)


def _cancel_abandoned(shared: Shared, lifecycle: Lifecycle) -> None:
    """Cancel each waiting job whose `tsq run` has gone, and forget the locks of ended ones.

    A `tsq run` holds a lock while it waits, so a lock that has come free shows that it has gone.
    """
    waiters = dict(shared.index.fact(facts.WAITERS))
    for lock_name, job_id in list(waiters.items()):
        lock_path = f"{shared.home.waiters}/{lock_name}"
        job = shared.index.find(job_id)
        if job is None or job.outcome or job.task.waiter != lock_name:
            del waiters[lock_name]
            shared.index.set_fact(facts.WAITERS, waiters)
            shared.on_commit(partial(files.remove, lock_path))
        elif job.state != "running" and not locks.is_held(lock_path):
            lifecycle.move(job, events.AskToStop(Stop("its tsq run ended before its turn came")))
        shared.wakeups.wake_in(1)  # Nothing wakes the daemon when a lock comes free.
