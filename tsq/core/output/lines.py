"""Splits output into lines, and takes off what terminals, launchers and loggers put on them.

No reader sees more than `LONGEST` characters at a time, so that none takes more than linear time.
"""

import re
from typing import NamedTuple

from tsq.core.text import cut_to, inert

LONGEST = 2000
_SHOWN_WIDTH = 240
_SHOWN_BEFORE_CAUSE = 40
_MOST_PREFIXES = 4
_LEVEL_WITHIN = 160  # A logger names the level within so many characters of the line's start.

_LINE_BREAK = re.compile("[\r\n]")

_COLOUR_OR_CURSOR_CODE = r"\[[0-9;?]{0,40}[A-Za-z]"
_TITLE_OR_LINK_CODE = r"\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)"
_BACKSPACES = r"\x08+"
_ESCAPES = re.compile(rf"\x1b(?:{_COLOUR_OR_CURSOR_CODE}|{_TITLE_OR_LINK_CODE})|{_BACKSPACES}")

# A launcher's prefix, which says which process printed the line.
_PROCESS_PREFIX = re.compile(
    # torch: `[rank1]: `
    r"(?P<rank>\[(?:rank|default)\d+\]:) ?"
    # vLLM and Ray: `(EngineCore pid=9) `
    r"|\([^()]{1,80} pid=\d+[^()]{0,60}\) ?"
    # mpirun: `[1,0]<stderr>: `
    r"|\[\d+,\d+\]<std(?:out|err)>: ?"
    # srun --label: ` 3: `
    r"| {0,3}\d{1,4}: "
)

_DATE = r"\d{4}[-/]\d\d[-/]\d\d"
_TIME = r"\d\d:\d\d:\d{2,10}(?:[.,]\d+)?"
_FILE_AND_LINE = r"\S+:\d+"
# A logger's prefix. Each named group is the level, as that logger writes it.
_LOGGER_PREFIX = re.compile(
    # `ERROR 12-25 09:00:00 [core.py:70] `
    rf"(?P<vllm>[A-Z]{{4,8}}) \d\d-\d\d {_TIME} {_FILE_AND_LINE}\] ?"
    # `W1225 09:00:00.1 77 convert_frame.py:12] [0/0] `
    rf"|(?P<glog>[IWEF])\d{{4}} {_TIME} +\d+ {_FILE_AND_LINE}\] ?(?:\[\d+/\d+\w*\] )?"
    # `[E1225 09:00:00.1 ProcessGroupNCCL.cpp:6] `
    rf"|\[(?P<c10>[IWE])(?:\d+ {_TIME})? {_FILE_AND_LINE}\] ?"
    # `E cuda_dnn.cc:83] `
    rf"|(?P<tensorflow>[IWEF]) {_FILE_AND_LINE}\] ?"
    # `[W 2026-12-25 09:00:00,1] `, or just a time: `2026-12-25T09:00:00Z `
    rf"|\[?(?:(?P<optuna>[IWE]) )?{_DATE}[ T]{_TIME}Z?(?: TP\d+)?\]?:? ?"
    # The margin of an exception group: `    | `
    r"| {0,12}[|+] "
)
_REMARK_INITIALS = "DIW"  # Of the levels debug, info and warning.

# A level that is named further along: `train - INFO - saved`, or `a.py:1: UserWarning: slow`
_REMARK_LEVELS = (
    r"DEBUG|INFO|WARN|WARNING|[A-Za-z]{0,30}Warning(?=:)|(?:warning|Tip|Hint|Note)(?=:)"
)
_LEVEL = re.compile(rf"\b(?:(?P<remark>{_REMARK_LEVELS})|ERROR|CRITICAL|FATAL)\b")

