"""The entry point of the `tsq` command."""

from __future__ import annotations

import gc
import os
import sys

from tsq import console
from tsq.api import link
from tsq.cli import grammar
from tsq.core.errors import UsageError, WaitTimeout


def _host_and_rest(words: list[str]) -> tuple[str | None, list[str]]:
    """Take `-H HOST` from before the command."""
    first = words[0] if words else ""
    if first in ("-H", "--host"):
        return (words[1], words[2:]) if len(words) > 1 else (None, words)
    for flag in ("--host=", "-H"):
        if first.startswith(flag):
            return first.removeprefix(flag), words[1:]
    return None, words


def _dispatch(words: list[str]) -> int:
    host, words = _host_and_rest(words)
    if host is None and words[:1] != ["api"] and "_TSQ_COMPLETE" not in os.environ:
        host = link.default_host()
    if not host:
        if link.default_host():
            os.environ["TSQ_HOST"] = ""
        return _run_here(words)
    from tsq.cli.hosts.routing import run_for

    return run_for(host, words, _run_here)


def _run_here(words: list[str]) -> int:
    """Run a command line, importing typer only if the quick parser cannot read it."""
    if "_TSQ_COMPLETE" not in os.environ and (found := grammar.find(words)):
        return grammar.call(*found)
    from tsq.cli.app import run

    return run(words)


def _fail(error: Exception) -> int:
    """Report an error, and return the exit status for it."""
    console.say(error)
    if isinstance(error, UsageError):
        return 2
    if isinstance(error, WaitTimeout):
        return 124  # As timeout(1) does.
    command = next(iter(_host_and_rest(sys.argv[1:])[1]), None)
    if command == "grep":  # Its 1 means that nothing matched.
        return 2
    if command in ("wait", "run", "exec"):
        return 125  # These pass on a job's own status, so tsq needs one that jobs rarely use.
    return 1


def main() -> int:
    gc.set_threshold(50_000)  # Importing makes many objects and no garbage.
    status = console.run_command(lambda: _dispatch(sys.argv[1:]), _fail)
    gc.freeze()  # Spares the collections with which Python would end.
    return status
