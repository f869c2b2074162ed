"""Works out, from the leases and the notices, who has each card and who waits for one."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tsq.core.fairness.notice import Listed, Notice, Posted
from tsq.core.fairness.turns import (
    LOAD_DIGITS,
    Holder,
    Neighbours,
    RamWant,
    User,
    Want,
    mean_after,
    weight,
)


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
        is_away=listing.posted.is_away and not is_ours,
        likely_end=job.likely_end or math.inf,
        idle_since=job.idle_since,
        ram=job.ram,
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
            held=round(cards_by_uid.get(uid, 0.0), LOAD_DIGITS),
            mean=math.fsum(_mean_of(queue, held) for queue in queues),
            wants=[] if uid in passed_over else wants,
            room=sum(math.inf if notice.room is None else notice.room for notice in waiting_queues),
            waiting=sum(notice.waiting for notice in waiting_queues),
            weight=weight(wants[0], taken_cards) if wants else 1,
        )
    return found


def _mean_of(queue: Posted, held: Sequence[Holder]) -> float:
    """Return a queue's mean number of cards.

    If no daemon keeps the figure up, the jobs that still have leases have counted all the while.
    """
    if queue.is_fresh:
        return queue.notice.mean
    listed = {(queue.uid, job.id, job.started_at) for job in queue.notice.jobs}
    cards = sum(holder.share for holder in held if holder.key in listed)
    return mean_after(queue.notice.mean, cards, seconds=queue.age)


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
    ram_wants = [
        RamWant(name_of(queue.uid), queue.notice.ram_wanted, queue.notice.ram_wanted_since)
        for queue in posted
        if queue.notice.ram_wanted and not queue.is_away
    ]
    return Neighbours(
        me,
        others=list(by_uid.values()),
        holders=held,
        other_queues=wants_of_other_queues,
        ram_wants=sorted(ram_wants, key=lambda want: want.since),
    )
