"""A line on stderr that is drawn again in place, for a command that waits."""

import os
import sys

from tsq import console
from tsq.cli import table

_CLEAR_TO_END_OF_LINE = "\x1b[K"


def is_possible() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def draw(line: str) -> None:
    width = console.terminal_width(sys.stderr.fileno()) or console.USUAL_WIDTH
    clipped = table.clip(line, width - 1)  # A full line would wrap.
    print(f"\r{clipped}{_CLEAR_TO_END_OF_LINE}", end="", file=sys.stderr, flush=True)


def clear() -> None:
    if is_possible():
        draw("")
