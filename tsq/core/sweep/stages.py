"""Has the jobs after a job file's `wait` start only when those before it have ended."""

import bisect
from collections.abc import Sequence


class Stages:
    """Follows the jobs of one add in their order. `waits` are the commands that follow a `wait`."""

    def __init__(self, waits: Sequence[int]) -> None:
        self._waits = waits
        self._stage = 0
        self._earlier: frozenset[int] = frozenset()
        self._present: list[int] = []

    def parents_of_next(self, place: int) -> frozenset[int]:
        """Return the jobs that the next job waits for, given the place of its command."""
        stage = bisect.bisect_right(self._waits, place)
        if stage != self._stage:
            # With `--after-each`, the file begins again for each job that it follows.
            self._earlier = frozenset(self._present if stage > self._stage else ())
            self._stage, self._present = stage, []
        return self._earlier

    def note_next(self, job: int) -> None:
        self._present.append(job)
