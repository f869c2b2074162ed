"""Decides when to scan the cards, and which of them to leave alone."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import SKIPPED, Card, Scan
from tsq.daemon.gpus.prober import MOST_STUCK, Failure, Prober
from tsq.daemon.shared import NotYet, Shared, log

# An answer that takes longer than this is too old to place jobs by.
_SLOW_SECONDS = 3.0
# Without persistence mode a card takes up to 3 s to wake, at init or when it is first touched.
_SECONDS_PER_CARD = 4.0
_USUAL_MOST_CARDS = 8
# A faulty card is read so many times in each `[gpu] recover_after`.
_RECHECKS_PER_RECOVERY = 4
# How long a request may wait for a reading.
_LONGEST_WAIT = 60.0
# A backoff doubles with each failure, up to so many times its first length.
_MOST_BACKOFF_GROWTH = 20


class _Backoff(NamedTuple):
    """A time for which a card, or NVML as a whole, is left alone after it has failed."""

    problem: str
    delay: float
    until: float  # 0 once it has been lifted. It is kept, so that the next delay is longer.

    def lifted(self) -> "_Backoff":
        return self._replace(until=0)


def _is_set_aside(card: Card) -> bool:
    """Return whether a card is known to be faulty, and has shown no sign of recovery."""
    if card.parent:  # Its index is its card's, which may be well.
        return False
    return card.healthy_since is None and (card.confirmed or card.fault == "quarantined")


class Survey:
    """Keeps the latest scan of the cards, and has the probe make a new one when that is due."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._prober = Prober(shared.wakeups)
        self.scan: Scan | None = None
        # The scan arrived in this cycle, and was begun after the need for it arose.
        self.fresh = False
        self._wanted_at: float | None = None
        self._asked_at = -math.inf  # When the probe was last asked.
        self._scan_asked_at = -math.inf  # When it was asked for the scan that it gave last.
        self._answered_at = -math.inf
        self._was_slow = False
        # The probe is replaced once it has answered a question that was put after this moment.
        self._retire_at: float | None = None
        self._recheck_at = 0.0  # When the cards that are set aside are next read.
        self._nvml_backoff: _Backoff | None = None
        self._card_backoffs: dict[int, _Backoff] = {}  # By the card's index.

    def want(self, *, despite_backoff: bool = False) -> None:
        """Ask for a scan that begins after this moment."""
        if self._wanted_at is None:
            self._wanted_at = time.monotonic()
        if despite_backoff and self._nvml_backoff:
            self._nvml_backoff = self._nvml_backoff.lifted()

    def start_afresh(self) -> None:
        """Replace the probe, since an old one can look healthy while every new process fails.

        It answers once more first: it may hold Xids, or be stuck on a card that must be named.
        """
        self._recheck_at = 0
        self.fresh = False
        if self._prober.is_open:
            self._retire_at = time.monotonic()
        self.want()

    def forgive(self) -> None:
        """Lift every backoff, and have a new probe read all the cards."""
        if self._nvml_backoff:
            self._nvml_backoff = self._nvml_backoff.lifted()
        for index, backoff in self._card_backoffs.items():
            self._card_backoffs[index] = backoff.lifted()
        self.start_afresh()

    @property
    def is_overdue(self) -> bool:
        """Return whether the probe has been at its present step for longer than that can take."""
        cards = 1
        if self._prober.is_starting:
            cards = self._prober.card_count or _USUAL_MOST_CARDS
        return self._prober.busy and self._prober.silent_for > cards * _SECONDS_PER_CARD

    def await_reading(self, since: float, *, despite_backoff: bool = True) -> bool:
        """Return whether the cards were read after `since`. Raise NotYet if they soon may be."""
        if self._scan_asked_at >= since:
            return True
        self.want(despite_backoff=despite_backoff)
        is_backing_off = self._nvml_backoff is not None and not despite_backoff
        if self.is_overdue or is_backing_off or time.monotonic() > since + _LONGEST_WAIT:
            return False
        self._shared.wakeups.wake_in(0.5)
        raise NotYet

    @property
    def trouble(self) -> str | None:
        """Return why there is no scan to place jobs by, or None if there is one."""
        if self.scan and self.scan.error:
            return self.scan.error
        if self.is_overdue:
            return "NVML is slow to answer"
        if self.scan is None:
            return "the GPUs have not been read yet"
        return None

    def _back_off_nvml(self, problem: str) -> None:
        first_delay = min(self._shared.settings.gpu.poll, 1)
        self._nvml_backoff = _next_backoff(self._nvml_backoff, problem, first_delay)

    def _back_off_card(self, index: int, problem: str) -> None:
        earlier = self._card_backoffs.get(index)
        first_delay = self._shared.settings.gpu.probe_timeout
        self._card_backoffs[index] = _next_backoff(earlier, problem, first_delay, f"GPU {index}: ")

    def collect(self) -> Scan | None:
        """Return the scan that has just arrived, if one has."""
        self.fresh = False
        answer = self._prober.poll(self._shared.settings.gpu.probe_timeout)
        if answer is None:
            return None
        if not isinstance(answer, Failure):
            return self._accept(answer)
        self.want()
        if answer.problem is None:
            return None
        if answer.card is None:
            return self._accept(Scan(error=answer.problem))
        self._back_off_card(answer.card, f"{answer.problem} when it reads this card")
        return None

    def _accept(self, scan: Scan) -> Scan:
        """Make this the latest scan, and return it with the reason for each card it skipped."""
        self._answered_at = time.monotonic()
        self._scan_asked_at = self._asked_at
        self._judge_freshness()
        if self._retire_at is not None:
            self.fresh = False
            self.want()
            if self._retire_at <= self._asked_at:
                self._retire_at = None
                self._prober.close()
        if scan.error:
            self._back_off_nvml(scan.error)
        else:
            self._nvml_backoff = None
        readings = []
        for reading in scan.cards:
            if reading.problem != SKIPPED:
                self._card_backoffs.pop(reading.index, None)
            elif backoff := self._card_backoffs.get(reading.index):
                reading = reading._replace(problem=backoff.problem)
            readings.append(reading)
        if scan.error or any(reading.fault for reading in readings):
            # An open NVML blocks a reset, and a fresh probe must confirm a loss.
            self._prober.close()
        self.scan = scan._replace(cards=readings)
        return self.scan

    def _judge_freshness(self) -> None:
        """Decide whether jobs may be placed by the scan that has just arrived."""
        is_slow = self._answered_at - self._asked_at > _SLOW_SECONDS
        # A machine that is always slow must still get its jobs placed.
        is_stale = is_slow and not self._was_slow
        self._was_slow = is_slow
        if self._wanted_at is None or self._wanted_at <= self._asked_at:
            self.fresh = not is_stale
            self._wanted_at = None

    def _cards_to_skip(self, cards: Sequence[Card], now: float) -> list[int]:
        """Return the indices of the cards that the next scan should not touch.

        These have hung or crashed the probe, or are set aside and not due for another look.
        """
        is_last_probe = self._prober.count_stuck() >= MOST_STUCK - 1
        skip = [
            index
            for index, backoff in self._card_backoffs.items()
            if is_last_probe or now < backoff.until
        ]
        if now >= self._recheck_at:
            interval = self._shared.settings.gpu.recover_after / _RECHECKS_PER_RECOVERY
            self._recheck_at = now + interval
        else:
            skip += [card.index for card in cards if card.index is not None and _is_set_aside(card)]
        return skip

    def keep_up(self, cards: Sequence[Card], in_use: bool) -> None:
        """Ask for a scan if one is due. Let go of NVML when no job has a use for it."""
        if self._prober.busy:
            self._shared.wakeups.wake_in(1)
            return
        if not in_use and self._nvml_backoff and self._nvml_backoff.until:
            self._wanted_at = None  # A broken NVML is not tried again while no job needs it.
        now = time.monotonic()
        poll = self._shared.settings.gpu.poll
        due_at = self._next_scan_at(now, in_use)
        if now >= due_at:
            self._ask(cards, now)
        elif not in_use and now >= self._answered_at + poll:
            self._prober.close()
        elif in_use or self._prober.is_open:
            self._shared.wakeups.wake_in(min(due_at - now, poll))

    def _next_scan_at(self, now: float, in_use: bool) -> float:
        if self._wanted_at is not None:
            due_at = now
        elif in_use:
            due_at = self._answered_at + self._shared.settings.gpu.poll
        else:
            due_at = math.inf
        if self._nvml_backoff:
            return max(due_at, self._nvml_backoff.until)
        return due_at

    def _ask(self, cards: Sequence[Card], now: float) -> None:
        self._asked_at = now
        if self._prober.count_stuck() >= MOST_STUCK:
            self._do_without_probe(f"{MOST_STUCK} earlier ones are stuck in the driver")
        else:
            try:
                self._prober.ask(self._cards_to_skip(cards, now))
            except OSError as error:
                self._do_without_probe(error.strerror)
        self._shared.wakeups.wake_in(min(1, self._shared.settings.gpu.probe_timeout))

    def _do_without_probe(self, why: str | None) -> None:
        self._accept(Scan(error=f"NVML gets no new probe: {why}"))


def _next_backoff(
    earlier: _Backoff | None, problem: str, first_delay: float, log_prefix: str = ""
) -> _Backoff:
    """Return the backoff after one more failure, and log the problem if it is a new one."""
    delay = first_delay
    if earlier:
        delay = min(2 * earlier.delay, _MOST_BACKOFF_GROWTH * first_delay)
    if earlier is None or earlier.problem != problem:
        log.info("%s%s", log_prefix, problem)
    return _Backoff(problem, delay, time.monotonic() + delay)
