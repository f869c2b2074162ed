"""A job's true state, whether or not the daemon has caught up with it."""

from tsq.attempt.directory import Attempt
from tsq.attempt.observe import observe
from tsq.core.errors import TsqError
from tsq.core.job.record import Record
from tsq.core.job.states import will_retry
from tsq.home.paths import Home
from tsq.index.reader import Reader


def current(home: Home, job: Record) -> Record:
    if job.state != "running":
        return job
    verdict, outcome = observe(home, job)
    if outcome and will_retry(job, outcome):
        return job._replace(state="queued", note="about to be retried")
    if outcome:
        return job._replace(state=outcome.state, outcome=outcome)
    if verdict == "never_ran":
        return job._replace(state="queued", launch=None, attempt=job.attempt - 1)
    if verdict == "with_slurm" and not Attempt.of(home, job).started():
        return job._replace(state="queued", note=job.note or "being submitted to Slurm")
    return job


def pick_one(index: Reader, selector: int | str | None) -> Record:
    """Of several, or by default: the newest that is running, or else the newest."""
    if selector is None:
        if (newest := index.newest()) is None:
            raise TsqError("the queue is empty; add a job with tsq add")
        return index.job(newest)
    ids = index.select([str(selector)])
    running = {job.id for job in index.running()} if len(ids) > 1 else set()
    return index.job(max(running.intersection(ids) or ids))
