"""Selects and plans as the daemon would, and changes nothing."""

import contextlib
from collections.abc import Iterator
from functools import partial

from tsq.client.status import current
from tsq.core.job.step import Facts
from tsq.home.paths import Home
from tsq.index.access import read_index
from tsq.index.plans import Planner
from tsq.index.reader import Reader
from tsq.protocol import Selection


class Preview:
    def __init__(self, home: Home, index: Reader) -> None:
        self.index, self._current = index, partial(current, home, index)
        self.plan = Planner(index, Facts(index.cards()), self._current)

    def choose(self, selection: Selection) -> list[int]:
        """A job that has just ended counts as ended."""
        ids = self.index.choose(selection)
        if states := selection.get("states"):
            rest: Selection = {**selection, "states": ["running"]}
            running = self.index.jobs(self.index.choose(rest))
            now = {job.id: self._current(job).state for job in running}
            ids = sorted({*ids} - now.keys() | {job for job in now if now[job] in states})
        return ids


@contextlib.contextmanager
def preview(home: Home) -> Iterator[Preview]:
    with read_index(home) as index:
        yield Preview(home, index)
