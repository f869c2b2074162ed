"""The lines of jobs that only the machine keeps waiting.

Lines that differ only in how much memory or time they need are of one kind. Of a kind with many,
a turn sees the first few, and a stand-in that needs the least of each. If that cannot start, none
of the rest can. A table in the daemon's memory keeps each line's head in order, and triggers say
which have changed, so it is undone along with any transaction.
"""

import bisect
import functools
import math
import sqlite3

from tsq.core.job.record import UNREADABLE, Task
from tsq.core.schedule.needs import Need
from tsq.core.schedule.scheduler import MAX_STARTS, Waiting
from tsq.index import rows
from tsq.index.schema import IS_READY

STAND_IN = -1  # In place of a job's id.
_READY = f"FROM jobs INDEXED BY jobs_ready WHERE {IS_READY}"
_SIZES = ("vram", "seconds", "ram")
_TABLES = [
    "CREATE TEMP TABLE seen (data_version)",
    "CREATE TEMP TABLE changed (need TEXT PRIMARY KEY) WITHOUT ROWID",
    "CREATE TEMP TABLE heads (need TEXT PRIMARY KEY, kind, priority, position, vram, seconds, ram)",
    "CREATE INDEX temp.heads_in_order ON heads (kind, priority DESC, position)",
    *(f"CREATE INDEX temp.heads_{each} ON heads (kind, {each})" for each in _SIZES),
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
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        for statement in _TABLES:
            self._run(statement)

    def _distinct(self, column: str, source: str) -> list[str]:
        """By skipping through an index."""
        sql, found = f"SELECT {column} {source} AND {column} > ? ORDER BY 1 LIMIT 1", [""]
        while row := self._run(sql, (found[-1],)).fetchone():
            found += row
        return found[1:]

    def _rekey(self, key: str) -> None:
        """Work out a damaged key again from the tasks of the jobs that have it."""
        sql = f"SELECT id, batch, task {_READY} AND need = ?"
        for job, batch, task in self._run(sql, (key,)).fetchall():
            need = Need.of(rows.load(Task, task) or UNREADABLE, batch)
            self._run("UPDATE jobs SET need = ?1 WHERE id = ?2 AND need != ?1", (need.key, job))

    def _note_head(self, key: str) -> None:
        """Note which job is first in this line. If the key is damaged, mend that instead."""
        need, heads = Need.from_key(key), self._heads(key, 1)
        if need and need.key == key and heads:
            (priority, position), sizes = (
                heads[0].rank,
                (need.vram, need.seconds or math.inf, need.ram),
            )
            values = key, need.kind.key, -priority, position, *sizes
            self._run("REPLACE INTO heads VALUES (?, ?, ?, ?, ?, ?, ?)", values)
            return
        self._run("DELETE FROM heads WHERE need = ?", (key,))
        if heads:
            self._rekey(key)

    def _catch_up(self) -> None:
        version = self._run("PRAGMA data_version").fetchone()
        if version != self._run("SELECT * FROM seen").fetchone():  # No trigger saw that writer.
            self._run("REPLACE INTO seen (rowid, data_version) VALUES (1, ?)", version)
            self._run("DELETE FROM heads")
            for key in self._distinct("need", _READY):
                self._note_head(key)
        while keys := self._run("SELECT need FROM changed").fetchall():  # Mending adds some.
            self._run("DELETE FROM changed")
            for (key,) in keys:
                self._note_head(key)

    def _heads(self, key: str, most: int) -> list[Waiting]:
        sql = f"SELECT id, priority, position, ready_at {_READY} AND need = ?"
        found = self._run(f"{sql} ORDER BY priority DESC, position LIMIT ?", (key, most))
        return [
            Waiting((-priority, position), job, since) for job, priority, position, since in found
        ]

    def _stand_in(self, kind: str, rank: tuple[int, int]) -> tuple[Need, Waiting]:
        sql = "SELECT min({}) FROM heads WHERE kind = ?"
        vram, seconds, ram = (self._run(sql.format(each), (kind,)).fetchone()[0] for each in _SIZES)
        least = _need(kind)._replace(
            vram=vram, seconds=0 if seconds == math.inf else seconds, ram=ram
        )
        return least, Waiting(rank, STAND_IN, math.inf)

    def front(self, depth: int) -> dict[Need, list[Waiting]]:
        """The heads of the first `depth` lines of each kind, and a stand-in for any others."""
        self._catch_up()
        lines: dict[Need, list[Waiting]] = {}
        sql = "SELECT need, -priority, position FROM heads WHERE kind = ?"
        for kind in self._distinct("kind", "FROM heads WHERE 1"):
            order = "ORDER BY priority DESC, position LIMIT ?"
            found = self._run(f"{sql} {order}", (kind, depth + 1)).fetchall()
            lines |= {_need(key): self._heads(key, MAX_STARTS) for key, _, _ in found[:depth]}
            for _, *rank in found[depth:]:
                need, stand_in = self._stand_in(kind, tuple(rank))
                bisect.insort(lines.setdefault(need, []), stand_in)
        return lines

    def smallest(self, kind: Need) -> dict[Need, list[Waiting]]:
        """The heads of its lines that need the least of each memory."""
        sql = "SELECT need FROM heads WHERE kind = ? ORDER BY {} LIMIT 1"
        sizes = (each for each in ("vram", "ram") if getattr(kind, each))
        keys = {key for each in sizes for (key,) in self._run(sql.format(each), (kind.key,))}
        return {_need(key): self._heads(key, MAX_STARTS) for key in keys}

    def length(self, kind: Need) -> int:
        sql = f"SELECT count(*) {_READY} AND need IN (SELECT need FROM heads WHERE kind = ?)"
        return int(self._run(sql, (kind.key,)).fetchone()[0])


@functools.lru_cache(maxsize=1024)
def _need(key: str) -> Need:
    need = Need.from_key(key)
    assert need
    return need
