"""The queue as a whole: its slots, its groups, a pause, and the cards that it may use."""

from collections.abc import Sequence
from typing import Any

from tsq.client.index import read_index
from tsq.client.requests import ask
from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.states import UNFINISHED
from tsq.core.schedule.needs import Group
from tsq.home.paths import Home
from tsq.index import facts
from tsq.protocol import verbs


def _check_group(name: str | None) -> None:
    if name is not None and not values.checked("--group", values.group, name):
        raise UsageError("--group: the name is empty")


def set_paused(home: Home, *, paused: bool, group: str | None = None) -> None:
    _check_group(group)
    if group:
        ask(home, verbs.CONFIGURE_GROUP({"group": group, "paused": paused}))
    else:
        ask(home, verbs.CONFIGURE({"paused": paused}))


def slots(home: Home, *, number: int | None = None, group: str | None = None) -> int:
    """Set the number of slots if one is given, and return it."""
    number = values.checked("slots", values.integer(0), number)
    _check_group(group)
    if number is not None and group:
        ask(home, verbs.CONFIGURE_GROUP({"group": group, "slots": number}))
    elif number is not None:
        ask(home, verbs.CONFIGURE({"slots": number}))
    with read_index(home) as index:
        if group:
            return index.fact(facts.GROUPS).get(group, Group()).slots
        return index.fact(facts.SLOTS)


def groups(home: Home) -> list[dict[str, Any]]:
    """Return the rows of `tsq groups --json`: the groups that were set up or have jobs."""
    with read_index(home) as index:
        set_up, counts = index.fact(facts.GROUPS), index.unfinished_by_group()
    rows = []
    for name in sorted({*set_up, *(name for name, _ in counts)}):
        jobs: dict[str, int] = {state: counts[name, state] for state in UNFINISHED}
        rows.append({"group": name, **set_up.get(name, Group())._asdict(), **jobs})
    return rows


def switch_gpus(home: Home, *, gpus: int | str | Sequence[int | str], enabled: bool) -> None:
    words = values.checked("GPU", values.gpu_list, gpus)
    ask(home, verbs.SWITCH_GPUS({"gpus": words, "enabled": enabled}))
