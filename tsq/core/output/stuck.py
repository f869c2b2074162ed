"""Tells a job that died inside from one that printed an error and went on."""

import re
from collections.abc import Sequence

from tsq.core.output import rules
from tsq.core.output.errors import Caught, ErrorReader
from tsq.core.output.fatal import is_fatal_line, signs_in

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d|(?<!\d)\d+:\d\d(?::\d\d)?(?:[.,]\d+)?")
_NUMBER = re.compile(r"\d+")
# More new lines than this after an error is work going on, not a traceback's end.
_RECOVERY_LINES = 200


class StuckWatch:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._reader = ErrorReader()
        self._error: str | None = None
        self._seen: set[str] = set()
        self._last_news = 0.0

    def read(self, lines: Sequence[str], now: float) -> None:
        if self._error is None and not signs_in(lines):
            return
        for line in lines:
            if (found := self._reader.read(line)) and self._error is None:
                is_uncaught = found.traceback and found.traceback.caught is Caught.NO
                if is_uncaught or is_fatal_line(found):
                    self._error = found.words
                    self._seen.clear()
            if self._error is None:
                continue
            # A counter in a complaint is repetition; in any other line it is progress.
            is_complaint = rules.COMPLAINS.search(line) or re.search(r"\b[WE]\d{4} ", line)
            gist = (_NUMBER if is_complaint else _TIMESTAMP).sub("", line)
            if gist not in self._seen:
                self._seen.add(gist)
                self._last_news = now
            if len(self._seen) > _RECOVERY_LINES:
                self._error = None

    def verdict(self, now: float) -> str | None:
        if self._error and now - self._last_news >= self._patience:
            return f"looks stuck: nothing new since {self._error}"
        return None
