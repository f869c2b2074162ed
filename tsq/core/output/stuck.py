"""Tells a job that died inside from one that printed an error and went on."""

import re
from collections.abc import Sequence

from tsq.core.output.diagnosis import FATAL, diagnose, shorten

_FATAL = re.compile(FATAL)
_COMPLAINT = re.compile(
    r"Error\b|\b[WE]\d{4} |(?i:\b(?:error\b(?![ =:]+\d*\.\d)|warn|fail|retry|timed? ?out|waiting))"
)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d|\d+:\d\d(?::\d\d)?(?:[.,]\d+)?")
_NUMBER = re.compile(r"\d+")
# More new lines than this after an error is work going on, not a traceback's end.
_RECOVERY_LINES = 200


class StuckWatch:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._error: str | None = None
        self._seen: set[str] = set()
        self._last_news = 0.0

    def read(self, lines: Sequence[str], now: float) -> None:
        for position, line in enumerate(lines):
            if self._error is None and _FATAL.search(line):
                finding = diagnose(lines[position : position + _RECOVERY_LINES])
                self._error = finding.line if finding else shorten(line)
                self._seen.clear()
            if self._error is None:
                continue
            # A counter in a complaint is repetition; in any other line it is progress.
            gist = (_NUMBER if _COMPLAINT.search(line) else _TIMESTAMP).sub("", line)
            if gist not in self._seen:
                self._seen.add(gist)
                self._last_news = now
            if len(self._seen) > _RECOVERY_LINES:
                self._error = None

    def verdict(self, now: float) -> str | None:
        if self._error and now - self._last_news >= self._patience:
            return f"looks stuck: nothing new since {self._error}"
        return None
