"""Kills, retries, steers and removes jobs.

The daemon does all that a request says or nothing, and files are deleted only once it has. On a
disk too full for that, the client asks a portion at a time, and does what needs no index itself.
"""

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from tsq import protocol
from tsq.attempt.directory import Attempt, job_directory, send_stop
from tsq.attempt.log import SPARE_ROOM
from tsq.client import released_daemon, snapshot
from tsq.client.connection import NoDaemon, UnknownVerb
from tsq.client.preview import preview
from tsq.client.requests import ask
from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.core.text import from_spans, name_jobs
from tsq.home import presence
from tsq.home.paths import Home
from tsq.linux import files

# So many jobs can be changed within the room that the index keeps aside.
_PORTION = 200


class Removed(NamedTuple):
    ids: list[int]
    kept: list[str]  # Snapshots in which jobs wrote files.


def _is_pointless(home: Home, selection: protocol.Selection) -> bool:
    """Whether a daemon would be started only to do nothing, as when cron cleans an idle queue."""
    if presence.daemon_pid(home) is not None:
        return False
    with preview(home) as view:
        return not view.choose(selection)


def _may_be_for_want_of_room(home: Home, error: TsqError) -> bool:
    if isinstance(error, NoDaemon | OutcomeUnknown) or not os.path.isdir(home.path):
        return False
    return files.free_bytes(home.path) < SPARE_ROOM


def _portions(home: Home, selection: protocol.Selection) -> Iterator[protocol.Selection]:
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
    for _, change in planned:
        job = change.job
        if job.stop and (control := Attempt.of(home, job).connect_control()) is not None:
            send_stop(control, job.stop)
            os.close(control)
        else:
            left.append(job.id)
    if left:
        others = "the others were told to stop; " * (len(left) < len(planned))
        raise TsqError(
            f"{name_jobs(left)} cannot be cancelled until there is room; {others}{error}"
        )


def _ask_to_kill(home: Home, asked: protocol.Kill) -> None:
    try:
        ask(home, "kill_jobs", asked)
    except UnknownVerb:
        released_daemon.kill(home, asked)


def kill(home: Home, asked: protocol.Kill) -> None:
    if _is_pointless(home, asked["selection"]):
        return None
    try:
        return _ask_to_kill(home, asked)
    except TsqError as error:
        if not _may_be_for_want_of_room(home, error):
            raise
    try:
        for portion in _portions(home, asked["selection"]):
            _ask_to_kill(home, {**asked, "selection": portion})
    except TsqError as error:
        _kill_without_index(home, asked, error)


def retry(home: Home, asked: protocol.Retry) -> list[int]:
    if _is_pointless(home, asked["selection"]):
        return []
    try:
        return from_spans(ask(home, "retry_jobs", asked)["ids"])
    except UnknownVerb:
        return released_daemon.retry(home, asked)


def steer(home: Home, asked: protocol.Steer) -> None:
    if _is_pointless(home, asked["selection"]):
        return
    try:
        ask(home, "steer_jobs", asked)
    except UnknownVerb:
        released_daemon.steer(home, asked)


def _ask_to_remove(home: Home, selection: protocol.Selection) -> Removed:
    # A hook that removes its job would wait for itself.
    asked: protocol.Remove = {"selection": selection, "after_hooks": "TSQ_STATE" not in os.environ}
    try:
        answer = ask(home, "remove_jobs", asked)
    except UnknownVerb:
        answer = released_daemon.remove(home, asked)
    for job in from_spans(answer["directories"]):
        shutil.rmtree(job_directory(home, job), ignore_errors=True)
    if os.path.isdir(home.calls):
        from tsq.call.stored import discard_unused  # It imports zipfile.

        discard_unused(home)
    kept = (snapshot.discard(home, name) for name in answer["snapshots"])
    return Removed(from_spans(answer["ids"]), [place for place in kept if place])


def _delete_logs(home: Home, selection: protocol.Selection) -> None:
    with preview(home) as view:
        planned = list(view.plan.remove(view.choose(selection)))
    for job, _ in planned:
        for number in range(1, job.attempt + 1):
            attempt = Attempt(home, job.id, number)
            for log in (attempt.log, attempt.error_log):
                files.remove(log)


def remove(home: Home, selection: protocol.Selection) -> Removed:
    if _is_pointless(home, selection):
        return Removed([], [])
    try:
        return _ask_to_remove(home, selection)
    except TsqError as error:
        if not _may_be_for_want_of_room(home, error):
            raise
    _delete_logs(home, selection)
    ids, kept = list[int](), list[str]()
    try:
        for portion in _portions(home, selection):
            removed = _ask_to_remove(home, portion)
            ids += removed.ids
            kept += removed.kept
    except TsqError as error:
        raise TsqError(f"deleted the logs, but removed only {len(ids)} jobs; {error}") from None
    return Removed(sorted(ids), kept)
