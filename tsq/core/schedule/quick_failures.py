"""Keeps a broken card from failing the whole queue, one job after another.

This is guesswork, for where the canary gives no verdict. It is worked out afresh from recent runs,
so it lifts as soon as its evidence fails, and a user's broken sweep leaves no mark on a card.
"""

import zlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tsq.core.job.calls import is_call
from tsq.core.job.record import Outcome, Record
from tsq.core.schedule.needs import family_of
from tsq.core.units import HOUR, MINUTE, format_clock

QUICK = MINUTE
STREAK = 3
FIRST_QUARANTINE = 10 * MINUTE


Verdict = Literal["running", "worked", "device error", "unexplained", "other"]


def _verdict(outcome: Outcome, seconds: float) -> Verdict:
    if outcome.state == "succeeded" or seconds >= QUICK:
        return "worked"
    if outcome.state != "failed" or outcome.cause not in (None, "fatal_output"):
        return "other"
    if outcome.blame is None:
        return "unexplained"
    return "device error" if outcome.blame == "device" else "other"


class Run(NamedTuple):
    family: int
    cards: Sequence[str]
    started_at: float
    seconds: float
    verdict: Verdict

    @classmethod
    def of(cls, job: Record, outcome: Outcome | None, now: float) -> "Run":
        assert job.launch
        is_one_of_many = job.sweep and not is_call(job.task.argv)  # Each `submit` is a sweep.
        kin = str(job.batch) if is_one_of_many else family_of(job.task, job.batch)
        seconds = max(0, (outcome.ended_at if outcome else now) - job.launch.at)
        so_far: Verdict = "worked" if seconds >= QUICK else "running"
        verdict = _verdict(outcome, seconds) if outcome else so_far
        return cls(zlib.crc32(kin.encode()), job.launch.gpu_uuids, job.launch.at, seconds, verdict)

    @property
    def is_suspect(self) -> bool:
        return self.verdict in ("device error", "unexplained")


def without_card(runs: Sequence[Run], card: str) -> list[Run]:
    """The evidence that is left once there is a verdict on this card."""
    rest = (run._replace(cards=[each for each in run.cards if each != card]) for run in runs)
    return [run for run in rest if run.cards]


def _streak(runs: Sequence[Run]) -> list[Run]:
    """The suspect failures since the last sign of health, latest first."""
    streak = []
    for run in sorted(runs, key=lambda run: run.started_at, reverse=True):
        if run.verdict == "worked":
            break
        if run.is_suspect:
            streak.append(run)
    return streak


def _quarantine(streak: Sequence[Run], now: float, why: str) -> str | None:
    """Each failed trial doubles the time until the next."""
    if len(streak) < STREAK:
        return None
    last = streak[0]
    trials = sum(run.started_at > streak[-STREAK].started_at + FIRST_QUARANTINE for run in streak)
    until = last.started_at + last.seconds + min(FIRST_QUARANTINE * 2**trials, 4 * HOUR)
    if now >= until:
        return None
    return (
        f"{len(streak)} jobs in a row failed quickly {why}; "
        f"held until {format_clock(until)}, or tsq gpus enable"
    )


def _is_the_cards_fault(card: str, streak: Sequence[Run], runs: Sequence[Run]) -> bool:
    """Whether like jobs work on another card, and never fail there."""
    recent = streak[:STREAK]
    families = {run.family for run in recent}
    device_errors = all(run.verdict == "device error" for run in recent)
    outlasted = 2 * max(run.seconds for run in recent)
    elsewhere = [
        run
        for run in runs
        if card not in run.cards
        and (device_errors or run.family in families)
        and run.started_at + run.seconds >= streak[-1].started_at
    ]
    good_cards = {
        uuid
        for run in elsewhere
        if run.verdict == "worked" or (run.verdict == "running" and run.seconds > outlasted)
        for uuid in run.cards
    }
    failures = (run for run in elsewhere if run.is_suspect and run.family in families)
    return bool(good_cards) and not any(good_cards.issuperset(run.cards) for run in failures)


def quarantines(
    cards: Sequence[str], runs: Sequence[Run], fault_at: float | None, now: float
) -> dict[str, str]:
    """Why to start nothing on a card, by UUID. `fault_at` is when a card last failed."""
    since_fault = [run for run in runs if fault_at is not None and run.started_at >= fault_at]
    if not any(run.verdict == "worked" for run in since_fault):
        why = "after a GPU fault, which can break CUDA on every card"
        if reason := _quarantine(_streak(since_fault), now, why):
            return dict.fromkeys(cards, reason)
    found = {}
    for card in cards:
        streak = _streak([run for run in runs if card in run.cards])
        reason = _quarantine(streak, now, "on this card while others work")
        if reason and _is_the_cards_fault(card, streak, runs):
            found[card] = reason
    return found
