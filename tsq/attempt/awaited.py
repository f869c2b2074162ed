"""Lets a job say which other jobs it waits for, so that the daemon lends them its slots.

Whatever waits inside the job says so again at each look. So nothing has to take it back.
"""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence

from tsq.attempt.directory import Attempt
from tsq.home.paths import Home
from tsq.linux import files

_FILE = "awaited.json"
_MOST_IDS = 200
_HOLDS_FOR = 5  # Seconds. No wait looks more seldom than every two.


def enclosing(home: Home, env: Mapping[str, str] = os.environ) -> Attempt | None:
    """Return the attempt of this queue that a process with these variables is a part of, if any."""
    job, number = env.get("TSQ_JOB_ID", ""), env.get("TSQ_ATTEMPT", "")
    if not (job.isdecimal() and number.isdecimal()) or "TSQ_STATE" in env:  # Or it is a hook.
        return None
    attempt = Attempt(home, int(job), int(number))
    return attempt if env.get("TSQ_RESULT") == attempt.result_file else None


def write(attempt: Attempt, ids: Sequence[int]) -> None:
    with contextlib.suppress(OSError):
        files.write_json(f"{attempt.path}/{_FILE}", list(ids[:_MOST_IDS]))


def note(home: Home, ids: Sequence[int]) -> None:
    """If this process is a part of a job, record that the job waits for these."""
    if attempt := enclosing(home):
        write(attempt, ids)


def read(attempt: Attempt) -> list[int]:
    path = f"{attempt.path}/{_FILE}"
    try:
        is_current = abs(time.time() - os.stat(path).st_mtime) < _HOLDS_FOR
    except OSError:
        return []
    ids = files.read_json(path) if is_current else None
    return [job for job in ids if isinstance(job, int)] if isinstance(ids, list) else []
