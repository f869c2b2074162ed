"""The settings and limits that the scheduler keeps to."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import Card
from tsq.core.schedule import waits
from tsq.core.schedule.needs import Group, Need


class SiteRules(NamedTuple):
    """The rules of a lab, which bind every job with a card unless it is preemptible."""

    guaranteed: float = math.inf  # How many cards a user's jobs may have.
    max_timeout: float = math.inf
    short_cards: Sequence[str] = ()  # These are kept for jobs that take at most `short_timeout`.
    short_timeout: float = 0

    def is_short(self, need: Need) -> bool:
        return not need.preemptible and need.timeout <= self.short_timeout

    def lets_use(self, need: Need, uuid: str) -> bool:
        return uuid not in self.short_cards or need.preemptible or self.is_short(need)

    def lets_last(self, need: Need) -> bool:
        """A job with no time limit gets `max_timeout` as it starts."""
        is_bound = need.gpus and need.seconds and not need.preemptible
        return not is_bound or need.timeout <= self.max_timeout


class RamPromise(NamedTuple):
    """The host memory that is promised to the jobs of one user's other queues."""

    user: str
    size: int
    since: float  # When the oldest of those jobs started.


class Policy(NamedTuple):
    slots: int
    reserve_after: float  # A job that has waited for so many seconds is overdue.
    max_cards: float = math.inf
    max_submitted: float = math.inf
    gpu_trouble: str | None = None  # Why no job may have a card now.
    site_max: float = math.inf  # For all of the user's queues, and preemptible jobs too.
    groups: Mapping[str, Group] = {}
    ram: float = math.inf  # What this queue's jobs may have between them.
    keeps_order: bool = False  # The user has chosen the order in which cards are taken.
    rules: SiteRules = SiteRules()
    ram_turn_at: float = -math.inf  # When a job of this queue with a `--ram` last began or ended.
    ram_promises: Sequence[RamPromise] = ()
    resting: Collection[str] = ()  # The cards that take no preemptible job for now.
    lent_slots: Mapping[str, int] = {}  # More slots for this pass alone, by group.

    def slots_of(self, group: str) -> int:
        """Return how many slots a group has. The group "" has the queue's own."""
        own = self.groups.get(group, Group()).slots if group else self.slots
        return own + self.lent_slots.get(group, 0)

    def rule_against(self, need: Need, card: Card) -> waits.Obstacle | None:
        """Return what would keep the job off this card even if the card were free."""
        if not self.rules.lets_use(need, card.uuid):
            return waits.KeptForShortJobs(self.rules.short_timeout)
        if need.preemptible and card.uuid in self.resting:
            return waits.Resting()
        return None
