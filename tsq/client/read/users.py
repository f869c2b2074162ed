"""Sums up each user of the machine's cards: what they hold, wait for, and have had."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from tsq.client.selection import Duration
from tsq.core import values
from tsq.core.errors import TsqError, UsageError
from tsq.core.fairness import neighbours
from tsq.core.fairness.hours import KEPT_FOR, Stretch
from tsq.core.fairness.notice import Posted
from tsq.core.fairness.turns import Holder, User
from tsq.core.gpu.cards import IDLE_BELOW
from tsq.core.units import DAY, HOUR, parse_duration
from tsq.sharing import hours, leases

_LEAST_GPU_HOURS = 0.005
_Gpu = Mapping[str, Any]  # The fields of `tsq gpus --json`.


def checked_period(since: Duration | None) -> float | None:
    seconds: float | None = values.checked("--since", parse_duration, since)
    if seconds is not None and seconds > KEPT_FOR:
        raise UsageError(f"--since: GPU hours are kept for {KEPT_FOR // DAY:.0f} days")
    return seconds


def _hours_by_uid(
    holders: Sequence[Holder], posted: Sequence[Posted], directory: str, period: float
) -> dict[int, float | None]:
    """Return each user's GPU hours in that last period, or None if their tsq publishes none."""
    now = time.time()
    try:
        seconds = hours.seconds_by_uid(directory, since=now - period)
    except OSError as error:
        raise TsqError(f"cannot read the GPU hours in {directory}: {error.strerror}") from None
    # A queue that has just been upgraded has published its hours, but not yet a new notice.
    silent = {
        queue.uid
        for queue in posted
        if not queue.notice.has_hours and (queue.is_fresh or queue.uid not in seconds)
    }
    for holder in holders:
        so_far = Stretch(holder.started_at or now, now, holder.share)
        seconds[holder.uid] = seconds.get(holder.uid, 0) + so_far.seconds_since(now - period)
    return {uid: each / HOUR for uid, each in seconds.items()} | dict.fromkeys(silent)


def _is_idle(gpu: _Gpu) -> bool:
    return gpu["utilization"] is not None and gpu["utilization"] < IDLE_BELOW


def _row(user: User, gpus: Sequence[_Gpu], holders: Sequence[Holder]) -> dict[str, Any]:
    own = [holder for holder in holders if holder.uid == user.uid]
    outside = [gpu for gpu in gpus if any(each["uid"] == user.uid for each in gpu["outside"])]
    in_tsq = [gpu for gpu in gpus if any(holder.card == gpu["uuid"] for holder in own)]
    return {
        "user": user.name,
        "uid": user.uid,
        "gpus": round(user.held, 3),
        "preemptible": round(sum(holder.share for holder in own if holder.is_preemptible), 3),
        "outside": [gpu["index"] for gpu in outside],
        "idle": sorted(gpu["index"] for gpu in (*in_tsq, *outside) if _is_idle(gpu)),
        "away": any(holder.is_away for holder in own),
        "waiting": user.waiting,
    }


def rows(
    gpus: Sequence[_Gpu],
    holders: Sequence[Holder],
    posted: Sequence[Posted],
    directory: str,
    period: float | None,
) -> list[dict[str, Any]]:
    """Return the users who hold cards, wait for some, or have held some, in the order of turns.

    With a `period`, their hours are those in it. Without one, older hours count for less.
    """
    users = neighbours.users(holders, posted, leases.user_name)
    hours_by_uid: Mapping[int, float | None] = {uid: each.gpu_hours for uid, each in users.items()}
    if period is not None:
        hours_by_uid = _hours_by_uid(holders, posted, directory, period) if gpus else {}
    outsiders = {each["uid"] for gpu in gpus for each in gpu["outside"]} - {None}
    ranked = sorted(users.values(), key=lambda user: user.rank)
    next_in_turn = next((user for user in ranked if user.wants), None)
    for uid in sorted({*outsiders, *hours_by_uid} - users.keys()):
        ranked.append(User(uid, leases.user_name(uid)))

    found = []
    for user in ranked:
        row, gpu_hours = _row(user, gpus, holders), hours_by_uid.get(user.uid, 0)
        is_active = row["gpus"] or row["preemptible"] or row["waiting"] or row["outside"]
        has_hours = gpu_hours is None or gpu_hours > (0 if period else _LEAST_GPU_HOURS)
        if is_active or has_hours:
            rounded = gpu_hours and round(gpu_hours, 6 if period else 3)
            found.append(row | {"gpu_hours": rounded, "next": user is next_in_turn})
    return found
