"""The cards as the daemon sees them now, and the users who hold them or wait."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tsq.client.requests import ask
from tsq.core.fairness import notice, turns
from tsq.core.gpu.cards import CardState
from tsq.core.units import format_time
from tsq.home import paths
from tsq.home.paths import Home
from tsq.sharing import leases, notices

_LEAST_GPU_HOURS = 0.005


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gpu:
    """The fields of `tsq gpus --json`, described in tsq(1)."""

    index: int | None
    uuid: str | None
    name: str | None
    state: CardState
    reason: str | None
    memory_total: int | None
    memory_used: int | None
    utilization: int | None
    jobs: list[int]
    since: str | None
    mend: str | None = None
    holders: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class User:
    """The fields of `tsq users --json`, described in tsq(1)."""

    user: str
    uid: int
    gpus: float
    preemptible: float
    waiting: int
    gpu_hours: float
    next: bool

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


class Report(NamedTuple):
    gpus: list[Gpu]
    trouble: str | None
    no_driver: bool
    users: Sequence[User] = ()  # In the order of their turns.
    lease_directory: str = ""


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


def _users(holders: Sequence[turns.Holder], posted: Sequence[notice.Posted]) -> list[User]:
    ranked = sorted(notice.users(holders, posted, leases.user_name).values(), key=lambda u: u.rank)
    first = next((each for each in ranked if each.wants), None)
    found = (
        User(
            user=each.name,
            uid=each.uid,
            gpus=round(each.held, 3),
            preemptible=round(
                sum(h.share for h in holders if h.uid == each.uid and h.is_preemptible), 3
            ),
            waiting=each.waiting,
            gpu_hours=round(each.gpu_hours, 3),
            next=each is first,
        )
        for each in ranked
    )
    return [
        u for u in found if u.gpus or u.preemptible or u.waiting or u.gpu_hours >= _LEAST_GPU_HOURS
    ]


def report(home: Home, *, routine: bool = False) -> Report:
    result = ask(home, "gpus", {"routine": routine})
    place = result.get("lease_directory") or paths.lease_directory()
    memory = {gpu["uuid"]: gpu["memory_total"] for gpu in result["gpus"] if gpu["uuid"]}
    posted = list(notices.Reader(place).read().values()) if memory else []
    holders = notice.holders(leases.on_cards(place, memory), posted, leases.user_name)
    gpus = []
    for gpu in result["gpus"]:
        # A daemon of another release may know more fields, or fewer.
        row: dict[str, Any] = {field.name: gpu.get(field.name) for field in dataclasses.fields(Gpu)}
        row["holders"] = [_holder(each) for each in holders if each.card == gpu["uuid"]]
        gpus.append(Gpu(**row))
    return Report(gpus, result["trouble"], result["no_driver"], _users(holders, posted), place)
