"""Has a canary try each card that is in doubt, and keeps jobs off it until it passes."""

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

_POLLS_BETWEEN_TRIES = 10
_LEAST_SLEEP = 2


class Trial(NamedTuple):
    """It is in the index, so that a new daemon starts no job on a card that is in doubt."""

    failure: str | None = None  # None until a canary has failed.
    mend: str | None = None
    tried_at: float = 0
    since: float | None = None


class _Asleep(NamedTuple):
    """How long the machine had been suspended since a boot, when the daemon last looked."""

    boot: str
    seconds: float


_TRIALS = Fact("trials", dict[str, Trial], {})  # By the card's UUID.
_ASLEEP = Fact("asleep", _Asleep, _Asleep("", 0))


class Trials:
    def __init__(self, shared: Shared, hooks: Hooks, lease_directory: str) -> None:
        self._shared, self._hooks, self._lease_directory = shared, hooks, lease_directory
        self._canaries: dict[str, Child] = {}
        self._passed_at: dict[str, float] = {}

    @property
    def open(self) -> dict[str, Trial]:
        return self._shared.index.fact(_TRIALS)

    def doubt(self, uuids: Iterable[str], *, unless_just_passed: bool = False) -> None:
        lately = time.monotonic() - MINUTE if unless_just_passed else math.inf
        due = {uuid: Trial() for uuid in uuids if self._passed_at.get(uuid, -math.inf) < lately}
        if due.keys() - (trials := self.open).keys():
            self._shared.index.set_fact(_TRIALS, due | trials)
            self._shared.wakeups.wake_in(0)

    def drop(self, uuids: Iterable[str]) -> None:
        gone = set(uuids)
        self._shared.index.set_fact(
            _TRIALS, {u: each for u, each in self.open.items() if u not in gone}
        )

    def notice_resume(self, cards: Sequence[Card]) -> None:
        """Even one that came while no daemon ran."""
        boot, before = self._shared.index.fact(_ASLEEP)
        if boot != boot_id() or seconds_asleep() > before + _LEAST_SLEEP:
            self._shared.index.set_fact(_ASLEEP, _Asleep(boot_id(), asleep := seconds_asleep()))
            if asleep > (before if boot == boot_id() else 0) + _LEAST_SLEEP:
                self.doubt(card.uuid for card in cards)

    def collect(self, cards: Sequence[Card], in_use: Collection[str]) -> list[str]:
        """Returns the cards on which there is now a verdict, one way or the other."""
        judged = []
        for card in cards:
            if (child := self._canaries.get(card.uuid)) and (finished := child.poll()):
                self._shared.on_commit(partial(self._canaries.pop, card.uuid))
                found = canary.finding(
                    finished.output,
                    finished.status,
                    timed_out=finished.timed_out,
                    is_in_use=card.uuid in in_use,
                )
                self._record(card, found, cards)
                judged += [card.uuid] * (found.verdict != "none")
        return judged

    def _record(self, card: Card, found: Finding, cards: Sequence[Card]) -> None:
        if (earlier := self.open.get(card.uuid)) is None:
            return  # A person has enabled it meanwhile.
        if found.verdict == "passed":
            self._passed_at[card.uuid] = time.monotonic()
        if found.verdict == "none":
            self._shared.log_on_commit("%s: %s", card.label, found.reason)
        if found.verdict == "none" and earlier.failure:  # Only a pass brings it back.
            found = Finding("card", earlier.failure, earlier.mend)
        if not found.is_failure:
            self.drop([card.uuid])
            if earlier.failure:
                self._shared.log_on_commit("%s is back: %s", card.label, found.reason)
            return
        self._passed_at.pop(card.uuid, None)
        trial = Trial(found.reason, found.mend, time.time(), earlier.since or time.time())
        self._shared.index.set_fact(_TRIALS, self.open | {card.uuid: trial})
        if not earlier.failure:
            self._shared.log_on_commit("%s is quarantined: %s", card.label, found.reason)
            self._hooks.announce(
                f"{card.label} is quarantined", f"{card.uuid}: {found.reason}; {found.mend}"
            )
            if found.verdict == "host":
                self.doubt(each.uuid for each in cards)

    def keep_up(self, cards: Sequence[Card], is_wanted: bool) -> None:
        """Of `cards`, which would take jobs. One that failed is tried oftener if `is_wanted`."""
        gpu, trials = self._shared.settings.gpu, self.open
        pause = min(gpu.recover_after, _POLLS_BETWEEN_TRIES * gpu.poll if is_wanted else math.inf)
        for card in cards:
            if card.uuid not in trials or card.uuid in self._canaries:
                continue
            if 0 < (left := trials[card.uuid].tried_at + pause - time.time()) <= pause:
                self._shared.wakeups.wake_in(left)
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
                seconds + 2,
                env=invocation.env,
                keep=[invocation.lease],
            )
