"""Finishes a change that the migration found half done.

In an index of format 1, a change to many jobs was stored first and then made in portions, so its
daemon could be stopped between two. The user was promised all of it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from tsq.core.errors import TsqError
from tsq.core.job.events import SetHeld
from tsq.core.text import from_spans
from tsq.daemon.requests import admission, edit, remove
from tsq.daemon.requests.parts import Parts
from tsq.index.facts import Fact
from tsq.index.plans import Move
from tsq.index.schema import IS_WAITING


class _Change(NamedTuple):
    verb: str = ""
    terms: dict[str, Any] = {}  # noqa: RUF012
    done: Sequence[int] = ()
    left: Sequence[int] = ()
    snapshots: Sequence[str] = ()  # Those that the jobs in `done` had.


_UNFINISHED = Fact("unfinished_change", _Change, _Change())


def finish(parts: Parts) -> None:
    index = parts.index
    if not index.has_fact(_UNFINISHED):
        return
    change = index.fact(_UNFINISHED)
    index.delete_fact(_UNFINISHED)
    snapshots = {*change.snapshots, *index.snapshots.of(change.left)}
    moved = list(change.done)

    def apply(ids: Sequence[int]) -> None:
        moved.extend(parts.apply(_plan(parts, change, ids)))

    # A job that has come to refuse the change since it was checked is left as it is.
    try:
        with parts.shared.all_or_nothing():
            apply(change.left)
    except TsqError:
        for job in change.left:
            parts.shared.try_for(job, partial(apply, [job]))

    if change.verb == "edit":
        for is_strict, parents in change.terms["parents"]:
            kind: Any = "after" if is_strict else "after_any"
            edited = index.matching(among=moved)
            index.dependencies.replace(edited, kind, admission.standings(index, parents, kind))
    # Its client has gone, so the next `rm` deletes what is left over.
    remove.note_leftovers(parts, moved if change.verb == "remove" else [], snapshots)


def _plan(parts: Parts, change: _Change, ids: Sequence[int]) -> Iterator[Move]:
    plan, terms = parts.plan, change.terms
    match change.verb:
        case "kill":
            return plan.kill(ids, terms["grace"])
        case "steer":
            return plan.each(parts.index.among(ids, IS_WAITING), SetHeld(terms["how"] == "hold"))
        case "remove":
            return plan.remove(ids)
        case "retry":
            unnamed = set(ids).intersection(from_spans(terms["unnamed"]))
            servers = set(ids).intersection(terms["servers"])
            return plan.retry(set(ids) - unnamed, unnamed, servers, terms["force"])
        case _:
            asked: Any = {**terms, "ids": list(ids), "argv": terms["argv"] or []}
            return edit.plan(parts, asked, check=lambda *_: None)
