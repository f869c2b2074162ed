"""Keeps a broken card from failing the whole queue, one job after another.

This is guesswork, for where the canary gives no verdict. It is worked out afresh from recent runs,
so it lifts as soon as its evidence fails, and a user's broken sweep leaves no mark on a card.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tsq.core.job.calls import is_call
from tsq.core.job.record import Outcome, Record
from tsq.core.schedule.families import hash_of, program_of
from tsq.core.units import HOUR, MINUTE, format_clock

QUICK = MINUTE  # A job that lasts this long shows that its cards work.
STREAK = 3  # So many quick failures in a row make a card suspect.
FIRST_QUARANTINE = 10 * MINUTE
_LONGEST_QUARANTINE = 4 * HOUR

Verdict = Literal["running", "worked", "device error", "unexplained", "other"]


def _verdict(outcome: Outcome | None, seconds: float) -> Verdict:
    """Return what an attempt says of its cards. It has no outcome while it runs."""
    if seconds >= QUICK:
        return "worked"
    if outcome is None:
        return "running"
    if outcome.state == "succeeded":
        return "worked"
    if outcome.state != "failed" or outcome.cause not in (None, "fatal_output"):
        return "other"
    if outcome.blame is None:
        return "unexplained"
    return "device error" if outcome.blame == "device" else "other"


def _family_hash(job: Record) -> int:
    """Return a number that a sweep's jobs share, as do commands that differ only in numbers."""
    # Each `submit` of a call is a sweep of its own, so calls go by their command.
    if job.sweep and not is_call(job.task.argv):
        return hash_of(str(job.batch))
    return hash_of(re.sub(r"[\d.]+", "", job.task.cwd + job.task.command))


class Run(NamedTuple):
    """An attempt, as evidence about the cards that it ran on."""

    family: int
    cards: Sequence[str]
    started_at: float
    seconds: float
    verdict: Verdict
    program: int = 0  # Its hash, if it ran to its own end, and so tells how long that takes.

    @classmethod
    def of(cls, job: Record, outcome: Outcome | None, now: float) -> "Run":
        assert job.launch
        until = outcome.ended_at if outcome else now
        seconds = max(0, until - job.launch.at)
        return cls(
            family=_family_hash(job),
            cards=job.launch.gpu_uuids,
            started_at=job.launch.at,
            seconds=seconds,
            verdict=_verdict(outcome, seconds),
            program=hash_of(program_of(job.task)) if outcome and not job.stop else 0,
        )

    @property
    def ended_at(self) -> float:
        return self.started_at + self.seconds

    @property
    def is_suspect(self) -> bool:
        return self.verdict in ("device error", "unexplained")


def without_card(runs: Sequence[Run], card: str) -> list[Run]:
    """Return the evidence that is left once there is a verdict on this card."""
    left = []
    for run in runs:
        other_cards = [uuid for uuid in run.cards if uuid != card]
        if other_cards:
            left.append(run._replace(cards=other_cards))
    return left


def _streak(runs: Sequence[Run]) -> list[Run]:
    """Return the suspect failures since the last sign of health, latest first."""
    streak = []
    for run in sorted(runs, key=lambda run: run.started_at, reverse=True):
        if run.verdict == "worked":
            break
        if run.is_suspect:
            streak.append(run)
    return streak


def _quarantine(streak: Sequence[Run], now: float, why: str) -> str | None:
    """Return the reason to show if this streak puts a card in quarantine now.

    When a quarantine ends, jobs may try the card again. Each that fails doubles the next
    quarantine: 10 minutes, then 20, then 40.
    """
    if len(streak) < STREAK:
        return None
    latest = streak[0]
    began_quarantine = streak[-STREAK]  # The failure that first made the streak long enough.
    first_trial_at = began_quarantine.started_at + FIRST_QUARANTINE
    failed_trials = sum(1 for run in streak if run.started_at > first_trial_at)
    until = latest.ended_at + min(FIRST_QUARANTINE * 2**failed_trials, _LONGEST_QUARANTINE)
    if now >= until:
        return None
    return (
        f"{len(streak)} jobs in a row failed quickly {why}; "
        f"quarantined until {format_clock(until)}, or tsq gpus enable"
    )


def _is_the_cards_fault(card: str, streak: Sequence[Run], runs: Sequence[Run]) -> bool:
    """Return whether like jobs work on another card, and never fail there.

    If the latest failures all point to the device, a job of any family will do to compare.
    """
    recent = streak[:STREAK]
    families = {run.family for run in recent}
    are_device_errors = all(run.verdict == "device error" for run in recent)
    streak_began_at = streak[-1].started_at
    elsewhere = [
        run
        for run in runs
        if card not in run.cards
        and (are_device_errors or run.family in families)
        and run.ended_at >= streak_began_at
    ]

    # A job that still runs counts as working once it has well outlasted the failures.
    long_enough = 2 * max(run.seconds for run in recent)
    good_cards: set[str] = set()
    for run in elsewhere:
        if run.verdict == "worked" or (run.verdict == "running" and run.seconds > long_enough):
            good_cards.update(run.cards)
    if not good_cards:
        return False
    like_failures = (run for run in elsewhere if run.is_suspect and run.family in families)
    return not any(good_cards.issuperset(run.cards) for run in like_failures)


def _quarantine_after_fault(runs: Sequence[Run], fault_at: float, now: float) -> str | None:
    """Return the reason to quarantine every card, if jobs have only failed since a GPU fault."""
    since_fault = [run for run in runs if run.started_at >= fault_at]
    if any(run.verdict == "worked" for run in since_fault):
        return None
    why = "after a GPU fault, which can break CUDA on every card"
    return _quarantine(_streak(since_fault), now, why)


def quarantines(
    cards: Sequence[str], runs: Sequence[Run], fault_at: float | None, now: float
) -> dict[str, str]:
    """Return why to start nothing on a card, by UUID. `fault_at` is when a card last failed."""
    if fault_at is not None:
        reason = _quarantine_after_fault(runs, fault_at, now)
        if reason:
            return dict.fromkeys(cards, reason)
    reasons = {}
    for card in cards:
        streak = _streak([run for run in runs if card in run.cards])
        reason = _quarantine(streak, now, "on this card while others work")
        if reason and _is_the_cards_fault(card, streak, runs):
            reasons[card] = reason
    return reasons
