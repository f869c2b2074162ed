"""Turns what a caller names into the ids of jobs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tsq.client.index import read_index
from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.states import STATES, State
from tsq.core.units import parse_age
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.reader import Reader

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
    with read_index(home) as index:
        return index.select(selectors(jobs))


def find(
    home: Home,
    *,
    jobs: Jobs | None = None,
    state: str | Sequence[str] | None = None,
    name: str | None = None,
    group: str | None = None,
    since: Duration | None = None,
    limit: int | None = None,
) -> list[int]:
    """Return the ids of the jobs that meet all these conditions, oldest first."""
    states, seconds = states_in(state, STATES), values.checked("--since", parse_age, since)
    if state == []:
        return []
    with read_index(home) as index:
        # Each condition narrows the last, so no more of the index is read than the first leaves.
        among = None if jobs is None else index.select(selectors(jobs))
        if seconds is not None:
            active = index.active_since(time.time() - seconds)
            among = active if among is None else list(set(among).intersection(active))
        may_limit_at_once = not states and group is None
        found = index.matching(
            states, name, among=among, newest=limit if may_limit_at_once else None
        )
        if states:
            running = index.matching(["running"], name, among=among)
            found = sorted(set(found) - set(running) | _really_in(home, index, running, states))
        if group is not None:
            found = [job.id for job in index.jobs(found) if job.shown_task.group == group]
    return found if limit is None else found[max(0, len(found) - limit) :]


def _really_in(home: Home, index: Reader, running: list[int], states: list[State]) -> set[int]:
    """Return those in these states, of jobs that may have ended or may still wait in Slurm."""
    from tsq.client.status import current, shown_state

    jobs = (current(home, index, job) for job in index.jobs(running))
    return {job.id for job in jobs if shown_state(home, job) in states}
