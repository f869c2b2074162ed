"""Whose turn it is on a machine that several users share.

Every queue ranks the users by the same published figures, so all reach the same answer.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tsq.core.units import HOUR

HALF_LIFE = 4 * HOUR
_LEEWAY_PER_CARD, _MOST_LEEWAY = 0.06, 0.2


class Want(NamedTuple):
    """The head of a line that nothing but cards holds back."""

    gpus: int
    vram: int
    cards: Sequence[str]  # Those that would do, best first.
    since: float
    is_overdue: bool = False
    jobs: int = 1  # How many of the line could start, given the cards.
    seconds: float = 0  # The most that one can take; 0 if there is no telling.
    is_auto: bool = False  # It shares no card that is fully busy.


class Holder(NamedTuple):
    """A job of any queue, on one card."""

    uid: int
    job: int
    card: str
    share: float = 1
    user: str = ""
    name: str | None = None
    started_at: float | None = None
    ends_at: float = math.inf
    is_preemptible: bool = False
    is_stopping: bool = False
    # It is a server, or its queue takes no turns. So nobody can count on having its card next.
    is_lasting: bool = False
    is_ours: bool = False

    @property
    def key(self) -> tuple[int, int, float | None]:
        """The same on each of the job's cards."""
        return self.uid, self.job, self.started_at


class User(NamedTuple):
    """All of one user's queues."""

    uid: int = 0
    name: str = ""
    held: float = 0
    mean: float = 0  # Of the cards held lately.
    wants: Sequence[Want] = ()
    room: float = math.inf  # How many more cards the user's limits allow.
    waiting: int = 0
    weight: float = 1

    @property
    def rank(self) -> tuple[float, float, float, int]:
        """The lowest goes first. By the cards held now alone, wide jobs would win far more."""
        since = min((want.since for want in self.wants), default=math.inf)
        return self.weight * max(self.held, self.mean), self.mean, since, self.uid

    @property
    def gpu_hours(self) -> float:
        """With older ones counting for ever less."""
        return self.mean * HALF_LIFE / math.log(2) / HOUR


class Neighbours(NamedTuple):
    me: User = User()
    others: Sequence[User] = ()
    holders: Sequence[Holder] = ()
    other_queues: Sequence[Want] = ()  # The wants of this user's others.

    @property
    def may_count_a_job_twice(self) -> bool:
        """A job that has its lease and is in no notice yet may still be listed as waiting."""
        waiting = {each.uid for each in self.others if each.wants}
        waiting |= {self.me.uid} if self.other_queues else set()
        return any(each.started_at is None and each.uid in waiting for each in self.holders)


def weight(want: Want, taken: Collection[str]) -> float:
    """Cards lie idle while they are gathered, so wide jobs take fewer and longer turns.

    Their user's load counts for less while the cards are free together, and else for more.
    """
    leeway = min(_LEEWAY_PER_CARD * (want.gpus - 1), _MOST_LEEWAY)
    is_gathered = sum(card not in taken for card in want.cards) >= want.gpus
    return 1 - leeway if is_gathered else 1 + leeway


def mean_after(mean: float, held: float, seconds: float) -> float:
    return held + (mean - held) * math.pow(2, -max(0, seconds) / HALF_LIFE)


class Lapses:
    """Notices a user whose job could start and does not, as when their daemon has frozen."""

    PASSED_OVER_FOR = 600

    def __init__(self) -> None:
        self._offered: dict[int, tuple[float, frozenset[object]]] = {}
        self._passed_over_until: dict[int, float] = {}

    def is_passed_over(self, uid: int, now: float) -> bool:
        return now < self._passed_over_until.get(uid, 0)

    def note(self, patience: Mapping[int, float], holders: Sequence[Holder], now: float) -> None:
        """`patience` has each user for whom cards lie ready, and how long those may lie."""
        earlier, self._offered = self._offered, {}
        for uid, seconds in patience.items():
            jobs = frozenset[object]((each.job, each.card) for each in holders if each.uid == uid)
            since, before = earlier.get(uid, (now, jobs))
            if jobs - before:
                since = now
            if now - since > seconds:
                self._passed_over_until[uid] = now + self.PASSED_OVER_FOR
            else:
                self._offered[uid] = since, jobs


class Reprieve:
    """Puts off a preemption while the notices may lag behind the leases."""

    LONGEST = 5  # An older tsq's jobs are never in a notice.

    def __init__(self) -> None:
        self._ends_at: float | None = None

    def is_granted(self, jobs: Collection[object], neighbours: Neighbours, now: float) -> bool:
        if not jobs:
            self._ends_at = None
            return False
        if self._ends_at is None:
            self._ends_at = now + self.LONGEST
        return now < self._ends_at and neighbours.may_count_a_job_twice
