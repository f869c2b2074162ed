"""What a queue tells the others on its machine, and what they make of it.

A notice is a stranger's input, so every value is checked and capped. It holds no command, path or
environment.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tsq.core.fairness.turns import Holder, Neighbours, User, Want, mean_after, weight
from tsq.core.stored import pack, unpack
from tsq.core.text import inert
from tsq.core.units import KIB

FORMAT = 1
MOST_BYTES = 256 * KIB
MOST_WANTS, MOST_JOBS, LONGEST_NAME = 16, 512, 60
# A daemon touches its notice at least this often, whatever its `[gpu] poll`.
SLOWEST_POLL = 5.0
_MOST_CARDS, _MOST_OF_A_LINE, _LARGEST = 256, 32, 2**50
_POLLS_MISSED, _SLACK = 3, 3.0


class Listed(NamedTuple):
    """A running job."""

    id: int
    cards: Sequence[str]
    started_at: float
    name: str | None = None
    ends_at: float | None = None  # At the latest.
    vram: int = 0
    is_preemptible: bool = False
    is_stopping: bool = False
    is_server: bool = False


class Notice(NamedTuple):
    poll: float = SLOWEST_POLL
    mean: float = 0
    wants: Sequence[Want] = ()
    room: float | None = None
    waiting: int = 0
    jobs: Sequence[Listed] = ()

    @property
    def patience(self) -> float:
        """How long its daemon may take to touch it, or to take its turn."""
        return _POLLS_MISSED * min(self.poll, SLOWEST_POLL) + _SLACK

    def encode(self) -> bytes:
        lists = {"wants": list(map(pack, self.wants)), "jobs": list(map(pack, self.jobs))}
        return json.dumps({"format": FORMAT, **self._asdict(), **lists}).encode()


class Posted(NamedTuple):
    uid: int  # The file's owner.
    notice: Notice
    age: float  # Since it was last touched.

    @property
    def is_fresh(self) -> bool:
        return self.age <= self.notice.patience

    @property
    def mean(self) -> float:
        return self.notice.mean if self.is_fresh else mean_after(self.notice.mean, 0, self.age)


def _checked(kind: Any, fields: object) -> Any:
    value = unpack(kind, fields)
    if any(type(each) in (int, float) and not 0 <= each <= _LARGEST for each in value):
        raise ValueError("a number is out of range")
    cards = getattr(value, "cards", ())
    if len(cards) > _MOST_CARDS or not all(isinstance(each, str) for each in cards):
        raise ValueError("its cards are not a list of UUIDs")
    return value


def _want(fields: object) -> Want:
    want: Want = _checked(Want, fields)
    if not 0 < want.gpus <= _MOST_CARDS:
        raise ValueError("it wants no cards, or too many")
    return want._replace(jobs=min(want.jobs, _MOST_OF_A_LINE), cards=[*dict.fromkeys(want.cards)])


def _listed(fields: object) -> Listed:
    job: Listed = _checked(Listed, fields)
    if max(job.started_at, job.ends_at or 0) > 2**37:
        raise ValueError("it is not a time")
    name = job.name and job.name[:LONGEST_NAME].encode(errors="replace").decode()
    return job._replace(name=name and inert(name)[:LONGEST_NAME])


def decode(content: bytes) -> Notice | None:
    """None for a bad one. A later format may only add fields."""
    try:
        notice: Notice = _checked(Notice, json.loads(content))
        return notice._replace(
            mean=min(notice.mean, _MOST_CARDS),
            wants=list(map(_want, notice.wants[:MOST_WANTS])),
            jobs=list(map(_listed, notice.jobs[:MOST_JOBS])),
        )
    except (ValueError, RecursionError):
        return None


class Lease(NamedTuple):
    """What the locks on one card show."""

    share: float
    owners: Sequence[tuple[int, int]]  # uid and job id.


def holders(
    leases: Mapping[str, Lease],
    posted: Sequence[Posted],
    name_of: Callable[[int], str],
    own: Posted | None = None,
) -> list[Holder]:
    """The leases say who holds what. Notices only add names and times."""
    listed = {
        (each.uid, job.id, card): (job, each)
        for each in (*posted, *filter(None, [own]))
        for job in each.notice.jobs
        for card in job.cards
    }
    found = []
    for card, (share, owners) in leases.items():
        known = [listed.get((uid, job, card)) for uid, job in owners]
        sizes = [each[0].vram if each else 0 for each in known]
        for (uid, number), entry, size in zip(owners, known, sizes, strict=True):
            part = share * (size / sum(sizes) if all(sizes) else 1 / len(owners))
            holder = Holder(uid, number, card, part, name_of(uid), is_lasting=True)
            found.append(_described(holder, *entry, entry[1] is own) if entry else holder)
    return found


def _described(holder: Holder, job: Listed, by: Posted, is_ours: bool) -> Holder:
    return holder._replace(
        name=job.name,
        started_at=job.started_at,
        ends_at=job.ends_at or math.inf,
        # Only a daemon can make it go.
        is_preemptible=job.is_preemptible and by.is_fresh,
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
    cards, notices = defaultdict[int, float](float), defaultdict[int, list[Posted]](list)
    for holder in held:
        cards[holder.uid] += 0 if holder.is_preemptible else holder.share
    for each in posted:
        notices[each.uid].append(each)
    found, taken = {}, {each.card for each in held if not each.is_preemptible}
    for uid in {*cards, *notices}:
        live = [each.notice for each in notices[uid] if each.is_fresh and each.notice.wants]
        live.sort(key=lambda each: each.wants[0].since)
        found[uid] = User(
            uid,
            name_of(uid),
            round(cards[uid], 6),
            math.fsum(each.mean for each in notices[uid]),
            [] if uid in passed_over else [want for each in live for want in each.wants],
            sum(math.inf if each.room is None else each.room for each in live),
            sum(each.waiting for each in live),
            weight(live[0].wants[0], taken) if live else 1,
        )
    return found


def neighbours(
    leases: Mapping[str, Lease],
    posted: Sequence[Posted],
    own: Posted,
    name_of: Callable[[int], str],
    passed_over: Collection[int] = (),
) -> Neighbours:
    """A queue counts by what it has published itself, so that all rank the users alike."""
    held = holders(leases, posted, name_of, own)
    everyone = users(held, [*posted, own], name_of, passed_over)
    siblings = (each for each in posted if each.uid == own.uid and each.is_fresh)
    wants = [] if own.uid in passed_over else [w for each in siblings for w in each.notice.wants]
    return Neighbours(everyone.pop(own.uid), list(everyone.values()), held, wants)
