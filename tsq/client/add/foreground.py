"""`tsq run`: this process waits in the queue, and then is the job's runner."""

import os
import time
from collections.abc import Callable

from tsq.api.records import Job, Viewer
from tsq.attempt.directory import Attempt
from tsq.client import connection
from tsq.client.add.submission import Submission
from tsq.client.daemon import revive
from tsq.client.wait import wait_for
from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.index.access import read_index
from tsq.linux import files, locks
from tsq.protocol import FrontEnd, Turn
from tsq.runner.run import run_attempt
from tsq.runner.supervisor import Foreground, Handover


def _view(home: Home, job: int) -> Job:
    with read_index(home) as index:
        return Viewer(home, index).job(index.job(job))


def _await_turn(home: Home, job: int) -> tuple[Turn, list[int]]:
    """Blocks until the job's turn or its end, through any number of daemons."""
    request = connection.encode("claim", {"job": job}, changes=False)
    while True:
        try:
            return connection.exchange(home, request, None)
        except (connection.NoDaemon, connection.Interrupted):
            revive(home)
            time.sleep(0.1)


def run(
    home: Home,
    submission: Submission,
    on_queued: Callable[[int], object],
    *,
    how: Foreground,
    front_end: FrontEnd | None = None,
) -> Job:
    """Takes over the process's signals and children, so it is for commands and not for the API."""
    home.create()
    ownership.check(home)
    os.makedirs(home.waiters, mode=0o700, exist_ok=True)
    waiter = os.urandom(16).hex()
    # Held from before the job exists, so that the daemon knows if this process dies.
    place = locks.take(f"{home.waiters}/{waiter}")
    assert place is not None
    try:
        submission.options["retries"] = 0
        front_end = front_end or {}
        (job,) = submission.send(home, front_end={**front_end, "waiter": waiter})
        on_queued(job)
        turn, descriptors = _await_turn(home, job)
        if turn:
            lock, control, *leases = descriptors
            attempt = Attempt(home, job, turn["attempt"])
            try:
                run_attempt(attempt, Handover(control, leases), foreground=how)
            except OSError as error:
                raise TsqError(f"cannot run job {job}: {error}") from None
            finally:
                os.close(lock)
        else:
            wait_for(home, [job], None)
    finally:
        files.remove(f"{home.waiters}/{waiter}")
        os.close(place)
    return _view(home, job)
