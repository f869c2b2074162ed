"""`clean --logs`: deletes the logs of finished jobs, and keeps all that was learnt from them."""

import os
from collections.abc import Sequence

from tsq.attempt import curves
from tsq.attempt.directory import Attempt, Summary
from tsq.client.index import read_index
from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.linux import files


def _keep_its_curves(attempt: Attempt) -> None:
    """The runner of an earlier release has left them only in the log."""
    if (attempt.summary() or Summary()).sources is None and os.path.getsize(attempt.log):
        curves.of_attempt(attempt, params={})
        if not os.path.exists(attempt.curves):
            raise TsqError(f"there is no room to keep the curves of job {attempt.job}; free some")


def delete_logs(home: Home, ids: Sequence[int], dry_run: bool) -> list[int]:
    """Return the jobs that had any. Those whose hook has yet to run keep theirs."""
    with read_index(home) as index:
        with_hooks = set(index.jobs_with_hooks())
        jobs = [job for job in index.jobs(ids) if job.id not in with_hooks]
    done = []
    for job in jobs:
        attempts = [Attempt(home, job.id, number) for number in range(1, job.attempt + 1)]
        with_logs = [each for each in attempts if os.path.isfile(each.log)]
        for attempt in () if dry_run else with_logs:
            _keep_its_curves(attempt)
            files.remove(attempt.log)
            files.remove(attempt.error_log)
        if with_logs:
            done.append(job.id)
    return done
