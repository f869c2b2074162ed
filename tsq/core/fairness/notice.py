"""Defines the notice that a queue posts for the others on its machine, and what they make of it.

A notice is a stranger's input, so every value is checked and capped. It holds no command, path or
environment. Other versions of tsq read it too, so the names and defaults of the fields of `Notice`,
`Listed` and `Want` must never change.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Holder, Neighbours, User, Want, mean_after, weight
from tsq.core.stored import pack, unpack
from tsq.core.text import inert
from tsq.core.units import KIB

FORMAT = 1
MOST_BYTES = 256 * KIB
MOST_WANTS = 16
MOST_JOBS = 512
LONGEST_NAME = 60
_MOST_CARDS = 256
_MOST_JOBS_OF_A_WANT = 32
_LARGEST_NUMBER = 2**50
_LATEST_TIME = 2**37  # In the year 6325, which can still be shown as a date.

# A daemon touches its notice at least this often, whatever its `[gpu] poll`.
SLOWEST_POLL = 5.0
# It counts as gone once it has missed so many polls, and so many seconds more have passed.
_POLLS_MISSED = 3
_SLACK = 3.0

# Sums of shares are rounded to so many digits, so that equal loads compare as equal.
_LOAD_DIGITS = 6


class Listed(NamedTuple):
    """A running job, as a notice lists it."""

    id: int
    cards: Sequence[str]
    started_at: float
    name: str | None = None
    ends_at: float | None = None  # At the latest. None without a time limit.
    vram: int = 0
    is_preemptible: bool = False
    is_stopping: bool = False
    is_server: bool = False


class Notice(NamedTuple):
    """What one queue tells the others: what it runs on cards, and what it waits for."""

    poll: float = SLOWEST_POLL  # Its daemon touches it after so many seconds.
    mean: float = 0  # How many cards the queue has had lately.
    wants: Sequence[Want] = ()  # In the order in which it would start them.
    room: float | None = None  # How many more cards its limits allow. None without a limit.
    waiting: int = 0  # How many of its jobs wait for cards.
    jobs: Sequence[Listed] = ()

    @property
    def patience(self) -> float:
        """Return how many seconds its daemon may take to touch it, or to take its turn."""
        return _POLLS_MISSED * min(self.poll, SLOWEST_POLL) + _SLACK

    def encode(self) -> bytes:
        fields = {"format": FORMAT, **self._asdict()}
        fields["wants"] = [pack(want) for want in self.wants]
        fields["jobs"] = [pack(job) for job in self.jobs]
        return json.dumps(fields).encode()


class Posted(NamedTuple):
    """A notice, with what its file tells of it."""

    uid: int  # The file's owner.
    notice: Notice
    age: float  # Seconds since it was last touched.

    @property
    def is_fresh(self) -> bool:
        """Return whether the notice is recent enough to show that its daemon is alive."""
        return self.age <= self.notice.patience

    @property
    def mean(self) -> float:
        """Return the queue's mean number of cards. It fades once no daemon keeps it up."""
        if self.is_fresh:
            return self.notice.mean
        return mean_after(self.notice.mean, held=0, seconds=self.age)


def decode(content: bytes) -> Notice | None:
    """Read a notice from the content of its file, or return None if it is bad.

    Its format number is not looked at. A later format may only add fields, which are ignored.
    """
    try:
        notice = unpack(Notice, json.loads(content))
        _check_numbers(notice)
        return notice._replace(
            mean=min(notice.mean, _MOST_CARDS),
            wants=[_decode_want(fields) for fields in notice.wants[:MOST_WANTS]],
            jobs=[_decode_job(fields) for fields in notice.jobs[:MOST_JOBS]],
        )
    except (ValueError, RecursionError):
        return None


def _decode_want(fields: object) -> Want:
    want = unpack(Want, fields)
    _check_numbers(want)
    _check_cards(want.cards)
    if not 0 < want.gpus <= _MOST_CARDS:
        raise ValueError("it wants no cards, or too many")
    distinct_cards = list(dict.fromkeys(want.cards))
    return want._replace(jobs=min(want.jobs, _MOST_JOBS_OF_A_WANT), cards=distinct_cards)


def _decode_job(fields: object) -> Listed:
    job = unpack(Listed, fields)
    _check_numbers(job)
    _check_cards(job.cards)
    if max(job.started_at, job.ends_at or 0) > _LATEST_TIME:
        raise ValueError("it is not a time")
    if not job.name:
        return job
    valid_unicode = job.name[:LONGEST_NAME].encode(errors="replace").decode()
    # Escapes make it longer, so it is cut again.
    return job._replace(name=inert(valid_unicode)[:LONGEST_NAME])


def _check_numbers(values: Iterable[object]) -> None:
    """Raise ValueError if any of these is a number that is negative, huge or NaN."""
    for value in values:
        if isinstance(value, (int, float)) and not 0 <= value <= _LARGEST_NUMBER:
            raise ValueError("a number is out of range")


def _check_cards(cards: Sequence[object]) -> None:
    if len(cards) > _MOST_CARDS or not all(isinstance(card, str) for card in cards):
        raise ValueError("its cards are not a list of UUIDs")


