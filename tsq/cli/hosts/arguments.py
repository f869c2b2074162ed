"""Reads a command line without running it."""

from typing import Any

from tsq.cli import grammar

FOR_SEVERAL = ("gpus", "list", "users", "results", "plot", "report", "wait", "top")


def command_in(words: list[str]) -> str:
    return grammar.ALIASES.get(words[0], words[0]) if words else "list"


def values_in(words: list[str]) -> dict[str, Any]:
    """Return the value of each of the command's parameters, or raise what is wrong with them."""
    if found := grammar.find(words):
        return found[1]
    from tsq.cli.app import read

    if not (values := read(words)):
        raise SystemExit  # It has printed the help.
    return values
