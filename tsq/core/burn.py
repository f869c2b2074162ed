"""Keeps a broken card from burning down the queue, one quick failure after another.

A hold is worked out afresh from recent runs, so it lifts as soon as its evidence fails, and a
user's broken sweep leaves no mark on a card.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.job import Outcome, Record
from tsq.core.units import HOUR, MINUTE, format_clock

QUICK = MINUTE
STREAK = 3
FIRST_HOLD = 10 * MINUTE


class Run(NamedTuple):
    family: str
    cards: Sequence[str]
    started_at: float
    outcome: Outcome | None  # None while it runs.

    @classmethod
    def of(cls, job: Record, outcome: Outcome | None = None) -> "Run":
        """Jobs are one family when one `add` made them, or they differ only in numbers."""
        assert job.launch
        family = str(job.batch) if job.sweep else re.sub(r"[\d.]+", "", job.task.command)
        return cls(family, job.launch.gpu_uuids, job.launch.at, outcome)

    def seconds(self, now: float) -> float:
        return (self.outcome.ended_at if self.outcome else now) - self.started_at

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.state == "succeeded"

    @property
    def failed_quickly(self) -> bool:
        ending = self.outcome
        return (
            ending is not None
            and (ending.state, ending.cause) in (("failed", None), ("failed", "fatal_output"))
            and self.seconds(0) < QUICK
        )


def _streak(runs: Sequence[Run], now: float) -> list[Run]:
    """The quick failures since the last sign of health, latest first."""
    streak = []
    for run in sorted(runs, key=lambda run: run.started_at, reverse=True):
        if run.succeeded or run.seconds(now) >= QUICK:
            break
        if run.failed_quickly and run.outcome and run.outcome.blame != "job":
            streak.append(run)
    return streak


def _hold(streak: Sequence[Run], now: float, why: str) -> str | None:
    """Each further failure doubles the time until the next trial."""
    if len(streak) < STREAK:
        return None
    last = streak[0]
    trials = sum(run.started_at > streak[-STREAK].started_at + FIRST_HOLD for run in streak)
    until = last.started_at + last.seconds(now) + min(FIRST_HOLD * 2 ** min(trials, 8), 4 * HOUR)
    if now >= until:
        return None
    return (
        f"{len(streak)} jobs in a row failed quickly {why}; "
        f"held until {format_clock(until)}, or tsq gpus enable"
    )


def _works_elsewhere(card: str, streak: Sequence[Run], runs: Sequence[Run], now: float) -> bool:
    recent = streak[:STREAK]
    families = {run.family for run in recent}
    device_errors = all(run.outcome and run.outcome.blame == "device" for run in recent)
    outlasted = 2 * max(run.seconds(now) for run in recent)
    return any(
        card not in run.cards
        and (device_errors or run.family in families)
        and (run.succeeded or (not run.failed_quickly and run.seconds(now) > outlasted))
        and run.started_at + run.seconds(now) >= streak[-1].started_at
        for run in runs
    )


def holds(
    cards: Sequence[str], runs: Sequence[Run], fault_at: float | None, now: float
) -> dict[str, str]:
    """Why to start nothing on a card, by UUID. `fault_at` is when a card last failed."""
    if fault_at is not None:
        since = _streak([run for run in runs if run.started_at >= fault_at], now)
        if reason := _hold(since, now, "after a GPU fault, which can break CUDA on every card"):
            return dict.fromkeys(cards, reason)
    found = {}
    for card in cards:
        streak = _streak([run for run in runs if card in run.cards], now)
        reason = _hold(streak, now, "on this card while others work")
        if reason and _works_elsewhere(card, streak, runs, now):
            found[card] = reason
    return found
