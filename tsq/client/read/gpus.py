"""The cards as the daemon sees them now, and the users who hold them or wait."""

import math
from collections.abc import Sequence
from typing import Any

from tsq.client.requests import ask
from tsq.core.fairness import neighbours, notice, turns
from tsq.core.units import format_time
from tsq.home.paths import Home
from tsq.protocol import verbs
from tsq.sharing import leases, notices

_LEAST_GPU_HOURS = 0.005


def gpus(home: Home, *, routine: bool = False) -> dict[str, Any]:
    """Return the daemon's report, with each card's holders, and the users by their turns."""
    report = ask(home, verbs.GPUS({"routine": routine}))
    directory = report["lease_directory"]
    memory = {gpu["uuid"]: gpu["memory_total"] for gpu in report["gpus"] if gpu["uuid"]}
    posted = list(notices.Reader(directory).read().values()) if memory else []
    holders = neighbours.holders(leases.on_cards(directory, memory), posted, leases.user_name)
    cards = [
        {**gpu, "holders": [_holder(holder) for holder in holders if holder.card == gpu["uuid"]]}
        for gpu in report["gpus"]
    ]
    return {**report, "gpus": cards, "users": _users(holders, posted)}


def _holder(holder: turns.Holder) -> dict[str, Any]:
    return {
        "user": holder.user,
        "uid": holder.uid,
        "job": holder.job,
        "name": holder.name,
        "share": round(holder.share, 3),
        "started_at": format_time(holder.started_at) if holder.started_at else None,
        "latest_end": format_time(holder.ends_at) if holder.ends_at < math.inf else None,
        "preemptible": holder.is_preemptible,
    }


def _users(
    holders: Sequence[turns.Holder], posted: Sequence[notice.Posted]
) -> list[dict[str, Any]]:
    """Return the users who hold cards, wait for some, or have held some lately."""
    users = neighbours.users(holders, posted, leases.user_name).values()
    ranked = sorted(users, key=lambda user: user.rank)
    next_in_turn = next((user for user in ranked if user.wants), None)
    rows = []
    for user in ranked:
        own = [holder for holder in holders if holder.uid == user.uid]
        row: dict[str, Any] = {
            "user": user.name,
            "uid": user.uid,
            "gpus": round(user.held, 3),
            "preemptible": round(sum(holder.share for holder in own if holder.is_preemptible), 3),
            "waiting": user.waiting,
            "gpu_hours": round(user.gpu_hours, 3),
            "next": user is next_in_turn,
        }
        is_active = row["gpus"] or row["preemptible"] or row["waiting"]
        if is_active or row["gpu_hours"] >= _LEAST_GPU_HOURS:
            rows.append(row)
    return rows
