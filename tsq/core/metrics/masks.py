"""Blanks out what loggers and progress bars put on a line. All that is left keeps its place."""

import re
from typing import NamedTuple

from tsq.core.output import meter_patterns

_PREFIX_WITHIN = 160
# The numbers in these lines are about something that went wrong, or are source code.
_TROUBLE = re.compile(
    # `UserWarning: num_workers=0 is slow`, or `KeyError: 3`
    r"(?:Warning|Exception)\b|[a-z]Error\b(?![ :=]+[-.\d]*\.\d)"
    # A logger's level, and glog's `W1225 09:00:00` or Optuna's `[W 2026-`
    r"|\bWARN(?:ING)?\b|(?i:\[warn(?:ing)?\]|\bwarning:)"
    r"|\b(?:ERROR|CRITICAL|FATAL)\b(?![ :=]+[.\d])"
    r"|^(?:\[rank\d+\]: ?)?\[?[WE] ?\d{4}[ -]"
    # Source code in rich's traceback: `│ ❱  12 lr = 0.1`
    r"|│ [❱ ] +\d+ "
    # A command that the shell echoes: `+ python train.py acc=1`
    r"|^\++ (?!-)"
)
# `[rank0]:   File "train.py", line 3`
_FRAME = re.compile(r'^\s*(?:\[rank\d+\]: +)?File "')

# A prefix ends with the last of these, and takes in the brackets and dashes that follow it.
_END_OF_A_PREFIX = re.compile(
    r"(?:\b(?:INFO|DEBUG|NOTICE)\b(?::[\w.]+:)?|\[(?i:info)\]"
    r"|(?<![\w:])(?<!ETA: )(?<!eta: )\d\d:\d\d:\d\d(?:[.,:]\d+)?(?:Z| [AP]M| \d{4})?"
    r"|\[(?:rank|default)\d+\]|\([^()]{1,80} pid=\d+[^()]{0,60}\)|<std(?:out|err)>|^wandb(?=:)"
    r"|(?<= - )\w{1,30}(?:\.\w{1,40}){1,6}(?= - )"
    r"|[\w./-]{1,80}\.(?:py|cpp|cc|h)[:(]\d+\)?(?::\w+)?)"
    r"[\]):]{0,2}(?: {1,5}[-|>]{1,2}(?= )| {0,3}[:>])? ?"
)
_BEGINS_THE_CONTENT = re.compile(r"(?i)epoch\W+\d|step\W+\d|iter\w*\W+\d|[a-z][:=] ?-?\d+\.\d")

# What follows the blocks of a bar: `[00:04<00:05,  9.91it/s,` or `0s 5ms/step -`
_TIMES_OF_A_BAR = re.compile(
    r"(?:[━─╸╺=>.\] ]{0,300})(?:\[?[\d:<?]{4,20}(?: • [-\d:]+)?,? *)?"
    r"(?:(?:- )?(?:ETA: )?[\d.:?]+(?:[mu]?s|it/s|s/\w+|[mu]s/\w+|\w{1,8}/s)\]?,? *){0,3}"
)


class Masked(NamedTuple):
    text: str
    start: int  # That of its content, after any prefix.
    bar: re.Match[str] | None = None


def is_trouble(shape: str) -> bool:
    return bool(_TROUBLE.search(shape))


def is_a_frame(shape: str) -> bool:
    """Return whether this line of a traceback names a file, so that the next one is source code."""
    return bool(_FRAME.match(shape))


def blanked(text: str, start: int, end: int) -> str:
    return text[:start] + " " * (end - start) + text[end:]


def _length_of_prefix(shape: str) -> int:
    length = 0
    for match in _END_OF_A_PREFIX.finditer(shape, 0, _PREFIX_WITHIN):
        if _BEGINS_THE_CONTENT.search(shape, length, match.start() + 1):
            break  # It is a time that the job itself prints, after a figure or a counter.
        length = match.end()
    return length


def masked(shape: str) -> Masked:
    bar = next(filter(None, (each.search(shape) for each in meter_patterns.BARS)), None)
    start = _length_of_prefix(shape[: bar.start()] if bar else shape)
    text = blanked(shape, 0, start)
    if bar:
        times = _TIMES_OF_A_BAR.match(shape, bar.end())
        text = blanked(text, bar.start(), times.end() if times else bar.end())
    return Masked(text, start, bar)
