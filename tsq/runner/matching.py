"""Looks for a user's pattern in output that comes in pieces."""

import codecs
import math
import re
import signal

from tsq.core.output.fatal import PATIENCE
from tsq.core.output.lines import shorten, without_escapes

# How much earlier output a match may reach back into.
_OVERLAP = 4096
_SEARCH_SECONDS = 0.5
_SLOW_SEARCHES = 3


class _TooSlow(Exception):
    pass


def _search(pattern: re.Pattern[str], text: str, start: int) -> re.Match[str] | None:
    """`re` checks for signals as it goes, so an alarm can end a search that would take years."""

    def interrupt(*_: object) -> None:
        raise _TooSlow

    earlier = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, _SEARCH_SECONDS)
        try:
            return pattern.search(text, start)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.signal(signal.SIGALRM, earlier)


class Matcher:
    def __init__(self, flag: str, source: str) -> None:
        self._flag, self._pattern = flag, re.compile(source, re.MULTILINE)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._earlier = "\n"
        self._slow_searches = 0
        self.line: str | None = None
        self.matched_at = math.inf
        self.warning: str | None = None

    def read(self, data: bytes, now: float) -> None:
        if self.matched_at <= now or self._slow_searches >= _SLOW_SEARCHES:
            return
        text = without_escapes(self._earlier + self._decoder.decode(data)).replace("\r", "\n")
        self._earlier, self.line, self.matched_at = text[-_OVERLAP:], None, math.inf
        try:
            # From 1, so that ^ does not match where the overlap was cut.
            if not (match := _search(self._pattern, text, 1)):
                return
            # The end of a read is the end of a word or a line only if nothing more comes.
            is_sure = match.end() < len(text) or _search(self._pattern, text + "_", match.start())
        except _TooSlow:
            self._slow_searches += 1
            self.warning = f"{self._flag} is too slow a pattern, so some output went unchecked"
            return
        start = text.rfind("\n", 0, match.start() + 1) + 1
        self.line = shorten(text[max(start, match.start() - 100) :].partition("\n")[0])
        self.matched_at = now if is_sure else now + PATIENCE
