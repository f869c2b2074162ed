"""`tsq tail`."""

import sys

from tsq import console
from tsq.client import logs
from tsq.home.paths import Home


def tail(job: str | None, lines: int = 10, follow: bool | None = None) -> int:
    follow = sys.stdout.isatty() if follow is None else follow
    console.copy_out(logs.tail(Home(), job, lines, follow, console.say))
    return 0
