"""`tsq files`."""

import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tsq import console
from tsq.api.queue import Queue
from tsq.cli import table
from tsq.cli.grammar import JSON, takes
from tsq.core.text import count, inert, json_safe
from tsq.core.units import as_clock, format_size

_NOTHING_MATCHED = 1


def files(
    job: str = takes("JOB", "Of several, the newest that runs, or else the newest."),
    pattern: str | None = takes("[PATTERN]", "Only paths that end so, as in '*.ckpt'."),
    to: str | None = takes("--to DIR", "Copy them into this directory."),
    as_json: bool = JSON,
) -> int:
    """List the files that a job wrote, oldest first.

    \b
    Examples:
      tsq files $(tsq results grid --max val_acc --limit 1 -q) '*.ckpt'
      tsq -H gpu1 files 7 --to results
    """
    found = Queue().files(job, pattern or "*", to=to)
    if as_json:
        console.print_json(json_safe(found))
        return 0
    if not found:
        console.say(f"job {job} wrote no {'such ' if pattern else ''}file that tsq saw")
        return _NOTHING_MATCHED
    if sys.stdout.isatty() and to is None:
        rows = [["SIZE", "WRITTEN", "PATH", ""], *map(_cells, found)]
        console.print_lines(table.render_whole(rows, begins_with_id_and_state=False))
        return 0
    paths = [each.get("copy") or each["path"] for each in found if each["state"] != "gone"]
    paths = [os.fsencode(inert(path) if sys.stdout.isatty() else path) for path in paths]
    # A line break in a name would make two paths of it.
    console.copy_out([path.replace(b"\n", b"\\n") + b"\n" for path in paths])
    _say_what_has_changed(found)
    for file in found:
        if file.get("replaced"):
            console.say(f"the earlier {file['copy']} is now {file['replaced']}")
    return 0 if paths else _NOTHING_MATCHED


def _trouble(file: Mapping[str, Any]) -> str:
    words = {"changed": "has changed since", "gone": "is gone"}
    words["shared"] = f"was also written by job {file['shared_with']}"
    return words.get(file["state"], "")


def _cells(file: Mapping[str, Any]) -> list[str]:
    return [
        format_size(file["size"]),
        as_clock(file["modified"]) or "",
        file["path"],
        _trouble(file),
    ]


def _say_what_has_changed(found: Sequence[Mapping[str, Any]]) -> None:
    by_trouble = defaultdict[str, list[str]](list)
    for file in filter(_trouble, found):
        by_trouble[_trouble(file)].append(file["path"])
    for trouble, (path, *others) in by_trouble.items():
        console.say(
            f"{path} {trouble}" + (f", like {count(len(others), 'other')}" if others else "")
        )
