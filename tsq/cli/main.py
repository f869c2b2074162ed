"""The entry point."""

from __future__ import annotations

import gc
import os
import sys

from tsq import console
from tsq.cli import grammar
from tsq.core.errors import UsageError, WaitTimeout


def _dispatch(words: list[str]) -> int:
    if "_TSQ_COMPLETE" not in os.environ and (found := grammar.find(words)):
        return grammar.call(*found)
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
    gc.set_threshold(50_000)  # Importing makes many objects and no garbage.
    status = console.run_command(lambda: _dispatch(sys.argv[1:]), _fail)
    gc.freeze()  # Spares the collections with which Python would end.
    return status