class Lease(NamedTuple):
    """What the locks on one card show, for all the jobs on it together."""

    share: float  # The part of the card that is leased, where 1 is all of it.
    owners: Sequence[tuple[int, int]]  # The uid and the id of each job.


class _Listing(NamedTuple):
    """A running job, with the notice that lists it."""

    job: Listed
    posted: Posted


def holders(
    leases: Mapping[str, Lease],
    posted: Sequence[Posted],
    name_of: Callable[[int], str],
    own: Posted | None = None,
) -> list[Holder]:
    """Return the jobs of every queue that are on each card. `own` is this queue's notice.

    The leases say who has what. Notices only add names, sizes and times, so a job that has no
    lease is left out, whatever a notice claims.
    """
    listings = _index_listings([*posted, own] if own else posted)
    found = []
    for card, lease in leases.items():
        of_owners = [listings.get((uid, job, card)) for uid, job in lease.owners]
        parts = _parts_of_lease(of_owners)
        for (uid, job), listing, part in zip(lease.owners, of_owners, parts, strict=True):
            holder = Holder(uid, job, card, lease.share * part, name_of(uid), is_lasting=True)
            if listing:
                holder = _described(holder, listing, is_ours=listing.posted is own)
            found.append(holder)
    return found


def _index_listings(notices: Iterable[Posted]) -> dict[tuple[int, int, str], _Listing]:
    """Return the jobs in these notices by uid, job id and card. Of two alike, the later counts."""
    listings = {}
    for posted in notices:
        for job in posted.notice.jobs:
            listing = _Listing(job, posted)
            for card in job.cards:
                listings[posted.uid, job.id, card] = listing
    return listings


def _parts_of_lease(listings: Sequence[_Listing | None]) -> list[float]:
    """Divide 1 among the jobs on a card: by their sizes if all are known, and else evenly."""
    sizes = [listing.job.vram if listing else 0 for listing in listings]
    if not all(sizes):
        return [1 / len(sizes)] * len(sizes)
    total = sum(sizes)
    return [size / total for size in sizes]


def _described(holder: Holder, listing: _Listing, is_ours: bool) -> Holder:
    """Add to a holder what its queue's notice says of the job."""
    job = listing.job
    return holder._replace(
        name=job.name,
        started_at=job.started_at,
        ends_at=job.ends_at or math.inf,
        # Only its own daemon can make it go, so that daemon must be alive.
        is_preemptible=job.is_preemptible and listing.posted.is_fresh,
        is_stopping=job.is_stopping,
        is_lasting=job.is_server,
        is_ours=is_ours,
    )


def users(
    held: Sequence[Holder],
    posted: Iterable[Posted],
    name_of: Callable[[int], str],
    passed_over: Collection[int] = (),
) -> dict[int, User]:
    """Sum up each user who has a card or a notice, and return them by uid.

    Preemptible jobs do not count against their user. A user in `passed_over` gets no wants.
    """
    cards_by_uid = {holder.uid: 0.0 for holder in held}
    taken_cards = set()
    for holder in held:
        if not holder.is_preemptible:
            cards_by_uid[holder.uid] += holder.share
            taken_cards.add(holder.card)
    queues_by_uid = defaultdict[int, list[Posted]](list)
    for queue in posted:
        queues_by_uid[queue.uid].append(queue)

    found = {}
    for uid in {*cards_by_uid, *queues_by_uid}:
        queues = queues_by_uid[uid]
        waiting_queues = _longest_waiting_first(queues)
        wants = [want for notice in waiting_queues for want in notice.wants]
        found[uid] = User(
            uid=uid,
            name=name_of(uid),
            held=round(cards_by_uid.get(uid, 0.0), _LOAD_DIGITS),
            mean=math.fsum(queue.mean for queue in queues),
            wants=[] if uid in passed_over else wants,
            room=sum(math.inf if notice.room is None else notice.room for notice in waiting_queues),
            waiting=sum(notice.waiting for notice in waiting_queues),
            weight=weight(wants[0], taken_cards) if wants else 1,
        )
    return found


def _longest_waiting_first(queues: Iterable[Posted]) -> list[Notice]:
    """Return the notices of those queues that are alive and wait for cards."""
    waiting = [queue.notice for queue in queues if queue.is_fresh and queue.notice.wants]
    waiting.sort(key=lambda notice: notice.wants[0].since)
    return waiting


def neighbours(
    leases: Mapping[str, Lease],
    posted: Sequence[Posted],
    own: Posted,
    name_of: Callable[[int], str],
    passed_over: Collection[int] = (),
) -> Neighbours:
    """Work out who uses the cards and who waits, for the queue whose notice is `own`.

    That queue too counts only by what it has published, so that all rank the users alike.
    """
    held = holders(leases, posted, name_of, own)
    by_uid = users(held, [*posted, own], name_of, passed_over)
    me = by_uid.pop(own.uid)
    wants_of_other_queues: list[Want] = []
    if own.uid not in passed_over:
        for queue in posted:
            if queue.uid == own.uid and queue.is_fresh:
                wants_of_other_queues += queue.notice.wants
    return Neighbours(
        me, others=list(by_uid.values()), holders=held, other_queues=wants_of_other_queues
    )
