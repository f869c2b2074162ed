"""Queries. Clients use plain sqlite3, as sqlite-utils takes longer to import than `list` runs."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tsq.core.errors import TsqError
from tsq.core.job.record import (
    DAMAGED_RECORD,
    UNREADABLE,
    GpuUse,
    Launch,
    Outcome,
    Record,
    Stop,
    Task,
)
from tsq.core.job.states import FINAL
from tsq.core.parse.values import id_range
from tsq.core.stored import unpack
from tsq.core.text import inert
from tsq.home.paths import Home
from tsq.index import schema
from tsq.index.schema import IS_UNFINISHED, IS_WAITING, UNFOLDED
from tsq.linux.machine import boot_id

_COLUMNS = ", ".join(Record._fields)
_JSON_COLUMNS = (Task, Launch, Stop, Outcome, GpuUse)
_FACTS = {"next_id": 1, "slots": 1, "paused": False, "front": 0}
_AT_ONCE = 500


class DamagedIndex(TsqError):
    def __init__(self, home: Home, what: object) -> None:
        super().__init__(f"{home.index} is damaged ({what}); run tsq doctor --repair")


def translate(home: Home, error: Exception) -> TsqError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or str(error).startswith("no such"):
        return DamagedIndex(home, error)
    return TsqError(f"cannot use {home.index}: {error}; see tsq doctor")


def check_version(home: Home, version: int, was_in_use: bool) -> None:
    if version > schema.VERSION:
        raise TsqError(f"{home.index} is from a newer tsq; upgrade this one, or set TSQ_HOME")
    if version == 0 and was_in_use:
        raise DamagedIndex(home, "it is missing or empty")


def _part(kind: Any, text: str | None) -> Any:
    try:
        return text and unpack(kind, json.loads(text))
    except (ValueError, TypeError):
        return None


def _record(row: Sequence[Any]) -> Record:
    """One damaged row must not hide the others, so what cannot be read of it is left blank."""
    plain = len(row) - len(_JSON_COLUMNS)
    job = Record._make((*row[:plain], *map(_part, _JSON_COLUMNS, row[plain:])))
    if not job.task:
        job = job._replace(task=UNREADABLE)
    if job.state in FINAL and not job.outcome:
        job = job._replace(outcome=Outcome(job.state, job.created_at, reason=DAMAGED_RECORD))
    if job.state == "running" and not job.launch:
        job = job._replace(launch=Launch(job.created_at, boot_id(), ""))
    return job


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def _column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self._run(sql, *values)]

    def _value(self, sql: str, *values: object) -> Any:
        return next(iter(self._column(sql, *values)), None)

    def _records(self, rest: str, *values: object) -> list[Record]:
        return [_record(row) for row in self._run(f"SELECT {_COLUMNS} FROM jobs {rest}", *values)]

    def fact(self, key: str) -> Any:
        text = self._value("SELECT value FROM facts WHERE key = ?", key)
        return _FACTS.get(key) if text is None else json.loads(text)

    def find(self, job: int) -> Record | None:
        return next(iter(self._records("WHERE id = ?", job)), None)

    def job(self, job: int) -> Record:
        if record := self.find(job):
            return record
        raise TsqError(f"there is no job {job}; see tsq list --all")

    def jobs(self, ids: Sequence[int]) -> Iterator[Record]:
        """In the order given, less any that are gone."""
        for start in range(0, len(ids), _AT_ONCE):
            some = ids[start : start + _AT_ONCE]
            found = {job.id: job for job in self._records(f"WHERE id IN ({_marks(some)})", *some)}
            yield from (found[each] for each in some if each in found)

    def select(self, selectors: Iterable[str]) -> list[int]:
        """The ids that `7`, `3-9` and names stand for. Each must match something."""
        ids: list[int] = []
        for word in selectors:
            if ends := id_range(word):
                found = self._column("SELECT id FROM jobs WHERE id BETWEEN ? AND ?", *ends)
            else:
                found = self._latest_named(inert(word))
            if not found:
                what = word if ends else f"named {word!r}"
                raise TsqError(f"there is no job {what}; see tsq list --all")
            ids += found
        return list(dict.fromkeys(ids))

    def _latest_named(self, name: str) -> list[int]:
        batches = [
            self._value(f"SELECT max(batch) FROM jobs WHERE {column} = ?", name)
            for column in ("name", "sweep")
        ]
        latest = max((batch for batch in batches if batch is not None), default=None)
        return self._column(
            "SELECT id FROM jobs WHERE name = ?1 AND batch = ?2 "
            "UNION SELECT id FROM jobs WHERE sweep = ?1 AND batch = ?2",
            name,
            latest,
        )

    def matching(
        self, states: Sequence[str] = (), name: str | None = None, ended_before: float | None = None
    ) -> list[int]:
        conditions, values = ["1"], list[object]()
        if states:
            conditions.append(f"state IN ({_marks(states)})")
            values += states
        if name is not None:
            conditions.append("(name = ? OR sweep = ?)")
            values += [inert(name)] * 2
        if ended_before is not None:
            conditions.append("ended_at < ?")
            values.append(ended_before)
        return sorted(
            self._column(f"SELECT id FROM jobs WHERE {' AND '.join(conditions)}", *values)
        )

    def running(self) -> list[Record]:
        return sorted(self._records("WHERE state = 'running'"))

    def unfinished_among(self, ids: Sequence[int]) -> list[int]:
        # The plus keeps the planner on the primary key.
        sql = f"SELECT id FROM jobs WHERE id BETWEEN ? AND ? AND +{IS_UNFINISHED}"
        found = set(self._column(sql, min(ids, default=0), max(ids, default=-1)))
        return [each for each in ids if each in found]

    def unfinished(self) -> list[int]:
        return sorted(self._column(f"SELECT id FROM jobs WHERE {IS_UNFINISHED}"))

    def ids_from(self, first: int) -> list[int]:
        return self._column("SELECT id FROM jobs WHERE id >= ?", first)

    def sweep_ids(self, job: Record) -> range:
        first, last = (
            self._value(
                f"SELECT {end}(id) FROM jobs WHERE sweep = ? AND batch = ?", job.sweep, job.batch
            )
            for end in ("min", "max")
        )
        return range(first, last + 1)

    def position(self, job: int) -> int:
        return int(self._value("SELECT position FROM jobs WHERE id = ?", job))

    def has_unfinished(self) -> bool:
        return bool(self._column(f"SELECT 1 FROM jobs WHERE {IS_UNFINISHED} LIMIT 1"))

    def has_work(self) -> bool:
        return self.has_unfinished() or bool(self._column("SELECT 1 FROM hooks LIMIT 1"))

    def jobs_with_hooks(self) -> list[int]:
        return self._column("SELECT job FROM hooks")

    def newest(self) -> int | None:
        """The running job that started last; failing that, the job added last."""
        running = [(job.launch.at, job.id) for job in self.running() if job.launch]
        newest: int | None = max(running)[1] if running else self._value("SELECT max(id) FROM jobs")
        return newest

    def next_in_line(self, limit: int, fold: int = UNFOLDED) -> list[Record]:
        return self._records(
            f"INDEXED BY jobs_waiting WHERE fold = ? AND {IS_WAITING} "
            "ORDER BY priority DESC, position LIMIT ?",
            fold,
            limit,
        )

    def last_ended(self, limit: int, fold: int = UNFOLDED) -> list[Record]:
        rest = "WHERE fold = ? AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT ?"
        return self._records(rest, fold, limit)

    def failures_in(self, batch: int, limit: int) -> list[Record]:
        return self._records(
            "WHERE state IN ('failed', 'lost') AND batch = ? LIMIT ?", batch, limit
        )

    def tallies(self) -> dict[int, dict[str, int]]:
        """How many jobs are in each state, by fold."""
        folds: dict[int, dict[str, int]] = {}
        for fold, state, jobs in self._run("SELECT fold, state, jobs FROM tallies WHERE jobs"):
            folds.setdefault(fold, {})[state] = jobs
        return folds

    def parents(self, job: int) -> list[int]:
        return self._column("SELECT parent FROM dependencies WHERE job = ?", job)

    def open_parents(self, job: int) -> list[int]:
        return self._column("SELECT parent FROM dependencies WHERE job = ? AND fate IS NULL", job)

    def descendants(self, ids: Iterable[int]) -> set[int]:
        found, pending = set[int](), list(ids)
        while pending:
            children = self._column("SELECT job FROM dependencies WHERE parent = ?", pending.pop())
            pending += (child for child in children if child not in found)
            found.update(children)
        return found

    def earlier_attempts(self, job: int) -> list[tuple[int, Launch, Outcome]]:
        rows = self._run("SELECT number, launch, outcome FROM attempts WHERE job = ?", job)
        found = [(n, _part(Launch, launch), _part(Outcome, ending)) for n, launch, ending in rows]
        return [each for each in found if all(each)]

    def events(self, job: int) -> list[tuple[float, str]]:
        return list(self._run("SELECT at, text FROM events WHERE job = ? ORDER BY rowid", job))

    def damage(self) -> str | None:
        verdict = self._value("PRAGMA quick_check(1)")
        return None if verdict == "ok" else " ".join(verdict.split())


class read_index:
    """`with read_index(home) as index:` sees the index as it was at one moment."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def __enter__(self) -> Reader:
        try:
            self._connection = self._connect()
        except sqlite3.Error as error:
            raise translate(self._home, error) from None
        return Reader(self._connection)

    def _connect(self) -> sqlite3.Connection:
        # The daemon makes `jobs` after the index, so it is looked for first.
        was_in_use, version = os.path.exists(self._home.jobs), 0
        try:
            os.stat(self._home.index)
        except (FileNotFoundError, NotADirectoryError):
            pass
        else:
            escaped = "".join(f"%{byte:02x}" for byte in os.fsencode(self._home.index))
            connection = sqlite3.connect(f"file:{escaped}?mode=ro", uri=True, isolation_level=None)
            try:
                connection.execute("BEGIN")
                version = connection.execute("PRAGMA user_version").fetchone()[0]
            finally:
                if version != schema.VERSION:
                    connection.close()
        check_version(self._home, version, was_in_use)
        if version == schema.VERSION:
            return connection
        if version:
            raise TsqError(f"{self._home.index} is from an older tsq; run tsq daemon restart")
        empty = sqlite3.connect(":memory:")
        empty.executescript(";".join(each for step in schema.STEPS.values() for each in step))
        return empty

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._connection.close()
        if isinstance(error, sqlite3.Error):
            raise translate(self._home, error) from None
