"""Copies the files that a job wrote into a directory, and nowhere else, whatever a host says."""

from __future__ import annotations

import filecmp
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tsq.api import link
from tsq.core.errors import TsqError
from tsq.linux import files

if TYPE_CHECKING:
    from tsq.api.link import Place


def _destination(directory: str, path: str, cwd: str) -> str:
    """A file keeps its place below the job's directory. One outside that keeps its whole path."""
    parts = [part for part in path.removeprefix(f"{cwd}/").split("/") if part]
    destination = os.path.join(directory, *parts)
    is_plain = parts and "\0" not in path and not {".", ".."} & set(parts)
    if not (is_plain and os.path.realpath(destination).startswith(f"{directory.rstrip('/')}/")):
        raise TsqError(f"{path!r} would not be within {directory}; nothing was copied")
    return destination


def _save(pieces: Iterator[bytes], destination: str) -> str | None:
    """Return where a different file of that name has gone. A copy that is cut off is deleted."""
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    partial = os.path.join(os.path.dirname(destination), f".tsq-{os.urandom(6).hex()}")
    try:
        with open(partial, "xb") as file:
            file.writelines(pieces)
        earlier = None
        if os.path.isfile(destination) and not filecmp.cmp(partial, destination, shallow=False):
            names = (f"{destination}.~{number}~" for number in itertools.count(1))
            earlier = next(name for name in names if not os.path.lexists(name))
            os.rename(destination, earlier)
        os.rename(partial, destination)
        return earlier
    finally:
        files.remove(partial)


def fetch(home: Place, listed: Sequence[Mapping[str, Any]], to: str) -> list[dict[str, Any]]:
    """Return the rows of the files, each with the path of its `copy` unless it is gone."""
    directory = os.path.realpath(os.path.expanduser(to))
    cwd = str(link.call(home, "directory_of", job=listed[0]["id"])) if listed else ""
    rows: list[dict[str, Any]] = [{**file, "copy": None, "replaced": None} for file in listed]
    for row in rows:
        if row["state"] != "gone":
            row["copy"] = _destination(directory, row["path"], cwd)
    for row in rows:
        try:
            if row["copy"]:
                pieces = link.stream(home, "content", job=row["id"], path=row["path"])
                row["replaced"] = _save(pieces, row["copy"])
        except OSError as error:
            raise TsqError(f"cannot write {row['copy']}: {error.strerror}") from None
    return rows
