"""Sends an add to the daemon. Every kind of add ends here."""

from __future__ import annotations

from tsq.client.requests import ask
from tsq.home import unanswered
from tsq.protocol import verbs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any, NotRequired, TypedDict

    from tsq.core.job.record import Snapshot, Task
    from tsq.core.sweep.members import Base, Variant
    from tsq.home.paths import Home
    from tsq.protocol.messages import Add, Added

    class Sent(TypedDict):
        ids: list[int]  # One for each job that was asked for. `--once` may have reused some.
        notes: list[str]  # For the person who added them.
        plan: NotRequired[list[dict[str, Any]]]  # For a dry run: the jobs that it would add.


def send(
    home: Home, asked: Add, notes: list[str], lineage: Sequence[str], like: Task | None = None
) -> Sent:
    """Return once the jobs are on disk.

    `lineage` is that of the process that adds them, and `like` the task that they are a clone of.
    """
    options = asked["options"]
    sent_snapshot = options.pop("sent_snapshot", None)
    if options.get("snapshot") and not asked.get("dry_run"):
        added = _ask_with_snapshot(home, asked, sent_snapshot)
    else:
        added = ask(home, verbs.ADD(asked))

    new_ids = range(added["first"], added["first"] + added["count"])
    ids = added["ids"] if "ids" in added else list(new_ids)
    sent: Sent = {"ids": ids, "notes": notes + added["notes"]}
    if left_out := len(ids) - len(new_ids):
        sent["notes"].append(f"--once left out {left_out:,} of {len(ids):,}, which the queue has")
        if asked["use"] == "add" and not options.get("snapshot"):
            from tsq.client.add import changed_code

            sent["notes"] += changed_code.notes_on_reused(home, min(ids))
    if asked.get("dry_run"):
        from tsq.client.add import dry_run

        variants = dry_run.only_new(_variants(home, asked, like), added)
        sent["plan"] = dry_run.describe(variants, options, asked["submitter"]["env"], like)
    else:
        unanswered.note_added(home, ids, lineage)
    return sent


def _ask_with_snapshot(home: Home, asked: Add, sent: Snapshot | None) -> Added:
    from tsq.client.add import snapshot
    from tsq.snapshot.taking import discard

    with snapshot.snapshot_for(home, asked["options"]["cwd"], sent) as copy:
        added = ask(home, verbs.ADD({**asked, "snapshot": copy}))
    added["notes"] += snapshot.warnings(asked["commands"][0])
    # `--once` may have left out every job, or an earlier try of this call may have added them.
    if added["snapshot"] != copy["name"]:
        discard(home, copy["name"])
    return added


def _variants(home: Home, asked: Add, like: Task | None) -> Iterator[Variant]:
    """Return the jobs as the daemon will make them."""
    from tsq.core.sweep.members import ALONE, check_member, combined, expand

    bases: Sequence[Base] = ALONE
    if like or "after_each" in asked["options"]:
        from tsq.client.index import read_index
        from tsq.index.bases import bases_for

        with read_index(home) as index:
            bases = bases_for(index, asked["options"], like)
    if "members" in asked:
        bases = combined(bases, [check_member(each, asked["forms"]) for each in asked["members"]])
    return expand(asked["commands"], asked["options"], bases)
