"""Which snapshots are in use: by a job's next attempt, by an earlier one, or by a mere path.

A job that runs in a snapshot may queue another there, which has no snapshot of its own.
"""

import json
import re
import sqlite3
from collections.abc import Iterable

from tsq.index.schema import LISTED

_MENTION = re.compile(r"/snapshots/([0-9a-f]{12})\b")


class SnapshotUses:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self._many = connection.execute, connection.executemany

    def note(self, first: int, last: int) -> None:
        """Add what the tasks of these jobs mention now."""
        sql = "SELECT id, task FROM jobs WHERE id BETWEEN ? AND ? AND task LIKE '%/snapshots/%'"
        found = self._run(sql, (first, last))
        uses = [(job, name) for job, task in found for name in set(_MENTION.findall(task))]
        self._many("INSERT OR IGNORE INTO snapshot_uses VALUES (?, ?)", uses)

    def forget(self, job: int) -> None:
        self._run("DELETE FROM snapshot_uses WHERE job = ?", (job,))

    def of(self, ids: Iterable[int]) -> set[str]:
        sql = f"SELECT DISTINCT +snapshot FROM snapshot_uses WHERE job IN {LISTED}"
        return {name for (name,) in self._run(sql, (json.dumps(list(ids)),))}

    def unused(self, names: Iterable[str]) -> list[str]:
        sql = (
            "SELECT 1 FROM snapshot_uses WHERE snapshot = ?1 "
            "UNION ALL SELECT 1 FROM jobs WHERE snapshot = ?1 LIMIT 1"
        )
        return sorted(name for name in names if not self._run(sql, (name,)).fetchone())
