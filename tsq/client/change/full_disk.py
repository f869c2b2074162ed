"""Kills and removes jobs on a disk too full for that in one request.

The client asks a portion at a time, and does what needs no index itself.
"""

import os
from collections.abc import Callable, Iterator

from tsq import protocol
from tsq.attempt.directory import Attempt, send_stop
from tsq.attempt.log import SPARE_ROOM
from tsq.client.change.preview import preview
from tsq.client.connection import NoDaemon
from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.core.text import name_jobs
from tsq.home.paths import Home
from tsq.linux import files

# So many jobs can be changed within the room that the index keeps aside.
_PORTION = 200


def may_explain(home: Home, error: TsqError) -> bool:
    if isinstance(error, NoDaemon | OutcomeUnknown) or not os.path.isdir(home.path):
        return False
    return files.free_bytes(home.path) < SPARE_ROOM


def portions(home: Home, selection: protocol.Selection) -> Iterator[protocol.Selection]:
    """Newest first, so that dependents are cancelled and not skipped."""
    with preview(home) as view:
        ids = sorted(view.choose(selection), reverse=True)
    rest = selection.copy()
    rest.pop("words", None)
    return ({**rest, "ids": ids[at : at + _PORTION]} for at in range(0, len(ids), _PORTION))


def _kill_without_index(home: Home, asked: protocol.Kill, error: TsqError) -> None:
    with preview(home) as view:
        planned = list(view.plan.kill(view.choose(asked["selection"]), asked["grace"]))
    left = []
    for move in planned:
        job = move.change.job
        if job.stop and (control := Attempt.of(home, job).connect_control()) is not None:
            send_stop(control, job.stop)
            os.close(control)
        else:
            left += move.ids
    if left:
        others = "the others were told to stop; " * (
            len(left) < sum(len(move.ids) for move in planned)
        )
        raise TsqError(
            f"{name_jobs(left)} cannot be cancelled until there is room; {others}{error}"
        )


def kill(home: Home, asked: protocol.Kill, send: Callable[[Home, protocol.Kill], None]) -> None:
    try:
        for portion in portions(home, asked["selection"]):
            send(home, {**asked, "selection": portion})
    except TsqError as error:
        _kill_without_index(home, asked, error)


def delete_logs(home: Home, selection: protocol.Selection) -> None:
    with preview(home) as view:
        ids = [job for move in view.plan.remove(view.choose(selection)) for job in move.ids]
        jobs = list(view.index.jobs(ids))
    for job in jobs:
        for number in range(1, job.attempt + 1):
            attempt = Attempt(home, job.id, number)
            for log in (attempt.log, attempt.error_log):
                files.remove(log)
