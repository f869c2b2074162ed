"""Keeps preemptible jobs off a card for a while after one was preempted there.

Someone who debugs runs one short command after another. Each would otherwise cost a preemption.
"""

from typing import NamedTuple

from tsq.core.units import HOUR, MINUTE

_LONGEST = 10 * MINUTE
_FORGOTTEN_AFTER = HOUR
_MOST_DOUBLINGS = 16


class Rest(NamedTuple):
    """The recent preemptions on one card."""

    times: int = 0
    last_at: float = 0

    def is_recent(self, now: float) -> bool:
        return 0 <= now - self.last_at < _FORGOTTEN_AFTER

    def with_another(self, now: float) -> "Rest":
        return Rest(self.times + 1 if self.is_recent(now) else 1, now)

    def seconds(self, first: float) -> float:
        """Return for how long the card must have been free: `first`, and twice that each time."""
        doublings = min(self.times - 1, _MOST_DOUBLINGS)
        return min(first * 2.0**doublings, max(first, _LONGEST))