# The end of a tqdm bar: `[00:04<00:05,  9.91it/s, loss=0.2]`
_ELAPSED_AND_LEFT = r"\d\d:[\d:]{2,8}(?:<[\d:?]{1,12})?"
_RATE = r"[\d.?]{1,12} ?\w{0,20}/\w{1,20}"
_END_OF_BAR = re.compile(rf"\[{_ELAPSED_AND_LEFT}, +{_RATE}[^\]]{{0,500}}\]")


class Line(NamedTuple):
    """A line of output without its prefixes, and what those prefixes said."""

    text: str  # It keeps its own indentation.
    source: str = ""  # The prefixes that say which process printed it.
    rank: str = ""  # Such as "[rank1]:".
    is_remark: bool = False  # A logger marked it as a warning, or as less than that.
    had_bar: bool = False  # A progress bar stood before it on the same line.
    is_error: bool = False  # A logger marked it as an error.


def clip(line: str) -> str:
    """Cut the middle out of a very long line, since an error may be at either end."""
    if len(line) <= LONGEST:
        return line
    half = LONGEST // 2
    return line[:half] + line[-half:]


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def plain(line: str) -> str:
    """Return the line as the patterns expect it: clipped, with no escape codes or end spaces."""
    return without_escapes(clip(line)).rstrip()


def lines_of(output: bytes) -> list[str]:
    """Return the plain lines that are not blank. Each redrawing of a line counts as a line."""
    lines = map(plain, _LINE_BREAK.split(output.decode("utf-8", "replace")))
    return [line for line in lines if line.strip()]


def end_of_whole_lines(data: bytes) -> int:
    """Return the offset just past the last line break, or 0 if there is none."""
    return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1


class Splitter:
    """Makes whole lines out of output that arrives in pieces. They keep their escape codes."""

    def __init__(self) -> None:
        self._rest = b""

    def split(self, data: bytes) -> list[str]:
        """Return the lines that this piece completes, and keep what follows them for later."""
        data = self._rest + data
        end = end_of_whole_lines(data)
        self._rest = data[end:]
        if len(self._rest) > 2 * LONGEST:
            self._rest = self._rest[:LONGEST] + self._rest[-LONGEST:]
        text = data[:end].decode("utf-8", "replace")
        return text.replace("\r", "\n").split("\n")[:-1]

    @property
    def unfinished(self) -> str:
        """The line that has no end yet. A progress bar has none until it is redrawn."""
        return self._rest.decode("utf-8", "replace")


def parse(text: str) -> Line:
    """Take any progress bar and prefixes off the start of a line that is `plain` already."""
    # On stderr, no newline comes between a bar and the message that interrupts it.
    bar = _END_OF_BAR.search(text)
    if bar:
        text = text[bar.end() :].lstrip()

    source = rank = level = ""
    for _ in range(_MOST_PREFIXES):
        if prefix := _PROCESS_PREFIX.match(text):
            source += prefix[0].strip()
            rank = prefix["rank"] or rank
        elif prefix := _LOGGER_PREFIX.match(text):
            if prefix.lastgroup:
                level = prefix[prefix.lastgroup]
        else:
            break
        text = text[prefix.end() :]

    is_remark = is_error = False
    if level:
        is_remark = level[0] in _REMARK_INITIALS
        is_error = not is_remark
    elif named_level := _LEVEL.search(text, 0, _LEVEL_WITHIN):
        is_remark = named_level["remark"] is not None
        is_error = not is_remark
    had_bar = bar is not None
    return Line(text, source, rank, is_remark, had_bar, is_error)


def shorten(line: str, cause_at: int = 0) -> str:
    """Make a line safe to print and short enough for a table.

    The text at the offset `cause_at` is kept, if need be by dropping the start of the line.
    """
    if len(line) > _SHOWN_WIDTH and cause_at > _SHOWN_WIDTH // 2:
        start_of_last_width = len(line) - (_SHOWN_WIDTH - 1)
        line = "…" + line[min(cause_at - _SHOWN_BEFORE_CAUSE, start_of_last_width) :]
    return cut_to(inert(line.strip()), _SHOWN_WIDTH)
