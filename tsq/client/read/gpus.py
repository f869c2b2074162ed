"""The cards as the daemon sees them now, with the jobs of all queues that are on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tsq.client.read import users
from tsq.client.requests import ask
from tsq.client.selection import Duration
from tsq.core.fairness import neighbours
from tsq.core.fairness.notice import Posted
from tsq.core.fairness.turns import Holder
from tsq.core.units import format_time
from tsq.home.paths import Home
from tsq.protocol import verbs
from tsq.protocol.messages import GpuFields, GpuReport
from tsq.sharing import leases, notices


class Machine(NamedTuple):
    """What the daemon, the leases and the notices say at one moment."""

    report: GpuReport
    holders: list[Holder]
    posted: list[Posted]


def look_at_machine(home: Home, routine: bool) -> Machine:
    report = ask(home, verbs.GPUS({"routine": routine}))
    directory = report["lease_directory"]
    memory = {gpu["uuid"]: gpu["memory_total"] for gpu in report["gpus"] if gpu["uuid"]}
    posted = list(notices.Reader(directory).read().values()) if memory else []
    holders = neighbours.holders(leases.on_cards(directory, memory), posted, leases.user_name)
    return Machine(report, holders, posted)


def gpus(home: Home, *, routine: bool = False, since: Duration | None = None) -> dict[str, Any]:
    """Return the daemon's report, with each card's holders, and the users by their turns."""
    period = users.checked_period(since)
    report, holders, posted = look_at_machine(home, routine)
    cards = [_with_holders(gpu, holders) for gpu in report["gpus"]]
    rows = users.rows(cards, holders, posted, report["lease_directory"], period)
    return {**report, "gpus": cards, "users": rows}


def _with_holders(gpu: GpuFields, holders: Sequence[Holder]) -> dict[str, Any]:
    on_card = [holder for holder in holders if holder.card == gpu["uuid"]]
    uids = {holder.uid for holder in on_card}
    # Another user's notebook is under no runner, although it has a lease.
    outside = [each for each in gpu["outside"] if each["uid"] not in uids]
    return {**gpu, "holders": list(map(_holder, on_card)), "outside": outside}


def _time_or_none(moment: float | None) -> str | None:
    return format_time(moment) if moment and moment < math.inf else None


def _holder(holder: Holder) -> dict[str, Any]:
    return {
        "user": holder.user,
        "uid": holder.uid,
        "job": holder.job,
        "name": holder.name,
        "share": round(holder.share, 3),
        "started_at": _time_or_none(holder.started_at),
        "latest_end": _time_or_none(holder.ends_at),
        "idle_since": _time_or_none(holder.idle_since),
        "preemptible": holder.is_preemptible,
        "away": holder.is_away,
    }
