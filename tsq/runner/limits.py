"""`--timeout`, `--stall`, `--fail-on` and `--fail-fast`."""

import codecs
import math
import re
import signal
import time

from tsq.core.job.record import Stop, Task
from tsq.core.output.diagnosis import FATAL, shorten
from tsq.core.slurm.translation import time_to_stop
from tsq.core.units import format_duration

# After a match, the job may finish its traceback and exit by itself.
_LAST_WORDS = 2.0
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


class Limits:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._began = time.monotonic()
        sources = {"--fail-on": task.fail_on, "--fail-fast": FATAL if task.fail_fast else ""}
        self._patterns = {
            flag: re.compile(source, re.MULTILINE) for flag, source in sources.items() if source
        }
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._earlier = "\n"
        self._slow_searches = 0
        self._matched_at = math.inf
        self.matched: Stop | None = None
        self.matched_flag: str | None = None
        self.warning: str | None = None

    def watch(self, data: memoryview) -> None:
        if self.matched or not self._patterns:
            return
        text = self._earlier + self._decoder.decode(bytes(data)).replace("\r", "\n")
        self._earlier = text[-_OVERLAP:]
        for flag, pattern in list(self._patterns.items()):
            try:
                # From 1, so that ^ does not match where the overlap was cut.
                match = _search(pattern, text, 1)
                # The end of a read is not the end of a line, or of a word.
                if (
                    match
                    and match.end() == len(text)
                    and not _search(pattern, text + "_", match.start())
                ):
                    match = None
            except _TooSlow:
                self._slow_searches += 1
                self.warning = f"{flag} is too slow a pattern, so some output went unchecked"
                if self._slow_searches >= _SLOW_SEARCHES:
                    del self._patterns[flag]
                continue
            if match:
                start = text.rfind("\n", 0, match.start() + 1) + 1
                line = text[max(start, match.start() - 100) :].partition("\n")[0]
                self.matched = Stop(f"output matched {flag}: {shorten(line)}", "fatal_output")
                self.matched_flag, self._matched_at = flag, time.monotonic()
                return

    def next_stop(self, last_output_at: float) -> tuple[float, Stop | None]:
        """The limit that will be reached first, and when, on the monotonic clock."""
        task = self._task
        stops = [(self._matched_at + _LAST_WORDS, self.matched)]
        if task.timeout:
            reason = f"reached its time limit of {format_duration(task.timeout)}"
            limit = task.timeout if task.is_local else time_to_stop(task)
            stops.append((self._began + limit, Stop(reason, "timeout")))
        if task.stall:
            reason = f"printed nothing for {format_duration(task.stall)}"
            stops.append((last_output_at + task.stall, Stop(reason, "stalled")))
        return min(stops, key=lambda each: each[0])
