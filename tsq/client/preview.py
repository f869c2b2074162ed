"""Selects and plans as the daemon would, and changes nothing."""

import contextlib
from collections.abc import Iterator
from functools import partial

from tsq.client.index import read_index
from tsq.client.status import current
from tsq.core.job.step import Facts
from tsq.home.paths import Home
from tsq.index.plans import Planner
from tsq.index.reader import Reader
from tsq.protocol.messages import Selection


class Preview:
    def __init__(self, home: Home, index: Reader) -> None:
        self.index, self._current = index, partial(current, home, index)
        self.plan = Planner(index, Facts(index.cards()), self._current)

    def choose(self, selection: Selection) -> list[int]:
        """Return the selected ids. A job counts as ended even before the daemon has seen that."""
        ids = self.index.choose(selection)
        if not (states := selection.get("states")):
            return ids
        running = self.index.choose({**selection, "states": ["running"]})
        really = {job.id for job in self.index.jobs(running) if self._current(job).state in states}
        return sorted(set(ids) - set(running) | really)


@contextlib.contextmanager
def preview(home: Home) -> Iterator[Preview]:
    with read_index(home) as index:
        yield Preview(home, index)


def chosen(home: Home, selection: Selection) -> list[int]:
    with preview(home) as view:
        return view.choose(selection)
