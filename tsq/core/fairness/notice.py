"""Defines the notice that a queue posts for the others on its machine.

A notice is a stranger's input, so every value is checked and capped. It holds no command, path or
environment. Other versions of tsq read it too, so the names and defaults of the fields of `Notice`,
and of the records in it, must never change.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Want
from tsq.core.stored import pack, unpack
from tsq.core.text import inert
from tsq.core.units import KIB

FORMAT = 1
MOST_BYTES = 256 * KIB
MOST_WANTS = 16
MOST_JOBS = 512
MOST_OVERRUNS = 16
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
    likely_end: float | None = None  # By its progress, or by earlier jobs of its program.
    idle_since: float | None = None  # Since when it has left its cards idle.
    ram: int = 0


class Overrun(NamedTuple):
    """A job that has lately used more of a card than its share. It may have gone since."""

    job: int
    card: str
    at: float
    used: int
    share: int


class Notice(NamedTuple):
    """What one queue tells the others: what it runs on cards, and what it waits for."""

    poll: float = SLOWEST_POLL  # Its daemon touches it after so many seconds.
    mean: float = 0  # How many cards the queue has had lately.
    wants: Sequence[Want] = ()  # In the order in which it would start them.
    room: float | None = None  # How many more cards its limits allow. None without a limit.
    waiting: int = 0  # How many of its jobs wait for cards.
    jobs: Sequence[Listed] = ()
    overruns: Sequence[Overrun] = ()
    ram_used: int = 0  # How much of the host memory that its jobs were promised they have taken.
    ram_held_since: float = 0  # When the oldest of those jobs started.
    ram_wanted: int = 0  # The `--ram` of a job that lacks nothing else.
    ram_wanted_since: float = 0
    is_withdrawn: bool = False  # Its daemon was stopped.
    has_hours: bool = False  # The queue also publishes its GPU hours. Release 0.1 does not.

    @property
    def patience(self) -> float:
        """Return how many seconds its daemon may take to touch it, or to take its turn."""
        return _POLLS_MISSED * min(self.poll, SLOWEST_POLL) + _SLACK

    def encode(self) -> bytes:
        fields = {"format": FORMAT, **self._asdict()}
        fields["wants"] = [pack(want) for want in self.wants]
        fields["jobs"] = [pack(job) for job in self.jobs]
        fields["overruns"] = [pack(overrun) for overrun in self.overruns]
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
    def is_away(self) -> bool:
        """Return whether no daemon looks after the queue's jobs."""
        return self.notice.is_withdrawn or not self.is_fresh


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
            overruns=[_decode_overrun(fields) for fields in notice.overruns[:MOST_OVERRUNS]],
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
    if (
        max(job.started_at, job.ends_at or 0, job.likely_end or 0, job.idle_since or 0)
        > _LATEST_TIME
    ):
        raise ValueError("it is not a time")
    if not job.name:
        return job
    valid_unicode = job.name[:LONGEST_NAME].encode(errors="replace").decode()
    # Escapes make it longer, so it is cut again.
    return job._replace(name=inert(valid_unicode)[:LONGEST_NAME])


def _decode_overrun(fields: object) -> Overrun:
    overrun = unpack(Overrun, fields)
    _check_numbers(overrun)
    return overrun


def _check_numbers(values: Iterable[object]) -> None:
    """Raise ValueError if any of these is a number that is negative, huge or NaN."""
    for value in values:
        if isinstance(value, (int, float)) and not 0 <= value <= _LARGEST_NUMBER:
            raise ValueError("a number is out of range")


def _check_cards(cards: Sequence[object]) -> None:
    if len(cards) > _MOST_CARDS or not all(isinstance(card, str) for card in cards):
        raise ValueError("its cards are not a list of UUIDs")
