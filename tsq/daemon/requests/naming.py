"""Decides whether new jobs join the earlier ones of their name, or start afresh."""

from collections.abc import Collection, Sequence

from tsq.attempt.directory import Attempt
from tsq.core.job.record import Record
from tsq.core.text import inert
from tsq.daemon.shared import Shared


def goes_on(shared: Shared, job: Record) -> bool:
    """Return whether a job is unfinished and not being stopped for good.

    A client may have seen a job's result, and act on that, before the daemon has committed it.
    """
    if job.state != "running":
        return not job.outcome
    has_a_retry_left = job.retried < job.task.retries
    if job.stop:
        return job.stop.then == "requeue" or (job.stop.then == "fail" and has_a_retry_left)
    result = Attempt.of(shared.home, job).result()
    return result is None or (result.state != "succeeded" and has_a_retry_left)


def _batch_that_goes_on(shared: Shared, name: str, before: float) -> list[float]:
    """Return the name's latest batch if any job of its round goes on, and else nothing."""
    index = shared.index
    latest = index.names.latest_batch(name, before)
    if latest is None:
        return []
    unfinished = index.names.unfinished_in_round(name, latest)
    return [latest] if any(goes_on(shared, index.job(job)) for job in unfinished) else []


def name_added_jobs(
    shared: Shared, new_ids: range, typed: str | None, reused: Collection[int], kin: int | None
) -> None:
    """Put the jobs of an add in their rounds.

    `reused` are those that `--once` found. `kin` is a job that they join even if it has ended, as
    a clone does its source.
    """
    names = shared.index.names
    # Adds are ordered by their first ids. One that made no job has no such id, so it goes halfway
    # between the last job and the next.
    batch = new_ids.start if new_ids else new_ids.start - 0.5
    relative = None if kin is None else shared.index.find(kin)
    typed = typed and inert(typed)
    for name in {*names.shared_with_earlier(new_ids), *filter(None, [typed])}:
        to_join = _batch_that_goes_on(shared, name, before=new_ids.start)
        if relative and name in (relative.name, relative.sweep):
            to_join += [relative.batch, *names.batches_that_reused(name, relative.id)]
        if to_join:
            names.join(name, [*to_join, batch])
        else:
            names.start_afresh(name, batch)
    if typed:
        names.add_reused(typed, reused, batch)


def rounds_to_join(shared: Shared, name: str | None) -> list[float]:
    """Return the batches that jobs will join if an edit now gives them this name."""
    return _batch_that_goes_on(shared, inert(name), float("inf")) if name else []


def name_edited_jobs(shared: Shared, name: str, ids: Sequence[int], to_join: list[float]) -> None:
    """Make one round of the jobs that an edit has given one name, whichever adds made them."""
    if batches := [*shared.index.batches_of(ids), *to_join]:
        shared.index.names.join(inert(name), batches)
