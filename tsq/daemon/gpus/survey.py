"""Decides when to read the GPUs, and which of them to leave alone."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import SKIPPED, Card, Scan
from tsq.daemon.gpus.prober import MOST_STUCK, Failure, Prober
from tsq.daemon.shared import NotYet, Shared, log

# An answer that takes longer than this is too old to place jobs by.
_SLOW = 3.0
# Without persistence mode a card takes up to 3 s to wake, at init or when it is first touched.
_SECONDS_PER_CARD = 4.0
_USUAL_MOST_CARDS = 8
_RECHECKS_PER_RECOVERY = 4
# How long a request may wait for a reading.
_LONGEST_WAIT = 60.0


class _Backoff(NamedTuple):
    problem: str
    delay: float
    until: float


class Survey:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._prober = Prober(shared.wakeups)
        self.scan: Scan | None = None
        self.fresh = False  # It arrived in this turn, and was begun after the need for it.
        self._wanted_at: float | None = None
        self._asked_at = self._answered_at = self._scan_asked_at = -math.inf
        self._was_slow = False
        self._retire_at: float | None = None
        self._recheck_at = 0.0
        # By card index; under None for NVML as a whole.
        self._backoffs: dict[int | None, _Backoff] = {}

    def want(self, *, despite_backoff: bool = False) -> None:
        if self._wanted_at is None:
            self._wanted_at = time.monotonic()
        if despite_backoff and None in self._backoffs:
            self._backoffs[None] = self._backoffs[None]._replace(until=0)

    def start_afresh(self) -> None:
        """An old probe can look healthy while every new process fails, so replace it.

        It answers once more first: it may hold Xids, or be stuck on a card that must be named.
        """
        self._recheck_at, self.fresh = 0, False
        if self._prober.is_open:
            self._retire_at = time.monotonic()
        self.want()

    def forgive(self) -> None:
        self._backoffs = {card: each._replace(until=0) for card, each in self._backoffs.items()}
        self.start_afresh()

    @property
    def is_overdue(self) -> bool:
        silence, is_starting = self._prober.silence()
        cards = (self._prober.card_count or _USUAL_MOST_CARDS) if is_starting else 1
        return self._prober.busy and silence > cards * _SECONDS_PER_CARD

    def await_reading(self, since: float, *, despite_backoff: bool = True) -> bool:
        """Whether the cards were read after `since`. Raises NotYet while that may soon be so."""
        if self._scan_asked_at >= since:
            return True
        self.want(despite_backoff=despite_backoff)
        is_hopeless = self.is_overdue or (not despite_backoff and None in self._backoffs)
        if is_hopeless or time.monotonic() > since + _LONGEST_WAIT:
            return False
        self._shared.wakeups.wake_in(0.5)
        raise NotYet

    @property
    def trouble(self) -> str | None:
        if self.scan and self.scan.error:
            return self.scan.error
        if self.is_overdue:
            return "NVML is slow to answer"
        return None if self.scan else "the GPUs have not been read yet"

    def _back_off(self, card: int | None, problem: str) -> None:
        gpu = self._shared.settings.gpu
        first = min(gpu.poll, 1) if card is None else gpu.probe_timeout
        earlier = self._backoffs.get(card)
        delay = min(2 * earlier.delay, 20 * first) if earlier else first
        self._backoffs[card] = _Backoff(problem, delay, time.monotonic() + delay)
        if not earlier or earlier.problem != problem:
            log.info("%s%s", "" if card is None else f"GPU {card}: ", problem)

    def collect(self) -> Scan | None:
        """The scan that has just arrived, if one has."""
        self.fresh = False
        answer = self._prober.poll(self._shared.settings.gpu.probe_timeout)
        if isinstance(answer, Failure):
            self.want()
            if answer.problem and answer.card is not None:
                self._back_off(answer.card, f"{answer.problem} when it reads this card")
            if not answer.problem or answer.card is not None:
                return None
            answer = Scan(error=answer.problem)
        return answer and self._accept(answer)

    def _accept(self, scan: Scan) -> Scan:
        self._answered_at, self._scan_asked_at = time.monotonic(), self._asked_at
        slow = self._answered_at - self._asked_at > _SLOW
        # A machine that is always slow must still get its jobs placed.
        stale, self._was_slow = slow and not self._was_slow, slow
        if self._wanted_at is None or self._wanted_at <= self._asked_at:
            self.fresh, self._wanted_at = not stale, None
        if self._retire_at is not None:
            self.fresh = False
            self.want()
            if self._retire_at <= self._asked_at:
                self._retire_at = None
                self._prober.close()
        if scan.error:
            self._back_off(None, scan.error)
        else:
            self._backoffs.pop(None, None)
        cards = []
        for reading in scan.cards:
            if reading.problem != SKIPPED:
                self._backoffs.pop(reading.index, None)
            elif backoff := self._backoffs.get(reading.index):
                reading = reading._replace(problem=backoff.problem)
            cards.append(reading)
        if scan.error or any(reading.fault for reading in cards):
            # An open NVML blocks a reset, and a fresh probe must confirm a loss.
            self._prober.close()
        self.scan = scan._replace(cards=cards)
        return self.scan

    def _cards_to_skip(self, cards: Sequence[Card], now: float) -> list[int]:
        """Cards that hung the probe; and those set aside, except for a look now and then."""
        crowded = self._prober.stuck() >= MOST_STUCK - 1
        skip = [
            index
            for index, backoff in self._backoffs.items()
            if index is not None and (crowded or now < backoff.until)
        ]
        if now >= self._recheck_at:
            self._recheck_at = (
                now + self._shared.settings.gpu.recover_after / _RECHECKS_PER_RECOVERY
            )
            return skip
        return skip + [
            card.index
            for card in cards
            if card.index is not None
            and card.healthy_since is None
            and (card.confirmed or card.fault == "quarantined")
        ]

    def keep_up(self, cards: Sequence[Card], in_use: bool) -> None:
        """Ask for a scan if one is due. Lets go of NVML when no job has a use for it."""
        now, wakeups, poll = time.monotonic(), self._shared.wakeups, self._shared.settings.gpu.poll
        if self._prober.busy:
            wakeups.wake_in(1)
            return
        if not in_use and None in self._backoffs and self._backoffs[None].until:
            self._wanted_at = None
        due = now if self._wanted_at else self._answered_at + poll if in_use else math.inf
        if backoff := self._backoffs.get(None):
            due = max(due, backoff.until)
        if now >= due:
            self._ask(cards, now)
        elif not in_use and now >= self._answered_at + poll:
            self._prober.close()
        elif in_use or self._prober.is_open:
            wakeups.wake_in(min(due, now + poll) - now)

    def _ask(self, cards: Sequence[Card], now: float) -> None:
        self._asked_at = now
        try:
            if self._prober.stuck() >= MOST_STUCK:
                raise OSError(0, f"{MOST_STUCK} earlier ones are stuck in the driver")
            self._prober.ask(self._cards_to_skip(cards, now))
        except OSError as error:
            self._accept(Scan(error=f"NVML gets no new probe: {error.strerror}"))
        self._shared.wakeups.wake_in(min(1, self._shared.settings.gpu.probe_timeout))
