"""`tsq run`: this process waits in the queue, and then is the job's runner.

That takes over its signals and its children, so it is for commands and not for the Python API.
"""

import contextlib
import os
import time
from collections.abc import Iterator

from tsq.attempt.directory import Attempt
from tsq.client import connection
from tsq.client.daemon import revive
from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import files, locks
from tsq.protocol import verbs
from tsq.protocol.messages import Claimed
from tsq.runner.handover import Foreground, Handover
from tsq.runner.run import run_attempt


@contextlib.contextmanager
def place_in_the_queue(home: Home) -> Iterator[str]:
    """Hold a lock, and give its name for the job's `waiter`.

    It is held from before the job exists, so the daemon always knows if this process has died.
    """
    home.create()
    ownership.check(home)
    os.makedirs(home.waiters, mode=0o700, exist_ok=True)
    waiter = os.urandom(16).hex()
    lock = locks.take(f"{home.waiters}/{waiter}")
    assert lock is not None
    try:
        yield waiter
    finally:
        files.remove(f"{home.waiters}/{waiter}")
        os.close(lock)


def run_when_due(home: Home, job: int, how: Foreground) -> None:
    """Wait until the job may start, and run it. Return early if it ends without having run."""
    claimed, descriptors = _claim(home, job)
    if "attempt" not in claimed:
        return
    lock, control, *leases = descriptors
    attempt = Attempt(home, job, claimed["attempt"])
    try:
        run_attempt(attempt, Handover(control, leases), foreground=how)
    except OSError as error:
        raise TsqError(f"cannot run job {job}: {error}") from None
    finally:
        os.close(lock)


def _claim(home: Home, job: int) -> tuple[Claimed, list[int]]:
    """Wait for the daemon's answer, however many daemons come and go meanwhile."""
    request = connection.encode(verbs.CLAIM({"job": job}))
    while True:
        try:
            return connection.exchange(home, request, None)
        except (connection.NoDaemon, connection.Interrupted):
            revive(home)
            time.sleep(0.1)
