"""Turns what a caller names into the ids of jobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.states import State
from tsq.home import presence
from tsq.home.paths import Home

if TYPE_CHECKING:
    from tsq.protocol.messages import Selection

# Ids, ranges, names and patterns: one, several with commas between them, or a list.
Jobs = int | str | Sequence[int | str]
Duration = float | str


def selectors(jobs: Jobs) -> list[str]:
    if isinstance(jobs, dict):
        jobs = list(jobs)
    if not isinstance(jobs, int | Sequence):
        raise UsageError(f"{jobs!r} is not a job, a name or a list of those")
    return [word for item in values.items(jobs) for word in str(item).split(",")]


def named(jobs: Jobs) -> Selection:
    return {"words": selectors(jobs)}


def selection_of(jobs: Jobs | None, states: Sequence[State] = ()) -> Selection:
    """Return a selection for the daemon to resolve. Without `jobs` it is of the whole queue."""
    selection: Selection = {} if jobs is None else named(jobs)
    if states:
        selection["states"] = list(states)
    return selection


def states_in(state: str | Sequence[str] | None, allowed: Sequence[str]) -> list[State]:
    words = values.checked("--state", values.comma_list, state) or ()
    return [values.checked("--state", values.choice(*allowed), word) for word in words]


def is_pointless(home: Home, selection: Selection) -> bool:
    """Return whether a daemon would be started only to do nothing, as when cron cleans up."""
    if presence.daemon_pid(home) is not None:
        return False
    from tsq.client.preview import chosen  # Slow to import, and seldom needed.

    return not chosen(home, selection)


def select(home: Home, *, jobs: Jobs) -> list[int]:
    """Return the ids in the order in which they were named."""
    from tsq.client.index import read_index  # `hold` and `kill` do without the index.

    with read_index(home) as index:
        return index.select(selectors(jobs))
