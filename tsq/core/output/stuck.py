"""Tells a job that hangs after a fatal error from one that printed the error and went on."""

import re
from collections.abc import Sequence

from tsq.core.output import cues
from tsq.core.output.errors import ErrorReader
from tsq.core.output.fatal import is_fatal_line, signs_in

# A date or a time of day: `2026-12-25`, or `09:00:01.5`
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d|(?<!\d)\d+:\d\d(?::\d\d)?(?:[.,]\d+)?")
_NUMBER = re.compile(r"\d+")
# glog starts a warning or an error with its level and date: `W1225 `
_GLOG_COMPLAINT = re.compile(r"\b[WE]\d{4} ")
# More new lines than this after an error are work going on, not the rest of a traceback.
_RECOVERY_LINES = 200


def _gist(line: str) -> str:
    """Return a line without the parts that change when the job only repeats itself.

    A counter in a complaint, as in "retry 7", is repetition. In any other line it is progress.
    """
    if cues.COMPLAINS.search(line) or _GLOG_COMPLAINT.search(line):
        return _NUMBER.sub("", line)
    return _TIMESTAMP.sub("", line)


class StuckWatch:
    """Notices when a job prints a fatal error, and then nothing new for `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._reader = ErrorReader()
        self._error: str | None = None
        self._gists_since_error: set[str] = set()
        self._last_news_at = 0.0

    def read(self, lines: Sequence[str], now: float) -> None:
        """Take the plain lines that the job has printed since the last call."""
        if self._error is None and not signs_in(lines):
            return
        for line in lines:
            finding = self._reader.read(line)
            if self._error is None:
                if not (finding and (finding.ends_uncaught_traceback or is_fatal_line(finding))):
                    continue
                self._error = finding.words
                self._gists_since_error.clear()
            gist = _gist(line)
            if gist not in self._gists_since_error:
                self._gists_since_error.add(gist)
                self._last_news_at = now
            if len(self._gists_since_error) > _RECOVERY_LINES:
                self._error = None

    def verdict(self, now: float) -> str | None:
        """Return a warning for the user if the job looks stuck."""
        if self._error and now - self._last_news_at >= self._patience:
            return f"looks stuck: nothing new since {self._error}"
        return None
