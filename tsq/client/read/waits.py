"""The rows that `tsq wait` and `tsq run` tell a person about."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tsq.client.index import read_index
from tsq.client.read.forecast import empty_machine
from tsq.client.read.rows import Row, Viewer
from tsq.client.status import current
from tsq.core.gpu.cards import Card
from tsq.core.job.record import Record
from tsq.core.schedule.estimates import Span
from tsq.core.schedule.needs import Need
from tsq.home.paths import Home
from tsq.index.schema import in_states

if TYPE_CHECKING:
    from tsq.core.schedule.policy import Policy


def in_progress(home: Home, left: Sequence[int]) -> list[Row]:
    """Return those of these jobs that run, or else the first of them."""
    with read_index(home) as index:
        wanted = set(left)
        running = [job for job in index.running() if job.id in wanted]
        return list(Viewer(home, index).rows(running or index.jobs(left[:1])))


def unsuccessful(home: Home, ids: Sequence[int]) -> list[Row | None]:
    """Return the rows of the jobs that went wrong, with None for each that was removed."""
    with read_index(home) as index:
        # Of a long sweep, only the jobs that went wrong need a closer look.
        succeeded = set(index.among(ids, in_states(["succeeded"])))
        others = [job for job in ids if job not in succeeded]
        rows = list(Viewer(home, index).rows(index.jobs(others)))
    removed = [None] * (len(others) - len(rows))
    return [
        *(row for row in rows if not (row.job.outcome and row.job.outcome.is_as_wanted)),
        *removed,
    ]


def first_to_end(home: Home, ended: Sequence[int]) -> int:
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
    return Prospect(row.reason, _start_among_users(home, record, cards, policy))


def _start_among_users(
    home: Home, job: Record, cards: Sequence[Card], policy: "Policy"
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
    return expected_start(need, os.geteuid(), idle, holders, posted, policy, time.time())
