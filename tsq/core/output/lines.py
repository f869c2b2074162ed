"""Splits output into lines, and takes off what terminals, launchers and loggers put on them.

No reader sees more than `LONGEST` characters at a time, so that none takes more than linear time.
"""

import re
from typing import NamedTuple

from tsq.core.text import inert

LONGEST = 2000
_WIDTH = 240
_ESCAPES = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b]{0,500}(?:\x07|\x1b\\))|\x08+")
_PROCESS = re.compile(
    r"(?P<rank>\[(?:rank|default)\d+\]:) ?"  # torch
    r"|\([^()]{1,80} pid=\d+[^()]{0,60}\) ?"  # vLLM and Ray
    r"|\[\d+,\d+\]<std(?:out|err)>: ?"  # mpirun
    r"| {0,3}\d{1,4}: "  # srun --label
)
_TIME = r"\d\d:\d\d:\d{2,10}(?:[.,]\d+)?"
_LOGGER = re.compile(
    rf"(?P<vllm>[A-Z]{{4,8}}) \d\d-\d\d {_TIME} \S+:\d+\] ?"
    rf"|(?P<glog>[IWEF])\d{{4}} {_TIME} +\d+ \S+:\d+\] ?(?:\[\d+/\d+\w*\] )?"
    rf"|\[(?P<c10>[IWE])(?:\d+ {_TIME})? \S+:\d+\] ?"
    r"|(?P<tensorflow>[IWEF]) \S+:\d+\] ?"
    rf"|\[?(?:(?P<optuna>[IWE]) )?\d{{4}}[-/]\d\d[-/]\d\d[ T]{_TIME}Z?(?: TP\d+)?\]?:? ?"
    r"| {0,12}[|+] "  # An exception group's margin.
)
_LEVEL = re.compile(
    r"\b(?:(DEBUG|INFO|WARN|WARNING|[A-Za-z]{0,30}Warning(?=:)|(?:warning|Tip|Hint|Note)(?=:))"
    r"|ERROR|CRITICAL|FATAL)\b"
)
# stderr has no newline between a bar and what interrupts it.
_BAR = re.compile(
    r"\[\d\d:[\d:]{2,8}(?:<[\d:?]{1,12})?, +[\d.?]{1,12} ?\w{0,20}/\w{1,20}[^\]]{0,500}\]"
)


class Line(NamedTuple):
    text: str  # With its own indentation.
    source: str = ""  # Which process printed it, where a prefix says.
    rank: str = ""
    is_remark: bool = False  # A warning, or less.
    had_bar: bool = False
    is_error: bool = False  # By its logger's word.


def clip(line: str) -> str:
    """An error may be at either end of a long line."""
    return line if len(line) <= LONGEST else line[: LONGEST // 2] + line[-LONGEST // 2 :]


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def plain(line: str) -> str:
    return without_escapes(clip(line)).rstrip()


def lines_of(output: bytes) -> list[str]:
    """Each frame of a redrawn line is a line here."""
    lines = map(plain, re.split("[\r\n]", output.decode("utf-8", "replace")))
    return [line for line in lines if line.strip()]


class Splitter:
    """Whole lines out of pieces, with their escape codes. A bar has no end until it is redrawn."""

    def __init__(self) -> None:
        self._rest = b""

    def split(self, data: bytes) -> list[str]:
        data = self._rest + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        rest = data[end:]
        self._rest = rest if len(rest) <= 2 * LONGEST else rest[:LONGEST] + rest[-LONGEST:]
        return data[:end].decode("utf-8", "replace").replace("\r", "\n").split("\n")[:-1]

    @property
    def unfinished(self) -> str:
        return self._rest.decode("utf-8", "replace")


def parse(text: str) -> Line:
    """Of a line that is `plain` already."""
    source, rank, level = "", "", None
    if had_bar := bool(bar := _BAR.search(text)):
        assert bar
        text = text[bar.end() :].lstrip()
    for _ in range(4):
        if match := _PROCESS.match(text):
            source, rank = source + match[0].strip(), match["rank"] or rank
        elif match := _LOGGER.match(text):
            level = next(filter(None, match.groups()), level)
        else:
            break
        text = text[match.end() :]
    named = None if level else _LEVEL.search(text, 0, 160)
    is_remark = level[0] in "DIW" if level else bool(named and named[1])
    return Line(text, source, rank, is_remark, had_bar, bool(level or named) and not is_remark)


def shorten(line: str, cause_at: int = 0) -> str:
    """To a width that suits a table, keeping what stands at `cause_at`."""
    if len(line) > _WIDTH and cause_at > _WIDTH // 2:
        line = "…" + line[min(cause_at - _WIDTH // 6, len(line) - _WIDTH + 1) :]
    line = inert(line.strip())
    return line if len(line) <= _WIDTH else line[: _WIDTH - 1] + "…"
