"""What can be told of a shell script from its command and its text."""

import posixpath
import re
from collections.abc import Sequence

from tsq.core.job.stopping import SHELLS
from tsq.core.shell.commands import commands_in, commands_of_line, tokens_of_line

# A test with no variable, substitution or file in it always gives the same answer.
_ALWAYS = re.compile(r"true|:|false|sleep .*|\[+ [\w\s=!]*(-(eq|ne|lt|gt) \d+ )?\]+|\(\( ?1 ?\)\)")


def place_of_script(argv: Sequence[str]) -> int | None:
    """Return which word is the script, in a command such as `nohup bash -e run.sh`."""
    for place, word in enumerate(argv):
        if posixpath.basename(word) in SHELLS:
            rest = enumerate(argv[place + 1 :], start=place + 1)
            for script_at, each in rest:
                if re.fullmatch(r"-[a-z]*c", each):
                    return None
                if re.fullmatch(r"[-+][a-z]*[oO]", each):
                    next(rest, None)  # It is that option's value.
                elif not each.startswith(("-", "+")):
                    return script_at
        if word.endswith(".py"):
            break
    return None


def interpreter_of(text: str) -> list[str] | None:
    """Return the words of a script's `#!` line, or None if that names no shell."""
    words = text.partition("\n")[0].removeprefix("#!").split() if text.startswith("#!") else []
    return words if any(posixpath.basename(word) in SHELLS for word in words) else None


def sleeps_of_endless_loops(text: str) -> set[str]:
    """Return how long the script's endless loops sleep, by which their shells can be told.

    For a time that is not plain, it has "*". A loop with a `break` or an `exit` is not endless.
    """
    tokens = tokens_of_line(text)
    found = set()
    loops = []  # Where each loop that is still open began.
    for place, token in enumerate(tokens):
        if token.text in ("while", "until", "for"):
            loops.append(place)
        elif token.text == "done" and loops:
            loop = tokens[loops.pop() : place]
            commands = [[word.text for word in each.words] for each in commands_in(loop)]
            condition, *_ = commands or [[]]
            may_end = any(words[:1] in (["break"], ["exit"], ["return"]) for words in commands)
            if _ALWAYS.fullmatch(" ".join(condition)) and not may_end:
                times = (" ".join(words[1:]) for words in commands if words[:1] == ["sleep"])
                found |= {"*" if "$" in each else each for each in times}
    return found


def stops_its_background(text: str) -> bool:
    """Return whether a script kills something after the last that it has put in the background."""
    kills_at_the_end = False
    for command in commands_of_line(text):
        if command.program == "trap" and any("kill" in word.text for word in command.words):
            return True
        if command.then == "&":
            kills_at_the_end = False
        elif command.program in ("kill", "pkill", "killall"):
            kills_at_the_end = True
    return kills_at_the_end


def files_appended_to(text: str) -> set[str]:
    """Return the plain names that follow a `>>` or a `tee -a`."""
    return set(re.findall(r"""(?:>>|\btee +-a )\s*["']?([\w.+/-]+)(?=["'\s;&|)]|$)""", text))
