"""Adds up for how long a queue's jobs have had cards, and defines the file that publishes that.

The time is kept in buckets: one for each minute of the last day, and one for each hour before.
The file is a stranger's input, like a notice, and its fields must never change either.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import mean_after
from tsq.core.stored import unpack
from tsq.core.units import DAY, HOUR, KIB, MINUTE

KEPT_FOR = 90 * DAY
MOST_BYTES = 256 * KIB
_MOST_CARDS = 256


class Stretch(NamedTuple):
    """A time for which a job had so many cards. A shared card counts by the job's part of it."""

    start: float
    end: float
    cards: float

    def part_of_mean(self, now: float) -> float:
        """Return what it adds to its user's mean number of cards, as that stands now."""
        at_its_end = mean_after(0, self.cards, seconds=self.end - self.start)
        return mean_after(at_its_end, held=0, seconds=now - self.end)

    def seconds_since(self, moment: float) -> float:
        return self.cards * max(0, self.end - max(self.start, moment))


class Bucket(NamedTuple):
    start: int
    length: int
    gpu_seconds: float

    def as_stretch(self, now: float) -> Stretch:
        """Spread its time evenly over as much of it as has passed."""
        end = min(self.start + self.length, now)
        return Stretch(self.start, end, self.gpu_seconds / (end - self.start))


def minutes_begin_at(now: float) -> int:
    """Return the full hour from which on time is kept by the minute."""
    return int((now - DAY) // HOUR * HOUR)


def buckets_of(stretch: Stretch, now: float) -> Iterator[Bucket]:
    """Divide a stretch among the buckets, less what is too old to keep."""
    moment = max(stretch.start, now - KEPT_FOR)
    while moment < min(stretch.end, now + MINUTE):
        length = int(MINUTE if moment >= minutes_begin_at(now) else HOUR)
        start = int(moment // length * length)
        until = min(stretch.end, start + length)
        yield Bucket(start, length, stretch.cards * (until - moment))
        moment = until


class Hours(NamedTuple):
    """The time of one queue's attempts that have ended."""

    queue: int  # A queue that has lost its index writes a new file, with the same number here.
    buckets: Sequence[Sequence[float]]  # The fields of each `Bucket`.

    def encode(self) -> bytes:
        return json.dumps(self._asdict(), separators=(",", ":")).encode()

    def seconds_between(self, moment: float, now: float) -> float:
        buckets = (Bucket(int(start), int(length), used) for start, length, used in self.buckets)
        stretches = (bucket.as_stretch(now) for bucket in buckets if bucket.start < now)
        return sum(stretch.seconds_since(moment) for stretch in stretches)


def decode(content: bytes) -> Hours | None:
    """Read the content of a file of hours, or return None if it is bad."""
    try:
        hours = unpack(Hours, json.loads(content))
    except (ValueError, RecursionError):
        return None
    return hours if all(map(_is_a_bucket, hours.buckets)) else None


def _is_a_bucket(fields: Iterable[float]) -> bool:
    match list(fields):
        case [start, length, gpu_seconds]:
            is_a_time = 0 <= start < 2**37 and 1 <= length <= DAY
            return is_a_time and 0 <= gpu_seconds <= _MOST_CARDS * length
    return False
