"""Tests CUDA on each card that is in doubt, and keeps jobs off the card until it passes.

The test is a small program called the canary.
"""

import math
import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from tsq.core.gpu.canary import Finding
from tsq.core.gpu.cards import Card
from tsq.core.units import MINUTE
from tsq.daemon.child import Child
from tsq.daemon.hooks import Hooks
from tsq.daemon.shared import Shared
from tsq.index.facts import Fact
from tsq.linux.machine import boot_id, seconds_asleep
from tsq.sharing import canary

# While jobs want cards, one that has failed is tried again after so many `[gpu] poll`s.
_POLLS_BETWEEN_TRIES = 10
# A suspension of fewer seconds than this is taken for noise in the clocks.
_LEAST_SLEEP = 2
# The canary keeps its own time limit. The daemon kills it only so many seconds later.
_CANARYS_LEEWAY = 2


class Trial(NamedTuple):
    """The doubt about one card, which lasts until a canary passes on it.

    It is kept in the index, so that a new daemon starts no job on that card either.
    """

    failure: str | None = None  # None until a canary has failed.
    mend: str | None = None  # What a person can do about the failure.
    tried_at: float = 0
    since: float | None = None  # When it first failed.


class _Asleep(NamedTuple):
    """How long the machine had been suspended since a boot, when the daemon last looked."""

    boot: str
    seconds: float


_TRIALS = Fact("trials", dict[str, Trial], {})  # By the card's UUID.
_ASLEEP = Fact("asleep", _Asleep, _Asleep("", 0))


class Trials:
    """Opens trials, runs their canaries, and records the verdicts."""

    def __init__(self, shared: Shared, hooks: Hooks, lease_directory: str) -> None:
        self._shared = shared
        self._hooks = hooks
        self._lease_directory = lease_directory
        # Both by the card's UUID.
        self._canaries: dict[str, Child] = {}
        self._passed_at: dict[str, float] = {}

    @property
    def open(self) -> dict[str, Trial]:
        """Return the trial of each card that is in doubt, by the card's UUID."""
        return self._shared.index.fact(_TRIALS)

    def doubt(self, uuids: Iterable[str], *, unless_just_passed: bool = False) -> None:
        """Open a trial for each of these cards that has none."""
        if unless_just_passed:
            uuids = [uuid for uuid in uuids if not self._has_just_passed(uuid)]
        doubted = {uuid: Trial() for uuid in uuids}
        trials = self.open
        if any(uuid not in trials for uuid in doubted):
            self._shared.index.set_fact(_TRIALS, doubted | trials)
            self._shared.wakeups.wake_in(0)

    def _has_just_passed(self, uuid: str) -> bool:
        return self._passed_at.get(uuid, -math.inf) >= time.monotonic() - MINUTE

    def drop(self, uuids: Iterable[str]) -> None:
        """Close the trials of these cards, so that they take jobs again."""
        dropped = set(uuids)
        kept = {uuid: trial for uuid, trial in self.open.items() if uuid not in dropped}
        self._shared.index.set_fact(_TRIALS, kept)

    def notice_resume(self, cards: Sequence[Card]) -> None:
        """Doubt every card if the machine has been suspended, even while no daemon ran."""
        before = self._shared.index.fact(_ASLEEP)
        now = _Asleep(boot_id(), seconds_asleep())
        has_rebooted = now.boot != before.boot
        seconds_known = 0 if has_rebooted else before.seconds
        has_slept = now.seconds > seconds_known + _LEAST_SLEEP
        if has_rebooted or has_slept:
            self._shared.index.set_fact(_ASLEEP, now)
        if has_slept:
            self.doubt(card.uuid for card in cards)

    def collect(self, cards: Sequence[Card], in_use: Collection[str]) -> list[str]:
        """Record what the canaries that have ended found. Return the cards that got a verdict."""
        judged = []
        by_uuid = {card.uuid: card for card in cards}
        if gone := self.open.keys() - by_uuid.keys():  # As a MIG instance that was removed.
            self.drop(gone)
        for uuid, child in self._canaries.items():
            if (finished := child.poll()) is None:
                continue
            self._shared.on_commit(partial(self._canaries.pop, uuid))
            if (card := by_uuid.get(uuid)) is None:
                continue
            found = canary.finding(
                finished.output,
                finished.status,
                timed_out=finished.timed_out,
                is_in_use=card.uuid in in_use,
            )
            self._record(card, found, cards)
            if found.verdict != "none":
                judged.append(card.uuid)
        return judged

    def _record(self, card: Card, found: Finding, cards: Sequence[Card]) -> None:
        """Close a card's trial or quarantine the card, by what its canary found."""
        earlier = self.open.get(card.uuid)
        if earlier is None:
            return  # A person has enabled it meanwhile.
        if found.verdict == "passed":
            self._passed_at[card.uuid] = time.monotonic()
        elif found.verdict == "none":
            self._shared.log_on_commit("%s: %s", card.label, found.reason)
            if earlier.failure:  # Only a pass brings it back.
                found = Finding("card", earlier.failure, earlier.mend)
        if not found.is_failure:
            self.drop([card.uuid])
            if earlier.failure:
                self._shared.log_on_commit("%s is back: %s", card.label, found.reason)
            return
        self._passed_at.pop(card.uuid, None)
        now = time.time()
        trial = Trial(found.reason, found.mend, tried_at=now, since=earlier.since or now)
        self._shared.index.set_fact(_TRIALS, self.open | {card.uuid: trial})
        if not earlier.failure:
            self._shared.log_on_commit("%s is quarantined: %s", card.label, found.reason)
            self._hooks.announce(
                f"{card.label} is quarantined", f"{card.uuid}: {found.reason}; {found.mend}"
            )
            if found.verdict == "host":  # The fault is not this card's alone.
                self.doubt(each.uuid for each in cards)

    def keep_up(self, cards: Sequence[Card], is_wanted: bool) -> None:
        """Start a canary on each of these cards whose trial is due for one.

        `cards` are those that would otherwise take jobs. One that has failed is tried more often
        if `is_wanted`, which says that this queue has GPU jobs.
        """
        settings = self._shared.settings.gpu
        pause = settings.recover_after
        if is_wanted:
            pause = min(pause, _POLLS_BETWEEN_TRIES * settings.poll)
        trials = self.open
        for card in cards:
            if card.uuid not in trials or card.uuid in self._canaries:
                continue
            seconds_left = trials[card.uuid].tried_at + pause - time.time()
            if 0 < seconds_left <= pause:  # More than that means that the clock was set back.
                self._shared.wakeups.wake_in(seconds_left)
            else:
                self._shared.on_commit(partial(self._start, card))

    def _start(self, card: Card) -> None:
        seconds = self._shared.settings.gpu.probe_timeout
        self._shared.wakeups.wake_in(1)
        invocation = canary.prepare(
            self._lease_directory, card.uuid, card.index, card.memory_total, seconds
        )
        if invocation:
            self._shared.close_after_cycle(invocation.lease)
            self._canaries[card.uuid] = Child(
                self._shared.wakeups,
                invocation.argv,
                seconds + _CANARYS_LEEWAY,
                env=invocation.env,
                keep=[invocation.lease],
            )
