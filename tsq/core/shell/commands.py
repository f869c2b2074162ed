"""Finds the simple commands in shell text, such as `cd x` and `make` in `cd x && make`."""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tsq.core.job.stopping import SHELLS
from tsq.core.shell.scanner import Kind, Scanner, Token, Unclosed

# Another command may follow one of these at once.
RESERVED = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac"}
RESERVED |= {"{", "}", "!", "time"}
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[[^]]*\])?\+?=", re.ASCII)
# The builtins whose arguments are assignments.
DECLARERS = {"export", "declare", "typeset", "readonly", "local"}
# Assignments may follow these, as they may begin a command.
_PREFIXES = {"env", "nohup", "setsid", "nice", "sudo", "exec", "srun", *DECLARERS}


class Command(NamedTuple):
    words: list[Token]  # Without reserved words before it, and without its redirections.
    redirections: list[tuple[str, str]]  # Each operator with its target.
    end: int
    then: str  # The operator that follows it, or "" at the end of a line.
    is_in_a_subshell: bool

    @property
    def program(self) -> str:
        """Its first word that is no assignment, or "" if it only sets variables."""
        return next((word.text for word in self.words if not ASSIGNMENT.match(word.text)), "")

    @property
    def variables_set(self) -> list[Token]:
        """The assignments that outlast it, unlike those before a program."""
        if self.program and self.program not in DECLARERS:
            return []
        return [word for word in self.words if ASSIGNMENT.match(word.text)]


def commands_in(tokens: Iterable[Token]) -> Iterator[Command]:
    words: list[Token] = []
    redirections: list[tuple[str, str]] = []
    operator = ""  # That of a redirection whose target is to come.
    end = depth = 0
    for token in tokens:
        if token.kind in (Kind.OPERATOR, Kind.NEWLINE):
            then = token.text if token.kind is Kind.OPERATOR else ""
            if words or redirections:
                yield Command(words, redirections, end, then, depth > 0)
            words, redirections = [], []
            depth = max(0, depth + {"(": 1, ")": -1}.get(then, 0))
        elif token.kind is Kind.REDIRECTION:
            operator = token.text
        elif token.kind is Kind.WORD:
            end = token.end
            if operator:
                redirections.append((operator, token.text))
                operator = ""
            elif words or token.text not in RESERVED:
                words.append(token)
    if words or redirections:
        yield Command(words, redirections, end, "", depth > 0)


def tokens_of_line(line: str) -> list[Token]:
    """Return the tokens as far as they can be read. bash will say what is wrong with the rest."""
    tokens = []
    with contextlib.suppress(Unclosed):
        for token in Scanner(line).tokens():
            tokens.append(token)
    return tokens


def commands_of_line(line: str) -> list[Command]:
    return list(commands_in(tokens_of_line(line)))


def unquoted(word: str) -> str:
    """Return a word without its quotes. Its expansions stay as they are."""
    if not re.search(r"""['"\\]""", word):
        return word
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def places_that_set(start: str, words: Sequence[str]) -> Iterator[int]:
    """Yield the place of each word that begins as in `NAME=`, and is no argument of a program."""
    may_assign = True
    for place, word in enumerate(words):
        is_being_unset = words[place - 1 : place] == ["-u"]  # As in `env -u NAME`.
        if ASSIGNMENT.match(word):
            if may_assign and word.startswith(start):
                yield place
        elif word.endswith((".py", ".sh")):  # The rest are the script's own arguments.
            return
        elif not word.startswith("-") and not is_being_unset:
            may_assign = posixpath.basename(word) in _PREFIXES


def place_of_line(argv: Sequence[str]) -> int | None:
    """Return which word is the shell line, in a command such as `nohup sh -ec LINE`."""
    has_met_a_shell = False
    for place, word in enumerate(argv[:-1], start=1):
        has_met_a_shell |= posixpath.basename(word) in SHELLS
        if has_met_a_shell and re.fullmatch(r"-[a-z]*c", word):
            return place
        if word.endswith((".py", ".sh")):  # The rest are the script's own arguments.
            return None
    return None


def simple_commands(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the words of a command, and of each command in any shell line that it runs."""
    place = place_of_line(argv)
    if place is None:
        yield argv
        return
    yield argv[:place]
    for command in commands_of_line(argv[place]):
        yield from simple_commands([unquoted(word.text) for word in command.words])
