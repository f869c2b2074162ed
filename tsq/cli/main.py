"""The entry point.

Importing typer takes ten times as long as starting Python. So a plain `add`, `list` or `tail ID`
goes straight to the function that typer would call. Anything unusual is left to typer.
"""

from __future__ import annotations

import os
import sys

from tsq import console
from tsq.core.errors import UsageError, WaitTimeout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def parse_plain_add(words: list[str]) -> tuple[list[str], dict[str, Any]] | None:
    from tsq.core.parse.options import OPTIONS

    flags = {flag: option for option in OPTIONS.values() for flag in option.flags}
    given: dict[str, Any] = {}
    words = list(words)
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
        else:
            flag, equals, value = word[:2], word[2:], word[2:]
        option = flags.get(flag)
        if option is None or (bool(equals) if not option.metavar else not (equals or words)):
            return None
        if not option.metavar:
            given[option.name] = True
        elif option.repeats:
            given.setdefault(option.name, []).append(value if equals else words.pop(0))
        else:
            given[option.name] = value if equals else words.pop(0)
    return words, given


def _dispatch(words: list[str]) -> int:
    if "_TSQ_COMPLETE" not in os.environ:
        if words[:1] == ["add"] and (plain := parse_plain_add(words[1:])):
            from tsq.cli.add import add

            return add(*plain)
        if words in ([], ["list"], ["ls"], ["status"]):
            from tsq.cli.listing import print_overview

            return print_overview()
        if len(words) == 2 and words[0] == "tail" and not words[1].startswith("-"):
            from tsq.cli.tail import tail

            return tail(words[1])
    from tsq.cli.app import run

    return run(words)


def _fail(error: Exception) -> int:
    console.say(error)
    if isinstance(error, UsageError):
        return 2
    if isinstance(error, WaitTimeout):
        return 124
    if sys.argv[1:2] == ["grep"]:  # Its 1 means that nothing matched.
        return 2
    # These two pass on a job's own status, so tsq's failure needs one that jobs rarely use.
    return 125 if sys.argv[1:2] in (["wait"], ["run"]) else 1


def main() -> int:
    return console.run_command(lambda: _dispatch(sys.argv[1:]), _fail)
