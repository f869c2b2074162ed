"""Records which snapshots are in use, so that no job loses its own.

A job uses the snapshot of each of its attempts, and any that a path in its task leads into: a job
that runs in a snapshot may queue another there, which has no snapshot of its own.
"""

import json
import re
import sqlite3
from collections.abc import Iterable

from tsq.index.schema import LISTED

_MENTION = re.compile(r"/snapshots/([0-9a-f]{12})\b")


class SnapshotUses:
    """The table of which job uses which snapshot."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self._run_many = connection.executemany

    def note(self, first: int, last: int) -> None:
        """Record the snapshots that the tasks of the jobs from `first` to `last` now mention."""
        sql = (
            "SELECT id, CAST(task AS BLOB) FROM jobs "
            "WHERE id BETWEEN ? AND ? AND task LIKE '%/snapshots/%'"
        )
        uses = []
        for job, task in self._run(sql, (first, last)):
            names = _MENTION.findall(task.decode(errors="replace"))  # It may be damaged.
            uses += [(job, name) for name in set(names)]
        self._run_many("INSERT OR IGNORE INTO snapshot_uses VALUES (?, ?)", uses)

    def forget(self, job: int) -> None:
        self._run("DELETE FROM snapshot_uses WHERE job = ?", (job,))

    def of(self, ids: Iterable[int]) -> set[str]:
        """Return the names of the snapshots that any of these jobs uses."""
        # The plus keeps SQLite from going through the whole index of snapshots.
        sql = f"SELECT DISTINCT +snapshot FROM snapshot_uses WHERE job IN {LISTED}"
        return {name for (name,) in self._run(sql, (json.dumps(list(ids)),))}

    def unused(self, names: Iterable[str]) -> list[str]:
        """Return those of these snapshots that no job uses."""
        sql = (
            "SELECT 1 FROM snapshot_uses WHERE snapshot = ? "
            "UNION ALL SELECT 1 FROM jobs WHERE snapshot = ? LIMIT 1"
        )
        return sorted(name for name in names if not self._run(sql, (name, name)).fetchone())
