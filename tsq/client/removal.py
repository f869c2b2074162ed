"""Forgets finished jobs and deletes their files."""

import shutil
from collections.abc import Sequence
from typing import NamedTuple

from tsq.attempt.directory import Attempt, job_directory
from tsq.client import connection, daemon, snapshot
from tsq.client.waiting import wait_for_hooks
from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.index.reader import read_index
from tsq.linux import files


class Removed(NamedTuple):
    ids: list[int]
    kept: list[str]  # Snapshots in which jobs wrote files.


def remove(home: Home, ids: Sequence[int]) -> Removed:
    removed = Removed([], [])
    if ids and not daemon.ensure_daemon(home):
        raise TsqError(connection.NO_AUTOSTART)
    wait_for_hooks(home, ids)  # They may still need the logs.
    for some in connection.portions(ids):
        # The logs go first, since on a full disk the index cannot change until there is room.
        with read_index(home) as index:
            for job in index.jobs(some):
                for number in range(1, job.attempt + 1) if job.outcome else ():
                    files.remove(Attempt(home, job.id, number).log)
        result = connection.call(home, "rm", ids=some)
        for number in result["removed"]:
            shutil.rmtree(job_directory(home, number), ignore_errors=True)
        removed.ids.extend(result["removed"])
        removed.kept.extend(filter(None, (snapshot.discard(home, s) for s in result["snapshots"])))
    return removed
