"""Finds the files to which shell text sends its programs' output, as far as the text tells."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tsq.core.shell.commands import commands_of_line, unquoted

_TO_A_FILE = re.compile(r"[12&]?>[>|]?")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_NOT_KNOWN_YET = re.compile(r"[$`*?]")
# A script writes these for its program to read.
_INPUTS = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".conf", ".env", ".py", ".sh")


class Redirection(NamedTuple):
    path: str
    appends: bool


def _path(word: str, variables: Mapping[str, str]) -> str | None:
    text = _VARIABLE.sub(lambda found: variables.get(found[1] or found[2], "$"), unquoted(word))
    if word.startswith("~/"):
        text = variables.get("HOME", "$") + text[1:]
    return None if _NOT_KNOWN_YET.search(text) else text


def redirections_in(text: str, cwd: str, env: Mapping[str, str]) -> Iterator[Redirection]:
    """Yield absolute paths. It stops at a `cd` that it cannot follow."""
    variables = dict(env)
    for command in commands_of_line(text) if ">" in text else ():
        for operator, word in command.redirections:
            path = _path(word, variables) if _TO_A_FILE.fullmatch(operator) else None
            if path and not path.endswith(_INPUTS):
                yield Redirection(posixpath.join(cwd, path), appends=operator.endswith(">>"))
        for assignment in command.variables_set:
            name, _, value = assignment.text.partition("=")
            variables[name] = _path(value, variables) or "$"
        if command.program in ("cd", "pushd", "popd"):
            directory = _path(command.words[-1].text, variables) if command.words[1:] else None
            if directory is None or command.is_in_a_subshell:
                return
            cwd = posixpath.join(cwd, directory)
