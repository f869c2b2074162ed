"""Turns the client's plain answers into what `Queue` returns.

`tsq add` loads this module, so each function imports what only it needs.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

    from tsq.api.tuples import LogLine, Removed


def removed(removal: Mapping[str, Any]) -> Removed:
    from tsq.api.tuples import Removed

    return Removed(removal["ids"], removal["kept"])


def log_lines(found: Iterator[Mapping[str, Any]]) -> Iterator[LogLine]:
    from tsq.api.tuples import LogLine

    return (LogLine(line["id"], line["params"], line["line"]) for line in found)


def bytes_in(pieces: Iterator[bytes | str], say: Callable[[str], object] | None) -> Iterator[bytes]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        elif say:
            say(piece)
