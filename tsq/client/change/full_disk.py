"""Kills and removes jobs on a disk that is too full for that in one request.

The client asks for a portion at a time, and does what needs no index itself.
"""

import os
from collections.abc import Iterator

from tsq.attempt.directory import Attempt, send_stop
from tsq.attempt.log import SPARE_ROOM
from tsq.client.connection import NewerDaemon, NoDaemon, OlderDaemon
from tsq.client.preview import chosen, preview
from tsq.client.requests import ask
from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.core.text import from_spans, name_jobs
from tsq.home.paths import Home
from tsq.linux import files
from tsq.protocol import verbs
from tsq.protocol.messages import Kill, Selection

# So many jobs can be changed within the room that the index keeps aside.
_PORTION = 200


def may_explain(home: Home, error: TsqError) -> bool:
    """Return whether the request may have been refused because the disk is full."""
    if isinstance(error, NoDaemon | OlderDaemon | NewerDaemon | OutcomeUnknown):
        return False
    return os.path.isdir(home.path) and files.free_bytes(home.path) < SPARE_ROOM


def portions(home: Home, selection: Selection) -> Iterator[Selection]:
    """Split a selection, newest jobs first, so that dependents are cancelled and not skipped."""
    ids = sorted(chosen(home, selection), reverse=True)
    conditions = selection.copy()
    conditions.pop("words", None)
    for start in range(0, len(ids), _PORTION):
        yield {**conditions, "ids": ids[start : start + _PORTION]}


def kill(home: Home, asked: Kill) -> list[int]:
    ids = []
    try:
        for portion in portions(home, asked["selection"]):
            ids += from_spans(ask(home, verbs.KILL({**asked, "selection": portion}))["ids"])
    except TsqError as error:
        ids += _kill_without_index(home, asked, error)
    return sorted(set(ids))


def _kill_without_index(home: Home, asked: Kill, error: TsqError) -> list[int]:
    """Tell the runners to stop their jobs. Nothing can be done about the jobs that wait."""
    with preview(home) as view:
        planned = list(view.plan.kill(view.choose(asked["selection"]), asked["grace"]))
    left, has_stopped_any = [], False
    for move in planned:
        job = move.change.job
        if job.stop and (control := Attempt.of(home, job).connect_control()) is not None:
            send_stop(control, job.stop)
            os.close(control)
            has_stopped_any = True
        else:
            left += move.ids
    if left:
        others = "the others were told to stop; " if has_stopped_any else ""
        raise TsqError(
            f"{name_jobs(left)} cannot be cancelled until there is room; {others}{error}"
        )
    return [move.before.id for move in planned]


def delete_logs(home: Home, selection: Selection) -> None:
    """Make room by deleting the logs of the jobs that are about to be removed."""
    with preview(home) as view:
        ids = [job for move in view.plan.remove(view.choose(selection)) for job in move.ids]
        jobs = list(view.index.jobs(ids))
    for job in jobs:
        for number in range(1, job.attempt + 1):
            attempt = Attempt(home, job.id, number)
            files.remove(attempt.log)
            files.remove(attempt.error_log)
