"""Decides whose turn it is on a machine that several users share.

Every queue ranks the users by the same published figures, so all reach the same answer.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tsq.core.units import HOUR, MINUTE

HALF_LIFE = 4 * HOUR  # Use of a card this long ago counts half as much as use now.
# Sums of shares are rounded to so many digits, so that equal loads compare as equal.
LOAD_DIGITS = 6
_LEEWAY_PER_CARD = 0.06
_MOST_LEEWAY = 0.2


class Want(NamedTuple):
    """The first job of a line that waits only for cards. Its fields are part of a notice."""

    gpus: int
    vram: int
    cards: Sequence[str]  # Those that would do, best first.
    since: float
    is_overdue: bool = False
    jobs: int = 1  # How many of the line could start, given the cards.
    seconds: float = 0  # The most that one can take; 0 without a time limit.
    is_auto: bool = False  # It has `--vram auto`, so it shares no card that is fully busy.


class Holder(NamedTuple):
    """A job of any queue, on one card. A job on two cards makes two holders."""

    uid: int
    job: int
    card: str
    share: float = 1  # Its part of the card, where 1 is all of it.
    user: str = ""
    name: str | None = None
    started_at: float | None = None  # None if no notice lists the job.
    ends_at: float = math.inf
    is_preemptible: bool = False
    is_stopping: bool = False
    # It is a server, or its queue takes no turns. So nobody can count on having its card next.
    is_lasting: bool = False
    is_ours: bool = False  # It is this queue's, and not merely this user's.
    is_away: bool = False  # No daemon looks after it.
    likely_end: float = math.inf
    idle_since: float | None = None
    ram: int = 0

    def expected_end(self, now: float) -> float:
        """Return when it should end. One that is late is taken to need as long again."""
        return min(now + abs(self.likely_end - now), max(now, self.ends_at))

    @property
    def key(self) -> tuple[int, int, float | None]:
        """Return what identifies the job, which is the same on each of its cards."""
        return self.uid, self.job, self.started_at


class RamWant(NamedTuple):
    """A job of another queue that lacks nothing but host memory."""

    user: str
    size: int
    since: float  # The earliest goes first.


class Rank(NamedTuple):
    """A user's place in the order of turns. The lowest goes first, compared field by field."""

    load: float
    mean: float
    waiting_since: float
    uid: int


class User(NamedTuple):
    """All of one user's queues, taken together."""

    uid: int = 0
    name: str = ""
    held: float = 0  # How many cards the user's jobs have now, apart from preemptible ones.
    mean: float = 0  # How many they have had lately; see `mean_after`.
    wants: Sequence[Want] = ()
    room: float = math.inf  # How many more cards the user's limits allow.
    waiting: int = 0  # How many of the user's jobs wait for cards.
    weight: float = 1  # It scales the user's load; see `weight`.

    @property
    def rank(self) -> Rank:
        # By the cards in use now alone, wide jobs would win far more than their share.
        load = self.weight * max(self.held, self.mean)
        waiting_since = math.inf
        for want in self.wants:
            if want.since < waiting_since:
                waiting_since = want.since
        return Rank(load, self.mean, waiting_since, self.uid)

    @property
    def gpu_hours(self) -> float:
        """Return the user's recent GPU hours, of which older ones count for ever less."""
        return self.mean * HALF_LIFE / math.log(2) / HOUR


class Neighbours(NamedTuple):
    """All that one queue knows of who uses the machine's cards, and who waits for them."""

    me: User = User()
    others: Sequence[User] = ()
    holders: Sequence[Holder] = ()
    other_queues: Sequence[Want] = ()  # What this user's other queues wait for.
    ram_wants: Sequence[RamWant] = ()  # The longest waiting first.

    @property
    def may_count_a_job_twice(self) -> bool:
        """Return whether some job may seem both to run and to wait.

        A queue takes a lease before it rewrites its notice. In between, the job has a card, and
        the old notice still lists it as waiting.
        """
        waiting_uids = {user.uid for user in self.others if user.wants}
        if self.other_queues:
            waiting_uids.add(self.me.uid)
        in_no_notice = (holder for holder in self.holders if holder.started_at is None)
        return any(holder.uid in waiting_uids for holder in in_no_notice)


def weight(want: Want, taken: Collection[str]) -> float:
    """Return the factor by which to scale the load of a user whose next job is `want`.

    Cards lie idle while they are gathered, so wide jobs should take fewer and longer turns. Their
    user's load counts for less while enough cards are free together, and otherwise for more. For
    a job of one card the factor is 1, and for a job of two it is 0.94 or 1.06.
    """
    leeway = min(_LEEWAY_PER_CARD * (want.gpus - 1), _MOST_LEEWAY)
    free_cards = [card for card in want.cards if card not in taken]
    if len(free_cards) >= want.gpus:
        return 1 - leeway
    return 1 + leeway


def mean_after(mean: float, held: float, seconds: float) -> float:
    """Return a user's mean number of cards after they have had `held` cards for so long.

    The mean moves half of the way to `held` in each `HALF_LIFE`.
    """
    gap_left = math.pow(2, -max(0, seconds) / HALF_LIFE)
    return held + (mean - held) * gap_left


class _OpenTurn(NamedTuple):
    """A turn that a user has been given and has not yet taken."""

    since: float
    leases: set[tuple[int, str]]  # The job id and the card of each that the user had when seen.


class Lapses:
    """Finds users whose job could start and does not, as when their daemon has frozen.

    Such a user is passed over for a while, so that the cards do not lie idle for them.
    """

    PASSED_OVER_FOR = 10 * MINUTE

    def __init__(self) -> None:
        self._open_turns: dict[int, _OpenTurn] = {}
        self._passed_over_until: dict[int, float] = {}

    def is_passed_over(self, uid: int, now: float) -> bool:
        return now < self._passed_over_until.get(uid, 0)

    def note(self, patience: Mapping[int, float], holders: Sequence[Holder], now: float) -> None:
        """Record for whom cards lie ready now, and pass over those who have left them too long.

        `patience` has the uid of each such user, with the seconds that they may take.
        """
        earlier_turns = self._open_turns
        self._open_turns = {}
        for uid, seconds in patience.items():
            leases = {(holder.job, holder.card) for holder in holders if holder.uid == uid}
            earlier = earlier_turns.get(uid)
            # A new lease shows that the user took the earlier turn, so the time starts afresh.
            since = earlier.since if earlier and leases.issubset(earlier.leases) else now
            if now - since > seconds:
                self._passed_over_until[uid] = now + self.PASSED_OVER_FOR
            else:
                self._open_turns[uid] = _OpenTurn(since, leases)


class Reprieve:
    """Puts off a preemption while the notices may lag behind the leases."""

    LONGEST = 5  # Seconds. It must end by itself: an older tsq's jobs are never in a notice.

    def __init__(self) -> None:
        self._ends_at: float | None = None

    def is_granted(self, jobs: Collection[object], neighbours: Neighbours, now: float) -> bool:
        """Return whether to spare, for now, the jobs that the scheduler would preempt.

        The time runs from the first call that names any jobs, and a call with none resets it.
        """
        if not jobs:
            self._ends_at = None
            return False
        if self._ends_at is None:
            self._ends_at = now + self.LONGEST
        return now < self._ends_at and neighbours.may_count_a_job_twice
