"""The rows that `tsq wait` and `tsq run` tell a person about."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from tsq.client.index import read_index
from tsq.client.read.forecast import empty_machine
from tsq.client.read.rows import Row, Viewer
from tsq.client.status import current
from tsq.core.gpu.cards import Card
from tsq.core.job.record import Record
from tsq.core.job.states import exit_status
from tsq.core.schedule.estimates import Span
from tsq.core.schedule.needs import Need
from tsq.home.paths import Home
from tsq.index.schema import in_states

if TYPE_CHECKING:
    from tsq.core.schedule.policy import Policy

_FAILURES_NAMED = 5


class Failures(TypedDict):
    notes: list[str]
    status: int  # That of the first job which did not succeed, or else 0.
    some_are_removed: bool


def in_progress(home: Home, *, left: Sequence[int]) -> list[dict[str, Any]]:
    """Say how those of these jobs stand that run, or else the first of them."""
    with read_index(home) as index:
        wanted = set(left)
        running = [job for job in index.running() if job.id in wanted]
        rows = list(Viewer(home, index).rows(running or index.jobs(left[:1])))
    names = ("id", "state", "reason", "progress", "seconds_left")
    return [{name: getattr(row, name) for name in names} for row in rows]


def failures(home: Home, *, ids: Sequence[int]) -> Failures:
    """Name those of these finished jobs that went wrong."""
    with read_index(home) as index:
        # Of a long sweep, only the jobs that went wrong need a closer look.
        succeeded = set(index.among(ids, in_states(["succeeded"])))
        others = [job for job in ids if job not in succeeded]
        rows = list(Viewer(home, index).rows(index.jobs(others)))
    unwanted = (row for row in rows if not (row.job.outcome and row.job.outcome.is_as_wanted))
    return failures_among(unwanted) | {"some_are_removed": len(rows) < len(others)}


def failures_among(rows: Iterable[Row]) -> Failures:
    failed = [row for row in rows if row.state != "succeeded"]
    notes = [f"job {row.id} {row.state}: {row.reason}" for row in failed[:_FAILURES_NAMED]]
    if len(failed) > _FAILURES_NAMED:
        notes.append(f"{len(failed) - _FAILURES_NAMED:,} more did not succeed; see tsq list")
    statuses = (exit_status(row.state, row.ending.exit_code, row.ending.signal) for row in failed)
    return {"notes": notes, "status": next(statuses, 0), "some_are_removed": False}


def first_to_end(home: Home, *, ended: Sequence[int]) -> int:
    with read_index(home) as index:
        jobs = (current(home, index, job) for job in index.jobs(ended))
        endings = [(job.outcome.ended_at, job.id) for job in jobs if job.outcome]
    return min(endings)[1] if endings else ended[0]


class Prospect(NamedTuple):
    """How a job stands for which someone waits."""

    reason: str | None = None  # None if it has started, or nothing is known to keep it waiting.
    expected: Span | None = None


def prospect_of(home: Home, job: int) -> Prospect:
    with read_index(home) as index:
        viewer, record = Viewer(home, index), current(home, index, index.job(job))
        if viewer.is_about_to_start(record):
            return Prospect()
        row = viewer.row(record)
        lacks_only_cards = record.task.gpus and viewer.is_in_line(record)
        if row.expected or not lacks_only_cards:
            return Prospect(row.reason, row.expected)
        _, policy = empty_machine(index)
        cards = index.cards()
    return Prospect(row.reason, start_among_users(home, record, cards, policy))


def start_among_users(
    home: Home, job: Record, cards: Sequence[Card], policy: "Policy", or_at_once: bool = False
) -> Span | None:
    """Estimate from all users' notices, since a queue's own forecast knows only its own jobs."""
    # These load the scheduler.
    from tsq.client.read.gpus import look_at_machine
    from tsq.core.schedule.among_users import expected_start
    from tsq.core.schedule.machine import idle_offer

    report, holders, posted = look_at_machine(home, routine=True)
    in_service = {gpu["uuid"] for gpu in report["gpus"] if gpu["state"] in ("free", "leased")}
    idle = [idle_offer(card) for card in cards if card.uuid in in_service]
    need = Need.of(job.task, job.batch)
    return expected_start(
        need, os.geteuid(), idle, holders, posted, policy, time.time(), or_at_once
    )
