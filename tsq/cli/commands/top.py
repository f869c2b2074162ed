"""`tsq top`."""

import sys

from tsq.api.queue import LocalQueue
from tsq.core.errors import TsqError


def top() -> None:
    """Watch the GPUs, the queue, and a job's log and metric."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise TsqError("top needs a terminal; use tsq list in scripts")
    from tsq.cli.top.app import Top  # It loads Textual.

    Top(LocalQueue()).run()
