"""Chooses the cards for one job, or says why it cannot have any."""

import json
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import LEASE_UNIT, lease_units
from tsq.core.gpu.occupancy import Offer, Tenant
from tsq.core.job.record import Task
from tsq.core.text import name_jobs
from tsq.core.units import format_size


class Need(NamedTuple):
    """All that decides whether a job can start.

    Jobs with equal needs wait in one line, and only its head is ever looked at, so a pass of the
    scheduler costs the same with ten jobs queued as with 100,000.
    """

    gpus: int = 0
    vram: int = 0
    gpu_ids: tuple[str, ...] | None = None
    slots: int = 0
    seconds: float = 0  # The most it can take; 0 if there is no telling.
    batch: int | None = None  # Set with max_parallel.
    max_parallel: int = 0
    backend: str = "local"
    waiter: str | None = None

    @classmethod
    def of(cls, task: Task, batch: int) -> "Need":
        return cls(
            task.gpus,
            task.vram,
            None if task.gpu_ids is None else tuple(task.gpu_ids),
            task.slots_taken,
            task.timeout and task.timeout + task.grace,
            batch if task.max_parallel else None,
            task.max_parallel,
            task.backend,
            task.waiter,
        )

    @classmethod
    def from_key(cls, key: str) -> "Need":
        need = cls(*json.loads(key))
        return need if need.gpu_ids is None else need._replace(gpu_ids=tuple(need.gpu_ids))

    @property
    def key(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    def ends_at(self, start: float) -> float:
        return start + self.seconds if self.seconds else math.inf


def shares(need: Need, offer: Offer) -> bool:
    return offer.room is not None and 0 < need.vram <= offer.capacity


def obstacle(need: Need, offer: Offer) -> str | None:
    """Why this job cannot go on this card now, to follow the card's name."""
    if not offer.usable:
        return f"{offer.state}: {offer.reason}" if offer.reason else offer.state
    if not offer.card.is_big_enough(need.vram):
        return "too small"
    running = f"runs {name_jobs(each.job for each in offer.tenants)}" if offer.tenants else None
    if not shares(need, offer):
        return running or offer.foreign
    room = (offer.room or 0) if offer.tenants else offer.room_without_tenants
    if room >= need.vram:
        return None
    user = running or offer.foreign
    left = f"has only {format_size(room)} to spare"
    return left if not user else f"{user}, and {left}" if room else user


def fits_once_tenants_leave(need: Need, offer: Offer) -> bool:
    return obstacle(need, offer._replace(tenants=())) is None


def choose(need: Need, offers: Sequence[Offer], held: Collection[str], spare: float) -> list[Offer]:
    """The best cards of those that fit, taking at most `spare` that are not `held` already.

    Shared jobs go where they leave least room, which keeps whole cards for those that need them.
    """
    if need.vram:
        offers = sorted(offers, key=lambda each: math.inf if each.room is None else each.room)
    chosen = []
    for offer in offers:
        cost = offer.card.uuid not in held
        if cost <= spare:
            chosen.append(offer)
            spare -= cost
    return chosen[: need.gpus]


def move_in(need: Need, offer: Offer, job: int, now: float) -> Offer:
    vram = need.vram if shares(need, offer) else 0
    room = offer.room and max(0, offer.room - lease_units(vram) * LEASE_UNIT if vram else 0)
    tenants = (*offer.tenants, Tenant(job, vram, need.ends_at(now)))
    return offer._replace(state="leased", tenants=tenants, room=room)


def explain(need: Need, obstacles: Sequence[tuple[Offer, str | None]]) -> str:
    """One sentence about every card, with what tsq cannot free first."""
    if not obstacles:
        return "no GPU that it may use is present"
    cards_by_obstacle: dict[str, list[str]] = {}
    jobs: set[int] = set()
    for offer, why in obstacles:
        if why and why.startswith("runs"):
            jobs.update(each.job for each in offer.tenants)
        elif why:
            cards_by_obstacle.setdefault(why, []).append(offer.card.label.removeprefix("GPU "))
    parts = [f"GPU {','.join(cards)} {why}" for why, cards in cards_by_obstacle.items()]
    if jobs:
        parts.append(f"waits for {'room on a GPU' if need.vram else 'a GPU'}: {name_jobs(jobs)}")
    if need.gpus > 1:
        parts.insert(0, f"needs {need.gpus} GPUs, {sum(not why for _, why in obstacles)} free")
    return "; ".join(parts)
