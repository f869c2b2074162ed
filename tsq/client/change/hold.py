"""`hold`, `release` and `urgent`: the changes to when a waiting job may start."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tsq.client.requests import ask
from tsq.client.selection import Jobs, is_pointless, named
from tsq.core.text import from_spans
from tsq.home.paths import Home
from tsq.protocol import verbs

if TYPE_CHECKING:
    from tsq.protocol.messages import Change, Changed


def _change(home: Home, verb: verbs.Verb[Change, Changed], jobs: Jobs, dry_run: bool) -> list[int]:
    if is_pointless(home, selection := named(jobs)):
        return []
    return from_spans(ask(home, verb({"selection": selection, "dry_run": bool(dry_run)}))["ids"])


def hold(home: Home, *, jobs: Jobs, dry_run: bool = False) -> list[int]:
    return _change(home, verbs.HOLD, jobs, dry_run)


def release(home: Home, *, jobs: Jobs, dry_run: bool = False) -> list[int]:
    return _change(home, verbs.RELEASE, jobs, dry_run)


def urgent(home: Home, *, jobs: Jobs, dry_run: bool = False) -> list[int]:
    return _change(home, verbs.URGENT, jobs, dry_run)
