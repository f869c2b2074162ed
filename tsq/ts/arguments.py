"""Reads a task-spooler command line. The two dialects differ on -g, -d and -D."""

import getopt
import re
from typing import NamedTuple

from tsq.core.errors import TsqError

# Flags whose value may be left out, but only at the very end of the line.
_OPTIONAL = "tcopiswkruSaFMg"
_ABSENT = "\0"
_SHORT = "lCKhVfnEBdmt:c:o:p:i:s:w:k:r:u:S:U:L:N:D:"
_FORK_SHORT = _SHORT + "TRqza:F:M:g:G:O:W:"
_FORK_LONG = {
    "count_running": "-R",
    "last_queue_id": "-q",
    "get_label=": "-a",
    "full_cmd=": "-F",
    "serialize=": "-M",
    "gpus=": "-G",
    "gpu_indices=": "-g",
    "version": "-V",
}
_FORK_LONG_ONLY = (
    *("getenv=", "setenv=", "unsetenv=", "get_logdir", "set_logdir="),
    *("get_gpu_free_perc", "set_gpu_free_perc="),
)
_SUBMISSION = {f"-{letter}" for letter in "fnEBdmzLNDWGOg"}


class Call(NamedTuple):
    fork: bool
    action: str  # A flag, or "add".
    value: str | None
    flags: dict[str, str]  # Those that shape a submission.
    command: list[str]


def number(word: str) -> int:
    """As C's atoi reads it, since scripts rely on that."""
    match = re.match(r"\s*[-+]?[0-9]{1,15}", word)
    return int(match[0]) if match else 0


def _split(words: list[str], fork: bool) -> tuple[list[tuple[str, str]], list[str]]:
    short = _FORK_SHORT if fork else _SHORT + "g"
    long = ["home", *((*_FORK_LONG, *_FORK_LONG_ONLY) if fork else ())]
    try:
        return getopt.getopt(words, short, long)
    except getopt.GetoptError as error:
        letter = _FORK_LONG.get(f"{error.opt}=", f"-{error.opt}")[1:]
        if "requires argument" in error.msg and len(letter) == 1 and letter in _OPTIONAL:
            return getopt.getopt([*words, _ABSENT], short, long)
        raise TsqError(f"Wrong usage: {error.msg}; see -h.") from None


def parse(words: list[str], fork: bool) -> Call:
    pairs, command = _split(words, fork)
    aliases = {f"--{name.rstrip('=')}": flag for name, flag in _FORK_LONG.items()}
    action, value, flags = "-l", None, dict[str, str]()
    for flag, given in pairs:
        flag = aliases.get(flag, flag)
        if flag == "-g" and not fork:
            flag = "-z"
        if flag not in _SUBMISSION or given == _ABSENT:
            action, value = flag, None if given == _ABSENT else given
        else:
            flags.pop(flag, None)  # Of -d, -D and -W the last one counts, so order matters.
            flags[flag] = given
    return Call(
        fork, "add" if command and action in ("-l", "-M") else action, value, flags, command
    )
