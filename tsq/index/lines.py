"""Finds the first jobs of each line, among those that only the machine keeps waiting.

A line is the waiting jobs of one need. Lines that differ only in how much memory or time they need
are of one kind. If 2,000 jobs each ask for a different `--vram`, a cycle reads the first few of
those lines. For the rest it gets one stand-in: a made-up job that needs the least of everything.
If that cannot start, none of the rest can.

The first job of each line is kept in a temporary table, and triggers note which lines have changed.
Being in SQLite, both are undone along with any transaction that fails.
"""

import bisect
import functools
import math
import sqlite3
from typing import Any

from tsq.core.job.record import UNREADABLE, Task
from tsq.core.schedule.needs import Need
from tsq.core.schedule.scheduler import MAX_STARTS, Waiting
from tsq.index import rows
from tsq.index.schema import IS_READY

STAND_IN = -1  # In place of a job's id.
_READY = f"FROM jobs INDEXED BY jobs_ready WHERE {IS_READY}"
_SIZES = ("vram", "seconds", "ram")
_TABLES = [
    # SQLite's count of other processes' commits, as it was when `heads` was last filled.
    "CREATE TEMP TABLE seen (data_version)",
    # The lines whose rows in `heads` are out of date.
    "CREATE TEMP TABLE changed (need TEXT PRIMARY KEY) WITHOUT ROWID",
    # A row for each line, with its sizes and the place of its first job.
    "CREATE TEMP TABLE heads (need TEXT PRIMARY KEY, kind, priority, position, vram, seconds, ram)",
    "CREATE INDEX temp.heads_in_order ON heads (kind, priority DESC, position)",
    *(f"CREATE INDEX temp.heads_{size} ON heads (kind, {size})" for size in _SIZES),
    """CREATE TEMP TRIGGER line_joined AFTER INSERT ON jobs WHEN new.state = 'queued' BEGIN
        INSERT OR IGNORE INTO changed VALUES (new.need);
    END""",
    """CREATE TEMP TRIGGER line_changed
    AFTER UPDATE OF state, blocked, not_before, need, priority, position ON jobs
    WHEN 'queued' IN (old.state, new.state) BEGIN
        INSERT OR IGNORE INTO changed VALUES (old.need), (new.need);
    END""",
]


