"""`rm` and `clean`: the daemon forgets the jobs, and then the client deletes their files."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypedDict

from tsq.client.requests import ask
from tsq.client.selection import Duration, Jobs, is_pointless, named, selection_of, states_in
from tsq.core import values
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.states import FINAL
from tsq.core.text import from_spans
from tsq.core.units import parse_age
from tsq.home.paths import Home
from tsq.protocol import verbs

if TYPE_CHECKING:
    from tsq.protocol.messages import Remove, Selection


class Removal(TypedDict):
    ids: list[int]
    kept: list[str]  # The places of snapshots in which jobs wrote files.


def _narrowed(home: Home, selection: Selection, where: str | Sequence[str]) -> Selection:
    if not where:
        return selection
    from tsq.client.preview import chosen
    from tsq.client.read.find import narrowed

    narrow: Selection = {"ids": narrowed(home, chosen(home, selection), where)}
    if "states" in selection:  # A job may have been retried meanwhile.
        narrow["states"] = selection["states"]
    return narrow


def rm(
    home: Home, *, jobs: Jobs, where: str | Sequence[str] = (), dry_run: bool = False
) -> Removal:
    selection = _narrowed(home, {**named(jobs), "own_only": True}, where)
    if not dry_run:
        return _remove(home, selection)
    asked: Remove = {"selection": selection, "after_hooks": False, "dry_run": True}
    return {"ids": from_spans(ask(home, verbs.REMOVE(asked))["ids"]), "kept": []}


def clean(
    home: Home,
    *,
    older_than: Duration | None = None,
    state: str | Sequence[str] | None = None,
    all: bool = False,
    where: str | Sequence[str] = (),
    logs: bool = False,
    dry_run: bool = False,
) -> Removal:
    if older_than is None and state is None and not (all or where or logs):
        raise UsageError("say what to clean: --older-than 7d, --state succeeded or --all")
    selection = selection_of(None, states_in(state, FINAL) or FINAL)
    if (age := values.checked("--older-than", parse_age, older_than)) is not None:
        selection["ended_before"] = time.time() - age
    if state == []:
        return {"ids": [], "kept": []}
    selection = _narrowed(home, selection, where)
    if logs or dry_run:
        from tsq.client.change.logs import delete_logs
        from tsq.client.preview import chosen

        ids = chosen(home, selection)
        return {"ids": delete_logs(home, ids, dry_run) if logs else ids, "kept": []}
    return _remove(home, selection)


def _remove(home: Home, selection: Selection) -> Removal:
    if is_pointless(home, selection):
        return {"ids": [], "kept": []}
    try:
        return _remove_at_once(home, selection)
    except TsqError as error:
        from tsq.client.change import full_disk

        if not full_disk.may_explain(home, error):
            raise
    full_disk.delete_logs(home, selection)
    return _remove_in_portions(home, full_disk.portions(home, selection))


def _remove_at_once(home: Home, selection: Selection) -> Removal:
    import shutil

    is_a_hook = "TSQ_STATE" in os.environ  # One that removes its job would wait for itself.
    removed = ask(home, verbs.REMOVE({"selection": selection, "after_hooks": not is_a_hook}))
    for job in from_spans(removed["directories"]):
        if os.access(directory := home.job(job), os.F_OK):
            shutil.rmtree(directory, ignore_errors=True)
    if os.path.isdir(home.calls):
        from tsq.client.add.calls import discard_unused

        discard_unused(home)
    kept = discard_snapshots(home, removed["snapshots"])
    return {"ids": from_spans(removed["ids"]), "kept": kept}


def _remove_in_portions(home: Home, portions: Iterable[Selection]) -> Removal:
    ids, kept = list[int](), list[str]()
    try:
        for portion in portions:
            removal = _remove_at_once(home, portion)
            ids += removal["ids"]
            kept += removal["kept"]
    except TsqError as error:
        raise TsqError(f"deleted the logs, but removed only {len(ids)} jobs; {error}") from None
    return {"ids": sorted(ids), "kept": kept}


def discard_snapshots(home: Home, names: Sequence[str]) -> list[str]:
    """Delete these snapshots, and return the places that stay because jobs wrote files there."""
    if not names:
        return []
    from tsq.snapshot.taking import discard

    return [place for name in names if (place := discard(home, name))]
