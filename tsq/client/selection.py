"""From what a caller names to the ids of jobs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.states import STATES, State
from tsq.core.units import parse_duration
from tsq.home.paths import Home
from tsq.index.access import read_index

if TYPE_CHECKING:
    from tsq.api.arguments import Duration, Selection


def parse(what: str, parser: Callable[[object], Any], value: object) -> Any:
    try:
        return None if value is None else parser(value)
    except ValueError as error:
        raise UsageError(f"{what}: {error}") from None


def bare(job: Any) -> Any:
    """A `Job`'s id, and anything else as it is."""
    return getattr(job, "id", job)


def selectors(selection: Selection) -> list[str]:
    if not isinstance(given := bare(selection), int | Iterable):
        raise UsageError(f"{selection!r} is not a job, a name or a list of those")
    parts = [given] if isinstance(given, int | str) else given
    return [word for each in parts for word in str(bare(each)).split(",")]


def states_in(state: str | Sequence[str] | None, allowed: Sequence[str]) -> list[State]:
    words = parse("--state", values.comma_list, state) or ()
    return [parse("--state", values.choice(*allowed), word) for word in words]


def select(home: Home, jobs: Selection) -> list[int]:
    with read_index(home) as index:
        return index.select(selectors(jobs))


def find(
    home: Home,
    jobs: Selection | None = None,
    *,
    state: str | Sequence[str] | None = None,
    name: str | None = None,
    group: str | None = None,
    since: Duration | None = None,
    limit: int | None = None,
) -> list[int]:
    """Oldest first. It reads no more of the index than its narrowest condition leaves."""
    states, seconds = states_in(state, STATES), parse("--since", parse_duration, since)
    with read_index(home) as index:
        ids = None if jobs is None else index.select(selectors(jobs))
        if seconds is not None:
            active = index.active_since(time.time() - seconds)
            ids = active if ids is None else list({*ids}.intersection(active))
        newest = None if states or group is not None else limit
        found = index.matching(states, name, among=ids, newest=newest)
        if states:
            from tsq.client.status import current, shown_state

            running = index.jobs(index.matching(["running"], name, among=ids))
            now = {job.id: shown_state(home, current(home, index, job)) for job in running}
            found = sorted({*found} - now.keys() | {job for job in now if now[job] in states})
        if group is not None:
            found = [job.id for job in index.jobs(found) if job.shown_task.group == group]
    return found[0 if limit is None else max(0, len(found) - limit) :]
