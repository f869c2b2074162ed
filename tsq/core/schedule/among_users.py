"""Estimates when a job gets its cards on a machine that other users share."""

import math
from collections.abc import Sequence

from tsq.core.fairness import neighbours
from tsq.core.fairness.notice import Posted
from tsq.core.fairness.turns import Holder, Neighbours, User
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement
from tsq.core.schedule.estimates import Span
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.scheduler import Waiting, schedule

_MOST_ENDS = 64


def _with_holders(idle: Offer, holders: Sequence[Holder]) -> Offer:
    offer = idle
    for holder in holders:
        if holder.card == idle.card.uuid:
            vram = 0 if holder.share >= 1 else int(holder.share * (idle.card.memory_total or 0))
            offer = placement.promise(Need(gpus=1, vram=vram), offer, holder.user)
    return offer


def expected_start(
    need: Need,
    uid: int,
    idle: Sequence[Offer],
    holders: Sequence[Holder],
    posted: Sequence[Posted],
    policy: Policy,
    now: float,
    or_at_once: bool = False,
) -> Span | None:
    """Return when this user's next job should start, or None if the notices do not tell.

    At each expected end, the scheduler is asked whether the cards that are free by then would go
    to this job. The jobs that others start before that are taken to run on.
    """
    ordinary = [holder for holder in holders if not holder.is_preemptible]
    ends = sorted({holder.expected_end(now) for holder in ordinary} - {math.inf})
    for moment in [now] * or_at_once + ends[:_MOST_ENDS]:
        left = [each for each in ordinary if moment == now or each.expected_end(now) > moment]
        users = neighbours.users(left, posted, name_of=str)
        around = Neighbours(users.pop(uid, User(uid)), list(users.values()), left)
        offers = [_with_holders(offer, left) for offer in idle]
        if schedule({need: [Waiting((0, 0), 0, now)]}, [], offers, policy, now, around).starts:
            is_limit = any(holder.ends_at == moment for holder in ordinary)
            return Span(moment, math.inf, is_limit)
    return None
