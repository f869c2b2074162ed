"""The entry point of the `tsq` command."""

from __future__ import annotations

import gc
import os
import sys

from tsq import console
from tsq.cli import grammar
from tsq.core.errors import UsageError, WaitTimeout


def _dispatch(words: list[str]) -> int:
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
    command = sys.argv[1] if len(sys.argv) > 1 else None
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
