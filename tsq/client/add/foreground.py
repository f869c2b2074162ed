"""`tsq run`: this process waits in the queue, and then is the job's runner.

That takes over its signals and its children, so it is for commands and not for the Python API.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tsq.attempt import awaited
from tsq.attempt.directory import Attempt
from tsq.client import connection
from tsq.client.daemon import revive
from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import files, locks
from tsq.protocol import verbs
from tsq.runner.handover import Foreground, Handover
from tsq.runner.run import run_attempt

_TICK = 0.5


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


class Claim(NamedTuple):
    """What the daemon has handed over, so that this process can be the job's runner."""

    attempt: Attempt
    descriptors: list[int]


def wait_until_due(
    home: Home, job: int, meanwhile: Callable[[], None] = lambda: None
) -> Claim | None:
    """Wait for the job's turn, however many daemons come and go. Return None if it ends first.

    `meanwhile` is called about twice a second.
    """

    def keep_waiting() -> bool:
        awaited.note(home, [job])
        meanwhile()
        return True

    request = connection.encode(verbs.CLAIM({"job": job}))
    while True:
        try:
            claimed, descriptors = connection.exchange(home, request, _TICK, keep_waiting)
        except (connection.NoDaemon, connection.Interrupted):
            revive(home)
            keep_waiting()
            time.sleep(_TICK / 5)
            continue
        if "attempt" not in claimed:
            return None
        return Claim(Attempt(home, job, claimed["attempt"]), descriptors)


def run(claim: Claim, how: Foreground) -> None:
    lock, control, *leases = claim.descriptors
    try:
        run_attempt(claim.attempt, Handover(control, leases), foreground=how)
    except OSError as error:
        raise TsqError(f"cannot run job {claim.attempt.job}: {error}") from None
    finally:
        os.close(lock)
