"""Reads progress from the tqdm-style bar that ends a log."""

import re
from typing import NamedTuple

_BAR = re.compile(
    r"(?P<percent>\d{1,3})%\|[^|\r\n]*\|"
    r"(?: *(?P<done>\d+)/(?P<total>\d+)(?= ))?"
    r"(?:[^\r\n\[]*\[[\d:]+<(?P<left>\d+(?::\d\d){1,2}))?"
)
_CURSOR_UP = "\x1b[A"


class Progress(NamedTuple):
    fraction: float
    seconds_left: int | None


def read_progress(tail: bytes) -> Progress | None:
    bars = []
    for frame in re.split(r"[\r\n]", tail.decode("utf-8", "replace")):
        if match := _BAR.search(frame):
            bars.append((frame.endswith(_CURSOR_UP), match))
    # An inner bar is drawn below the outer one, and moves the cursor back up.
    outer = [match for inner, match in bars if not inner]
    if not bars:
        return None
    bar = outer[-1] if outer else bars[-1][1]
    total = int(bar["total"] or 0)
    fraction = int(bar["done"]) / total if total else int(bar["percent"]) / 100
    left = None
    if bar["left"]:
        parts = reversed(bar["left"].split(":"))
        left = sum(int(part) * 60**power for power, part in enumerate(parts))
    return Progress(min(fraction, 1.0), left)
