"""Kills, retries, steers and removes jobs.

The daemon does all that a request says or nothing, and files are deleted only once it has.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NamedTuple

from tsq.client.connection import UnknownVerb
from tsq.client.requests import ask
from tsq.core.errors import TsqError
from tsq.core.text import from_spans
from tsq.home import presence
from tsq.home.paths import Home

# What a daemon of this release with room on its disk does not need is imported only where it is.
if TYPE_CHECKING:
    from tsq import protocol


class Removed(NamedTuple):
    ids: list[int]
    kept: list[str]  # Snapshots in which jobs wrote files.


def chosen(home: Home, selection: protocol.Selection) -> list[int]:
    from tsq.client.change.preview import preview

    with preview(home) as view:
        return view.choose(selection)


def _is_pointless(home: Home, selection: protocol.Selection) -> bool:
    """Whether a daemon would be started only to do nothing, as when cron cleans an idle queue."""
    return presence.daemon_pid(home) is None and not chosen(home, selection)


def _ask(home: Home, what: str, asked: Any) -> Any:
    verb: Any = f"{what}_jobs"
    try:
        return ask(home, verb, asked)
    except UnknownVerb:
        from tsq.client import released_daemon

        return getattr(released_daemon, what)(home, asked)


def kill(home: Home, asked: protocol.Kill) -> None:
    if _is_pointless(home, asked["selection"]):
        return
    try:
        _ask(home, "kill", asked)
    except TsqError as error:
        from tsq.client.change import full_disk

        if not full_disk.may_explain(home, error):
            raise
        full_disk.kill(home, asked, lambda home, some: _ask(home, "kill", some))


def retry(home: Home, asked: protocol.Retry) -> list[int]:
    if _is_pointless(home, asked["selection"]):
        return []
    return from_spans(_ask(home, "retry", asked)["ids"])


def steer(home: Home, asked: protocol.Steer) -> None:
    if not _is_pointless(home, asked["selection"]):
        _ask(home, "steer", asked)


def discard_snapshots(home: Home, names: list[str]) -> list[str]:
    """Returns the places of those that are kept, since jobs wrote files there."""
    if not names:
        return []
    from tsq.client.add.snapshot import discard

    return [place for name in names if (place := discard(home, name))]


def _remove(home: Home, selection: protocol.Selection) -> Removed:
    import shutil

    # A hook that removes its job would wait for itself.
    asked: protocol.Remove = {"selection": selection, "after_hooks": "TSQ_STATE" not in os.environ}
    answer: protocol.Removed = _ask(home, "remove", asked)
    for job in from_spans(answer["directories"]):
        if os.access(directory := home.job(job), os.F_OK):
            shutil.rmtree(directory, ignore_errors=True)
    if os.path.isdir(home.calls):
        from tsq.call.stored import discard_unused

        discard_unused(home)
    return Removed(from_spans(answer["ids"]), discard_snapshots(home, answer["snapshots"]))


def remove(home: Home, selection: protocol.Selection) -> Removed:
    if _is_pointless(home, selection):
        return Removed([], [])
    try:
        return _remove(home, selection)
    except TsqError as error:
        from tsq.client.change import full_disk

        if not full_disk.may_explain(home, error):
            raise
    full_disk.delete_logs(home, selection)
    ids, kept = list[int](), list[str]()
    try:
        for portion in full_disk.portions(home, selection):
            removed = _remove(home, portion)
            ids += removed.ids
            kept += removed.kept
    except TsqError as error:
        raise TsqError(f"deleted the logs, but removed only {len(ids)} jobs; {error}") from None
    return Removed(sorted(ids), kept)
