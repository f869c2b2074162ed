"""The client's half of `edit`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tsq.client.add.submission import check_start, needs_new_verb, prepare
from tsq.client.change import changes
from tsq.client.requests import ask
from tsq.client.selection import select
from tsq.core.errors import TsqError, UsageError
from tsq.core.task.given import original_cwd
from tsq.home.paths import Home
from tsq.index.access import read_index

if TYPE_CHECKING:
    from tsq.api.arguments import Selection


def edit(home: Home, jobs: Selection, command: Any, given: Mapping[str, Any]) -> None:
    argv, parsed = prepare(command, given, "edit")
    if not (argv or parsed):
        raise UsageError("there is nothing to change; give an option or a new command")
    if not (ids := select(home, jobs)):
        return
    with read_index(home) as index:
        task = index.job(ids[0]).task
    cwd = parsed.get("cwd") or original_cwd(task)
    values_now = {key: [value] for key, value in task.params.items()}
    missing = check_start([argv or task.argv], {"param": values_now, **parsed, "cwd": cwd})
    # A path may be for an earlier job to make; a name that is on no PATH is a slip.
    if missing and ((argv and not missing[1]) or ("cwd" in parsed and cwd in missing[0])):
        raise TsqError(f"{missing[0]}; nothing was changed")
    with contextlib.ExitStack() as stack:
        copy = None
        if parsed.get("snapshot"):
            from tsq.client.add.snapshot import snapshot_for

            copy = stack.enter_context(snapshot_for(home, cwd))
        result = ask(
            home,
            "edit_jobs" if needs_new_verb([argv], parsed) else "edit",
            {"ids": ids, "options": parsed, "argv": argv, "snapshot": copy},
        )
    changes.discard_snapshots(home, result["snapshots"])
