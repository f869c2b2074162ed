"""Remembers who added which jobs, until a `wait` has answered for them.

A *lineage* is a process with its ancestors, nearest first, as `linux.lineage` gives it. Each line
of the file has some ids, and then the lineage that added them. A line without a lineage is an
answer, and takes its ids back from all the lines before it.

`tsq add` loads this module, so it imports nothing slow.
"""

from __future__ import annotations

import fcntl
import os

from tsq.core.text import from_spans, to_spans
from tsq.linux import lineage as lineages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import TextIO

    from tsq.home.paths import Home

# Each time that the file has grown by so many bytes, what it need no longer hold is taken out.
_TIDY_EVERY = 1 << 16


def _line(ids: Iterable[int], lineage: Sequence[str]) -> str:
    spans = ",".join(f"{first}-{last}" for first, last in to_spans(ids))
    return " ".join([spans, *lineage]) + "\n"


def _read(file: TextIO) -> dict[tuple[str, ...], set[int]]:
    """Return the ids that still await an answer, by the lineage that added them."""
    file.seek(0)
    added_by: dict[int, list[tuple[str, ...]]] = {}
    by_lineage: dict[tuple[str, ...], set[int]] = {}
    for line in file:
        listed, *processes = line.rstrip("\n").split(" ")
        try:
            ids = from_spans(list(map(int, span.split("-"))) for span in listed.split(",") if span)
        except ValueError:  # A full disk has cut the line short.
            continue
        if lineage := tuple(processes):
            by_lineage.setdefault(lineage, set()).update(ids)
            for job in ids:
                added_by.setdefault(job, []).append(lineage)
        else:
            for job in ids:
                for adder in added_by.pop(job, ()):
                    by_lineage[adder].discard(job)
    return by_lineage


def _tidy(file: TextIO) -> None:
    """Leave out the answers, and the processes that have gone. A loop's lines then become one."""
    by_lineage = _read(file)
    alive = set(filter(lineages.may_be_alive, {each for lineage in by_lineage for each in lineage}))
    merged: dict[tuple[str, ...], set[int]] = {}
    for lineage, ids in by_lineage.items():
        if survivors := tuple(each for each in lineage if each in alive):
            merged.setdefault(survivors, set()).update(ids)
    file.truncate(0)
    file.writelines(_line(ids, lineage) for lineage, ids in merged.items())


def _open(home: Home) -> TextIO:
    descriptor = os.open(home.unanswered, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return open(descriptor, "r+", errors="replace")


def _append(home: Home, line: str) -> None:
    try:
        with _open(home) as file:
            size = os.fstat(file.fileno()).st_size
            file.write(line)
            if size // _TIDY_EVERY != (size + len(line)) // _TIDY_EVERY:
                _tidy(file)
    except OSError:
        pass  # The disk is full. The jobs are added, or have been waited for, all the same.


def note_added(home: Home, ids: Sequence[int], lineage: Sequence[str]) -> None:
    if ids and lineage:
        _append(home, _line(ids, lineage))


def note_answered(home: Home, ids: Sequence[int]) -> None:
    if ids and os.path.exists(home.unanswered):
        _append(home, _line(ids, ()))


def of(home: Home, lineage: Sequence[str]) -> list[int]:
    """Return the unanswered jobs of the nearest process of this lineage under which any were added.

    For a `wait` in a script that has added jobs, that is the script. For one at a prompt it is the
    terminal's shell, which answers for its scripts too.
    """
    if not os.path.exists(home.unanswered):
        return []
    with _open(home) as file:
        by_lineage = _read(file)
    for process in lineage:
        if found := [ids for adders, ids in by_lineage.items() if process in adders]:
            return sorted(set[int]().union(*found))
    return []
