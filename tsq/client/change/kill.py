"""`kill` and `requeue`. Each returns once the wish is stored, and not once the job has gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tsq.client.requests import ask
from tsq.client.selection import Duration, Jobs, is_pointless, named, selection_of
from tsq.core import values
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.states import UNFINISHED, WAITING
from tsq.core.text import from_spans
from tsq.core.units import parse_duration
from tsq.home.paths import Home
from tsq.protocol import verbs

if TYPE_CHECKING:
    from tsq.protocol.messages import Kill, Requeue


def kill(
    home: Home,
    *,
    jobs: Jobs | None,
    grace: Duration | None = None,
    all: bool = False,
    dry_run: bool = False,
) -> list[int]:
    if all and jobs is not None:
        raise UsageError("give jobs or --all, not both")
    if not all and jobs is None:
        raise UsageError("say which jobs to kill, or use --all")
    seconds = values.checked("--grace", parse_duration, grace)
    selection = selection_of(jobs, UNFINISHED if all else ())
    return _send(home, {"selection": selection, "grace": seconds, "dry_run": bool(dry_run)})


def _send(home: Home, asked: Kill) -> list[int]:
    if is_pointless(home, asked["selection"]):
        return []
    try:
        return from_spans(ask(home, verbs.KILL(asked))["ids"])
    except TsqError as error:
        from tsq.client.change import full_disk

        if asked.get("dry_run") or not full_disk.may_explain(home, error):
            raise
        return full_disk.kill(home, asked)


def cancel_waiting(home: Home, *, ids: Sequence[int]) -> list[int]:
    """Cancel those of these jobs that have not started, and return the cancelled ones' ids."""
    from tsq.client.index import read_index
    from tsq.client.status import shown_state
    from tsq.index.schema import in_states

    with read_index(home) as index:
        handed_over = index.jobs(index.among(ids, in_states(["running"])))
        waiting_elsewhere = [job.id for job in handed_over if shown_state(home, job) == "queued"]
    # The daemon looks at the state, so a job that starts at this very moment is left alone.
    _send(home, {"selection": {"ids": list(ids), "states": list(WAITING)}, "grace": None})
    if waiting_elsewhere:
        _send(home, {"selection": {"ids": waiting_elsewhere}, "grace": None})
    with read_index(home) as index:
        return sorted({*waiting_elsewhere, *index.among(ids, in_states(["cancelled"]))})


def requeue(
    home: Home,
    *,
    jobs: Jobs,
    hold: bool = False,
    grace: Duration | None = None,
    dry_run: bool = False,
) -> list[int]:
    seconds = values.checked("--grace", parse_duration, grace)
    asked: Requeue = {"selection": named(jobs), "grace": seconds, "hold": bool(hold)}
    return from_spans(ask(home, verbs.REQUEUE({**asked, "dry_run": bool(dry_run)}))["ids"])
