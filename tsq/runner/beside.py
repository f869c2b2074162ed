"""Ends what `tsq exec` has started beside a job, before the job's cards go to another."""

import os
import signal
import time

import psutil

from tsq.attempt.directory import Attempt, Spec
from tsq.home.programs import TOKEN
from tsq.linux import files, tree
from tsq.runner.teardown import is_tsq

_GRACE = 5


def token_for(spec: Spec) -> str:
    """Return what marks those processes. They are no part of the job, which has its own token."""
    return f"{spec.launch.token}-beside"


def marker_of(attempt: Attempt) -> str:
    """Return the file that says there may be some, since a search for them is slow."""
    return f"{attempt.path}/beside"


def end_beside(attempt: Attempt, spec: Spec) -> None:
    if not os.path.exists(marker_of(attempt)):
        return
    files.remove(marker_of(attempt))

    def processes() -> list[psutil.Process]:
        found = tree.search(lambda each: tree.variable(each, TOKEN) == token_for(spec), is_tsq)
        return list(filter(tree.is_alive, found))

    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGCONT):  # A shell heeds only the first.
        tree.send(processes(), number)
    give_up_at = time.monotonic() + _GRACE
    while processes() and time.monotonic() < give_up_at:
        time.sleep(0.05)
    tree.send(processes(), signal.SIGKILL)