class Lines:
    """The daemon's view of the lines, whose cost does not grow with the number of jobs."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        for statement in _TABLES:
            self._run(statement)

    def _distinct(self, column: str, source: str) -> list[str]:
        """Return each value of an indexed column, by jumping from one to the next.

        `source` is a FROM clause with a WHERE. SELECT DISTINCT would read every row.
        """
        sql = f"SELECT {column} {source} AND {column} > ? ORDER BY 1 LIMIT 1"
        values = []
        latest = ""
        while row := self._run(sql, (latest,)).fetchone():
            (latest,) = row
            values.append(latest)
        return values

    def _mend_key(self, key: str) -> None:
        """Work out a damaged key again from the tasks of the jobs that have it."""
        sql = f"SELECT id, batch, CAST(task AS BLOB) {_READY} AND need = ?"
        for job, batch, task in self._run(sql, (key,)).fetchall():
            need = Need.of(rows.load(Task, task) or UNREADABLE, batch)
            if need.key != key:
                self._run("UPDATE jobs SET need = ? WHERE id = ?", (need.key, job))

    def _note_head(self, key: str) -> None:
        """Note which job is first in this line. If the key is damaged, mend that instead."""
        need = Need.from_key(key)
        first_jobs = self._first_jobs(key, limit=1)
        if first_jobs and need and need.key == key:
            head = first_jobs[0]
            _, position = head.rank
            seconds = need.seconds or math.inf
            values = key, need.kind.key, head.priority, position, need.vram, seconds, need.ram
            self._run("REPLACE INTO heads VALUES (?, ?, ?, ?, ?, ?, ?)", values)
            return
        self._run("DELETE FROM heads WHERE need = ?", (key,))
        if first_jobs:
            self._mend_key(key)

    def _catch_up(self) -> None:
        """Bring the table `heads` up to date with the jobs."""
        version = self._run("PRAGMA data_version").fetchone()
        if version != self._run("SELECT * FROM seen").fetchone():
            # This is the first look, or another process has written, which no trigger here sees.
            self._run("REPLACE INTO seen (rowid, data_version) VALUES (1, ?)", version)
            self._run("DELETE FROM heads")
            for key in self._distinct("need", _READY):
                self._note_head(key)
        # Mending a key changes further lines, so this may take a second round.
        while keys := self._run("SELECT need FROM changed").fetchall():
            self._run("DELETE FROM changed")
            for (key,) in keys:
                self._note_head(key)

    def _first_jobs(self, key: str, limit: int = MAX_STARTS) -> list[Waiting]:
        sql = (
            f"SELECT id, priority, position, ready_at {_READY} AND need = ? "
            "ORDER BY priority DESC, position LIMIT ?"
        )
        return [
            Waiting(_rank(priority, position), job, since)
            for job, priority, position, since in self._run(sql, (key, limit))
        ]

    def _least(self, size: str, kind: str) -> Any:
        return self._run(f"SELECT min({size}) FROM heads WHERE kind = ?", (kind,)).fetchone()[0]

    def _need_of_stand_in(self, kind: str) -> Need:
        """Return a need with the least memory and time that any line of this kind needs."""
        seconds = self._least("seconds", kind)
        return _need(kind)._replace(
            vram=self._least("vram", kind),
            seconds=0 if seconds == math.inf else seconds,
            ram=self._least("ram", kind),
        )

    def front(self, depth: int) -> dict[Need, list[Waiting]]:
        """Return the first jobs of the first `depth` lines of each kind.

        If a kind has more lines, a stand-in takes the rank of the next of them.
        """
        self._catch_up()
        sql = (
            "SELECT need, priority, position FROM heads WHERE kind = ? "
            "ORDER BY priority DESC, position LIMIT ?"
        )
        lines: dict[Need, list[Waiting]] = {}
        for kind in self._distinct("kind", "FROM heads WHERE TRUE"):
            heads = self._run(sql, (kind, depth + 1)).fetchall()
            for key, _, _ in heads[:depth]:
                lines[_need(key)] = self._first_jobs(key)
            if len(heads) > depth:
                _, priority, position = heads[depth]
                stand_in = Waiting(_rank(priority, position), STAND_IN, since=math.inf)
                bisect.insort(lines.setdefault(self._need_of_stand_in(kind), []), stand_in)
        return lines

    def smallest(self, kind: Need) -> dict[Need, list[Waiting]]:
        """Return the first jobs of this kind's lines with the least `vram` and the least `ram`."""
        keys: set[str] = set()
        for size, is_needed in (("vram", kind.vram), ("ram", kind.ram)):
            if is_needed:
                sql = f"SELECT need FROM heads WHERE kind = ? ORDER BY {size} LIMIT 1"
                keys.update(key for (key,) in self._run(sql, (kind.key,)))
        return {_need(key): self._first_jobs(key) for key in keys}

    def length(self, kind: Need) -> int:
        """Return how many jobs wait in all the lines of this kind."""
        sql = f"SELECT count(*) {_READY} AND need IN (SELECT need FROM heads WHERE kind = ?)"
        return int(self._run(sql, (kind.key,)).fetchone()[0])


def _rank(priority: int, position: int) -> tuple[int, int]:
    """Return what the scheduler sorts jobs by, so that a higher priority comes first."""
    return -priority, position


@functools.lru_cache(maxsize=1024)
def _need(key: str) -> Need:
    """Parse a key from the table `heads`, which holds no damaged ones."""
    need = Need.from_key(key)
    assert need
    return need
