"""`edit`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tsq.client.add.command import find_missing, prepare
from tsq.client.change.remove import discard_snapshots
from tsq.client.index import read_index
from tsq.client.requests import ask
from tsq.client.selection import Jobs, selectors
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import UNREADABLE, Task
from tsq.core.task.given import original_cwd
from tsq.core.text import from_spans
from tsq.home.paths import Home
from tsq.protocol import verbs

if TYPE_CHECKING:
    from tsq.protocol.messages import Edit


def edit(
    home: Home,
    *,
    jobs: Jobs,
    command: Sequence[str],
    options: Mapping[str, Any],
    search_path: str = os.defpath,  # The caller's PATH.
    dry_run: bool = False,
) -> list[int]:
    argv, parsed = prepare(command, options, "edit")
    if not (argv or parsed):
        raise UsageError("there is nothing to change; give an option or a new command")
    with read_index(home) as index:
        if not (ids := index.select(selectors(jobs))):
            return []
        first = index.job(ids[0]).task
    cwd = parsed.get("cwd") or original_cwd(first)
    if first != UNREADABLE:  # The daemon refuses such a job.
        _check_can_start(first, argv, parsed, cwd, search_path)

    sent = parsed.pop("sent_snapshot", None)
    asked: Edit = {"ids": ids, "options": parsed, "argv": argv, "snapshot": None}
    if dry_run:
        return from_spans(ask(home, verbs.EDIT({**asked, "dry_run": True}))["ids"])
    if not parsed.get("snapshot"):
        edited = ask(home, verbs.EDIT(asked))
        discard_snapshots(home, edited["unused_snapshots"])
        return from_spans(edited["ids"])
    from tsq.client.add.snapshot import snapshot_for

    with snapshot_for(home, cwd, sent) as copy:
        edited = ask(home, verbs.EDIT({**asked, "snapshot": copy}))
    if edited["snapshot"] != copy["name"]:  # An earlier try of this call has made the change.
        edited["unused_snapshots"].append(copy["name"])
    discard_snapshots(home, edited["unused_snapshots"])
    return from_spans(edited["ids"])


def _check_can_start(
    task: Task, argv: Sequence[str], options: Mapping[str, Any], cwd: str, search_path: str
) -> None:
    """Refuse a new program that is on no PATH, or a new directory that does not exist."""
    parameters = {key: [value] for key, value in task.params.items()}
    as_edited = {"param": parameters, **options, "cwd": cwd}
    if not (missing := find_missing([argv or task.argv], as_edited, {"PATH": search_path})):
        return
    # A program that is given by its path may be for an earlier job to make.
    is_the_program = argv and missing["what"] == "name"
    is_the_directory = "cwd" in options and missing["what"] == "directory"
    if is_the_program or is_the_directory:
        raise TsqError(f"{missing['complaint']}; nothing was changed")
