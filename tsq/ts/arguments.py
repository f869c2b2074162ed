"""Reads a task-spooler command line. The two dialects differ on -g, -d and -D."""

import getopt
import re
from typing import NamedTuple

from tsq.core.errors import TsqError

# Flags whose value may be left out, but only at the very end of the line.
_OPTIONAL = "tcopiswkruSaFMg"
_ABSENT = "\0"  # Stands in for such a value. No real argument can hold this character.
# The flags, as getopt takes them.
_SHORT = "lCKhVfnEBdmt:c:o:p:i:s:w:k:r:u:S:U:L:N:D:"
_FORK_SHORT = _SHORT + "TRqza:F:M:g:G:O:W:"
_FORK_LONG = {  # Each with the short flag that it stands for.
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
# The flags that shape a submission. Any other is an action.
_SUBMISSION = {f"-{letter}" for letter in "fnEBdmzLNDWGOg"}


class Call(NamedTuple):
    """A command line, once it has been read."""

    fork: bool  # It is in the GPU fork's dialect.
    action: str  # A flag, or "add".
    value: str | None  # The action's.
    flags: dict[str, str]  # Those that shape a submission.
    command: list[str]


def number(word: str) -> int:
    """Read a number as C's atoi does, since scripts rely on that: `3x` is 3, and `x` is 0."""
    match = re.match(r"\s*[-+]?[0-9]{1,15}", word)
    return int(match[0]) if match else 0


def _split(words: list[str], fork: bool) -> tuple[list[tuple[str, str]], list[str]]:
    """Return each flag with its value, and then the words of the command."""
    if fork:
        short, long = _FORK_SHORT, ["home", *_FORK_LONG, *_FORK_LONG_ONLY]
    else:
        short, long = _SHORT + "g", ["home"]
    try:
        return getopt.getopt(words, short, long)
    except getopt.GetoptError as error:
        letter = _FORK_LONG.get(f"{error.opt}=", f"-{error.opt}").removeprefix("-")
        if "requires argument" in error.msg and len(letter) == 1 and letter in _OPTIONAL:
            return getopt.getopt([*words, _ABSENT], short, long)
        raise TsqError(f"Wrong usage: {error.msg}; see -h.") from None


def parse(words: list[str], fork: bool) -> Call:
    """Read a command line. Of several actions, the last one counts."""
    pairs, command = _split(words, fork)
    aliases = {f"--{name.rstrip('=')}": flag for name, flag in _FORK_LONG.items()}
    action = "-l"
    value = None
    flags: dict[str, str] = {}
    for typed, given in pairs:
        flag = aliases.get(typed, typed)
        if flag == "-g" and not fork:  # Debian's -g asks for gzip, which the fork calls -z.
            flag = "-z"
        if given == _ABSENT:
            action, value = flag, None
        elif flag not in _SUBMISSION:
            action, value = flag, given
        else:
            flags.pop(flag, None)  # Of -d, -D and -W the last one counts, so order matters.
            flags[flag] = given
    if command and action in ("-l", "-M"):
        action = "add"
    return Call(fork, action, value, flags, command)
