"""Looks for a user's pattern in output that comes in pieces."""

import codecs
import math
import re
import signal

from tsq.core.output.fatal import PATIENCE
from tsq.core.output.lines import shorten, without_escapes

# A match may reach back into so many characters of earlier output.
_OVERLAP = 4096
# Of a matching line, at most so many characters before the match are quoted.
_QUOTED_BEFORE_MATCH = 100
_SEARCH_SECONDS = 0.5
# A pattern is given up after so many searches that ran out of time.
_MOST_SLOW_SEARCHES = 3


class _TooSlow(Exception):
    pass


def _search(pattern: re.Pattern[str], text: str, start: int) -> re.Match[str] | None:
    """Search the text from `start`, and raise _TooSlow if that takes too long.

    `re` checks for signals as it goes, so an alarm can end a search that would take years.
    """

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
    """Searches a job's output for the pattern of one flag, such as `--fail-on` or `--ready`.

    A match at the very end of a piece is provisional: `loss 1$` matches "loss 1", but the next
    piece may make that "loss 10". Such a match counts only after a while with no more output.
    """

    def __init__(self, flag: str, source: str) -> None:
        self._flag = flag
        self._pattern = re.compile(source, re.MULTILINE)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._earlier = "\n"
        self._slow_searches = 0
        self.line: str | None = None  # The line that matches.
        self.matched_at = math.inf  # When the match counts. A provisional one's is yet to come.
        self.warning: str | None = None

    def read(self, data: bytes, now: float) -> None:
        """Search the next piece of output, unless a match counts already."""
        if self.matched_at <= now or self._slow_searches >= _MOST_SLOW_SEARCHES:
            return
        text = without_escapes(self._earlier + self._decoder.decode(data)).replace("\r", "\n")
        self._earlier = text[-_OVERLAP:]
        self.line, self.matched_at = None, math.inf
        try:
            # From the second character, so that ^ does not match where the overlap was cut.
            match = _search(self._pattern, text, start=1)
            if match is None:
                return
            is_final = self._is_final(match, text)
        except _TooSlow:
            self._slow_searches += 1
            self.warning = f"{self._flag} is too slow a pattern, so some output went unchecked"
            return
        line_start = text.rfind("\n", 0, match.start() + 1) + 1
        quote_start = max(line_start, match.start() - _QUOTED_BEFORE_MATCH)
        self.line = shorten(text[quote_start:].partition("\n")[0])
        self.matched_at = now if is_final else now + PATIENCE

    def _is_final(self, match: re.Match[str], text: str) -> bool:
        """Return whether the pattern would still match if the text's last word went on."""
        if match.end() < len(text):
            return True
        return _search(self._pattern, text + "_", match.start()) is not None
