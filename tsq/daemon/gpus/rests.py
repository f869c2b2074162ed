"""Remembers this queue's preemptions, and says which cards are left free because of them."""

import time
from collections.abc import Collection, Sequence

from tsq.core.fairness.rests import Rest
from tsq.core.fairness.turns import Holder
from tsq.daemon.shared import Shared
from tsq.index.facts import Fact

_RESTS = Fact("rests", dict[str, Rest], {})


class Rests:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._in_use_at: dict[str, float] = {}  # When an ordinary job was last seen on each card.

    def note_preemption(self, cards: Sequence[str]) -> float:
        """Count a preemption on these cards, and return for how long the job is to wait."""
        now = time.time()
        earlier = self._shared.index.fact(_RESTS)
        rests = {uuid: earlier.get(uuid, Rest()).with_another(now) for uuid in cards}
        self._shared.index.set_fact(_RESTS, earlier | rests)
        first = self._shared.settings.gpu.preempt_pause
        return max((rest.seconds(first) for rest in rests.values()), default=0)

    def resting(self) -> set[str]:
        """Return the cards that have not been free of ordinary jobs for long enough.

        Once one has, its rest is over until the next preemption.
        """
        now = time.time()
        resting = set()
        for uuid, rest in self._shared.index.fact(_RESTS).items():
            seconds = rest.seconds(self._shared.settings.gpu.preempt_pause)
            free_since = max(rest.last_at, self._in_use_at.get(uuid, 0))
            if rest.is_recent(now) and now < free_since + seconds:
                resting.add(uuid)
        return resting

    def watch(self, resting: Collection[str], holders: Sequence[Holder]) -> None:
        """Start the rest afresh for each of these cards that an ordinary job is on."""
        for holder in holders:
            if holder.card in resting and not holder.is_preemptible:
                self._in_use_at[holder.card] = time.time()
        if resting:
            self._shared.wakeups.wake_in(1)
