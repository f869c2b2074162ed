"""`retry`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tsq.client.requests import ask
from tsq.client.selection import Jobs, is_pointless, selection_of
from tsq.core.errors import UsageError
from tsq.core.job.states import FAILURES
from tsq.core.text import from_spans
from tsq.home import unanswered
from tsq.home.paths import Home
from tsq.protocol import verbs

if TYPE_CHECKING:
    from tsq.protocol.messages import Retry


def retry(
    home: Home,
    *,
    jobs: Jobs | None,
    failed: bool = False,
    force: bool = False,
    with_dependents: bool = False,
    dry_run: bool = False,
    lineage: Sequence[str] = (),
) -> list[int]:
    """Return the ids of the jobs that were queued again."""
    if jobs is None and not failed:
        raise UsageError("say which jobs to retry, or use --failed")
    selection = selection_of(jobs, FAILURES if failed else ())
    if is_pointless(home, selection):
        return []
    asked: Retry = {
        "selection": selection,
        "force": bool(force),
        "with_dependents": bool(with_dependents),
        "dry_run": bool(dry_run),
    }
    ids = from_spans(ask(home, verbs.RETRY(asked))["ids"])
    if not dry_run:
        unanswered.note_added(home, ids, lineage)
    return ids
