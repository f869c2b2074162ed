"""Shows whether two attempts that overlap in time write one file.

Before it writes, each leaves an empty file named `JOB.ATTEMPT` in a directory for that path. All
times here are those of files in the queue, so the clocks of a cluster's nodes do not matter.
"""

import contextlib
import math
import os

from tsq.attempt.directory import Attempt
from tsq.home.paths import Home
from tsq.linux import files
from tsq.runner.site import tsq_track


def _modified(path: str, default: float) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return default


class Claims:
    def __init__(self, home: Home, job: int, attempt: int) -> None:
        self._attempt = Attempt(home, job, attempt)
        self._name = f"{job}.{attempt}"

    def _directory(self, path: str) -> str:
        return tsq_track.claims_on(path, self._attempt.home.path)

    def _ended_at(self, name: str) -> float:
        """Return when an attempt ended. One that was removed has ended long ago."""
        job, _, number = name.partition(".")
        directory = f"{self._attempt.home.job(int(job))}/{number}"
        is_there = os.path.isdir(directory)
        return _modified(f"{directory}/result.json", math.inf if is_there else -math.inf)

    def _others(self, path: str) -> dict[str, float]:
        """Return when each other claimant of a file has ended, by its name."""
        try:
            names = os.listdir(self._directory(path))
        except OSError:
            return {}
        others = (name for name in names if name != self._name and name[:1].isdigit())
        return {name: self._ended_at(name) for name in others}

    def make(self, path: str) -> None:
        with contextlib.suppress(OSError):
            tsq_track.claim(path, self._attempt.path)

    def rival(self, path: str) -> int | None:
        """Return another job that has written this file since this one began to."""
        since = _modified(f"{self._directory(path)}/{self._name}", math.inf)
        jobs = [
            int(name.partition(".")[0]) for name, end in self._others(path).items() if end > since
        ]
        return min(jobs, default=None)

    def give_up(self, path: str) -> None:
        """Remove the claims on a file, unless a rival that still runs has yet to see them."""
        others = self._others(path)
        if math.inf not in others.values():
            with contextlib.suppress(OSError):
                for name in (*others, self._name):
                    files.remove(f"{self._directory(path)}/{name}")
                os.rmdir(self._directory(path))
