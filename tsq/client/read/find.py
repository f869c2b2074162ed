"""Finds the jobs that meet some conditions."""

import time
from collections.abc import Sequence

from tsq.client.index import read_index
from tsq.client.selection import Duration, Jobs, selectors, states_in
from tsq.core import values
from tsq.core.job.states import STATES, State
from tsq.core.units import parse_age
from tsq.home.paths import Home
from tsq.index.reader import Reader


def find(
    home: Home,
    *,
    jobs: Jobs | None = None,
    state: str | Sequence[str] | None = None,
    name: str | None = None,
    group: str | None = None,
    since: Duration | None = None,
    limit: int | None = None,
    where: str | Sequence[str] = (),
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
        may_limit_at_once = not (states or where) and group is None
        found = index.matching(
            states, name, among=among, newest=limit if may_limit_at_once else None
        )
        if states:
            running = index.matching(["running"], name, among=among)
            found = sorted(set(found) - set(running) | _really_in(home, index, running, states))
        if group is not None:
            found = [job.id for job in index.jobs(found) if job.shown_task.group == group]
    found = narrowed(home, found, where)
    return found if limit is None else found[max(0, len(found) - limit) :]


def narrowed(home: Home, ids: list[int], where: str | Sequence[str]) -> list[int]:
    """Return those of these jobs that meet every condition of `--where`."""
    if not where:
        return ids
    from tsq.client.read.runs import meeting  # Seldom needed, and slow to import.

    return meeting(home, ids, where)


def _really_in(home: Home, index: Reader, running: list[int], states: list[State]) -> set[int]:
    """Return those in these states, of jobs that may have ended or may still wait in Slurm."""
    from tsq.client.status import current, shown_state

    jobs = (current(home, index, job) for job in index.jobs(running))
    return {job.id for job in jobs if shown_state(home, job) in states}
