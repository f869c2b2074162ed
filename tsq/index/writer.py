"""Changes to the index, and the queries that only its writer needs."""

import functools
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import sqlite_utils

from tsq.core.job.record import Launch, Outcome, Record, Task
from tsq.core.job.states import FINAL, MOVES
from tsq.core.schedule.placement import Need
from tsq.core.schedule.scheduler import MAX_STARTS, Waiting
from tsq.core.stored import pack
from tsq.core.text import inert
from tsq.home.paths import Home
from tsq.index import schema
from tsq.index.reader import Reader, check_version, translate
from tsq.index.schema import IS_READY, IS_UNFINISHED, IS_WAITING, UNFOLDED

_FOLD_ABOVE = 10
_REQUESTS_KEPT = 2000

# Works out again whether the dependencies of some waiting jobs hold them back, or doom them.
_REFRESH = f"""
    UPDATE jobs SET
        blocked = EXISTS (SELECT 1 FROM dependencies WHERE job = jobs.id AND fate IS NULL)
            OR EXISTS (SELECT 1 FROM dependencies WHERE job = jobs.id AND fate > ''),
        doom = (SELECT fate FROM dependencies WHERE job = jobs.id AND fate > '' LIMIT 1),
        ready_at = ?
    WHERE +{IS_WAITING} AND id
"""


def _apply_step(db: sqlite_utils.Database, *, statements: list[str], version: int) -> None:
    for statement in statements:
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {version}")


def _migrations() -> sqlite_utils.Migrations:
    migrations = sqlite_utils.Migrations("tsq")
    for version, (name, statements) in enumerate(schema.STEPS.items(), start=1):
        step: Any = functools.partial(_apply_step, statements=statements, version=version)
        migrations(name=name)(step)
    return migrations


def _stored(value: Any) -> Any:
    if isinstance(value, tuple):
        return json.dumps(pack(value), separators=(",", ":"))  # type: ignore[arg-type]
    # SQLite refuses a lone surrogate, and these columns are only ever shown or compared.
    return inert(value) if isinstance(value, str) else value


def _task_columns(task: Task, batch: int) -> dict[str, Any]:
    return {
        "task": task,
        "need": Need.of(task, batch).key,
        "context": task.context,
        "snapshot": task.snapshot and task.snapshot["name"],
    }


class Writer(Reader):
    def __init__(self, home: Home, path: str | None = None) -> None:
        """`path` names a new index, for a repair."""
        was_in_use = path is None and os.path.exists(home.jobs)
        try:
            if was_in_use and not os.path.exists(home.index):
                check_version(home, 0, was_in_use)
            self._db = sqlite_utils.Database(path or home.index, execute_plugins=False)
            super().__init__(self._db.conn)
            check_version(home, self._value("PRAGMA user_version"), was_in_use)
            # Without WAL, a frozen daemon would block every reader.
            self._db.enable_wal()
            self._run("PRAGMA synchronous = FULL")
            self._run("PRAGMA foreign_keys = ON")
            self._run("PRAGMA journal_size_limit = 8388608")
            _migrations().apply(self._db)
        except sqlite3.Error as error:
            raise translate(home, error) from None

    def atomic(self) -> AbstractContextManager[object]:
        return self._db.atomic()

    def close(self) -> None:
        self._db.close()

    def has_fact(self, key: str) -> bool:
        return bool(self._column("SELECT 1 FROM facts WHERE key = ?", key))

    def set_fact(self, key: str, value: object) -> None:
        text = json.dumps(value)
        if text != self._value("SELECT value FROM facts WHERE key = ?", key):
            self._run("REPLACE INTO facts VALUES (?, ?)", key, text)

    # Jobs

    def insert(
        self, jobs: Iterable[tuple[int, str | None, Task]], size: int, **shared: Any
    ) -> None:
        """One batch: each job's id, name and task, then the columns that they share."""
        batch = shared["batch"]
        shared |= {"fold": batch if size > _FOLD_ABOVE else UNFOLDED}
        shared |= {"ready_at": shared["created_at"]}
        names = ["id", "position", "name", "task", "need", "context", "snapshot", *shared]
        common = [_stored(value) for value in shared.values()]
        rows = (
            (job, job, _stored(name), *map(_stored, _task_columns(task, batch).values()), *common)
            for job, name, task in jobs
        )
        marks = ", ".join("?" * len(names))
        self._connection.executemany(
            f"INSERT INTO jobs ({', '.join(names)}) VALUES ({marks})", rows
        )

    def update(self, job: Record, **changes: Any) -> Record:
        """Guarded: it fails unless the job is still in the state and attempt that were read."""
        if "state" in changes and changes["state"] not in MOVES[job.state]:
            raise RuntimeError(f"job {job.id} cannot go from {job.state} to {changes['state']}")
        if "task" in changes:
            changes |= _task_columns(changes["task"], job.batch)
        assignments = ", ".join(f"{column} = ?" for column in changes)
        updated = self._run(
            f"UPDATE jobs SET {assignments} WHERE id = ? AND state = ? AND attempt = ?",
            *map(_stored, changes.values()),
            job.id,
            job.state,
            job.attempt,
        )
        if updated.rowcount != 1:
            raise RuntimeError(f"job {job.id} is no longer {job.state} in attempt {job.attempt}")
        return job._replace(**{key: changes[key] for key in changes.keys() & job._fields})

    def end(self, job: Record, outcome: Outcome) -> Record:
        waiting_columns = {"not_before": None, "doom": None, "note": None}
        return self.update(
            job, state=outcome.state, outcome=outcome, ended_at=outcome.ended_at, **waiting_columns
        )

    def requeue(self, job: Record, **changes: Any) -> Record:
        blank = dict.fromkeys(("launch", "stop", "outcome", "gpu_use", "ended_at", "note"))
        return self.update(job, state="queued", ready_at=time.time(), **blank | changes)

    def archive(self, job: int, number: int, launch: Launch, outcome: Outcome) -> None:
        values = job, number, _stored(launch), _stored(outcome)
        self._run("REPLACE INTO attempts VALUES (?, ?, ?, ?)", *values)

    def delete(self, job: Record) -> None:
        assert job.state in FINAL
        self._run("DELETE FROM jobs WHERE id = ? AND state = ?", job.id, job.state)

    def add_event(self, job: int, text: str, *, once: bool = False) -> bool:
        if once and self._column(
            "SELECT 1 FROM events WHERE job = ? AND text = ?", job, inert(text)
        ):
            return False
        sql = "INSERT INTO events SELECT id, ?, ? FROM jobs WHERE id = ?"
        return bool(self._run(sql, time.time(), inert(text), job).rowcount)

    def top_priority(self) -> int:
        return int(self._value(f"SELECT max(priority) FROM jobs WHERE {IS_WAITING}") or 0)

    def batch_is_finished(self, batch: int) -> bool:
        sql = f"SELECT 1 FROM jobs WHERE {IS_UNFINISHED} AND batch = ? LIMIT 1"
        return not self._column(sql, batch)

    def batch_tally(self, job: Record) -> dict[str, int]:
        sql = "SELECT state, count(*) FROM jobs WHERE sweep = ? AND batch = ? GROUP BY state"
        return dict(self._run(sql, job.sweep, job.batch))

    def uses_context(self, name: str) -> bool:
        return bool(
            self._column("SELECT 1 FROM jobs WHERE context = ? LIMIT 1", name)
            or self._column("SELECT 1 FROM hooks WHERE context = ? LIMIT 1", name)
        )

    def unused_snapshots(self, jobs: Iterable[Record]) -> list[str]:
        """Of those that these jobs had."""
        names = {job.task.snapshot["name"] for job in jobs if job.task.snapshot}
        sql = "SELECT 1 FROM jobs WHERE snapshot = ? LIMIT 1"
        return [name for name in names if not self._column(sql, name)]

    def lost_on_slurm_since(self, moment: float) -> list[Record]:
        return self._records(
            "INDEXED BY jobs_by_state "
            "WHERE state = 'lost' AND ended_at > ? AND need LIKE '%slurm%'",
            moment,
        )

    # The queue

    def lines(self) -> dict[Need, list[Waiting]]:
        """The front of each line of jobs that only the machine keeps waiting."""
        ready = f"FROM jobs INDEXED BY jobs_ready WHERE {IS_READY}"
        lines, key = {}, ""
        while key := self._value(f"SELECT need {ready} AND need > ? ORDER BY need LIMIT 1", key):
            rows = self._run(
                f"SELECT id, priority, position, ready_at {ready} AND need = ? "
                "ORDER BY priority DESC, position LIMIT ?",
                key,
                MAX_STARTS,
            )
            lines[Need.from_key(key)] = [
                Waiting((-priority, position), job, since)
                for job, priority, position, since in rows
            ]
        return lines

    def end_delays(self, now: float) -> float | None:
        """Let in the jobs whose time has come. Returns when the next one's will."""
        sql = "SELECT min(not_before) FROM jobs WHERE not_before IS NOT NULL"
        if (first := self._value(sql)) is not None and first <= now:
            self._run(
                "UPDATE jobs SET not_before = NULL, ready_at = ?1 WHERE not_before <= ?1", now
            )
            first = self._value(sql)
        return None if first is None else float(first)

    # Dependencies

    def set_dependencies(
        self, ids: Sequence[int], strict: bool, fates: Mapping[int, str | None]
    ) -> None:
        """Replace these jobs' dependencies of one kind."""
        many = self._connection.executemany
        many("DELETE FROM dependencies WHERE job = ? AND strict = ?", ((j, strict) for j in ids))
        many(
            "REPLACE INTO dependencies VALUES (?, ?, ?, ?)",
            ((job, parent, strict, fate) for job in ids for parent, fate in fates.items()),
        )
        self.refresh(ids)

    def refresh(self, ids: Iterable[int]) -> None:
        self._connection.executemany(f"{_REFRESH} = ?", ((time.time(), job) for job in ids))

    def settle(self, parent: int, fate: str | None) -> None:
        """Tell its dependents: '' that it succeeded, None that it runs again, or else why not."""
        settled = self._run(
            "UPDATE dependencies SET fate = CASE WHEN strict OR ?1 IS NULL THEN ?1 ELSE '' END "
            "WHERE parent = ?2",
            fate,
            parent,
        )
        if settled.rowcount:
            children = "SELECT job FROM dependencies WHERE parent = ?"
            self._run(f"{_REFRESH} IN ({children})", time.time(), parent)

    def forgive_parents(self, job: int) -> None:
        self._run("UPDATE dependencies SET fate = '' WHERE job = ? AND fate > ''", job)

    def doomed(self, limit: int) -> list[tuple[int, str]]:
        sql = "SELECT id, doom FROM jobs INDEXED BY jobs_doomed WHERE doom IS NOT NULL LIMIT ?"
        return list(self._run(sql, limit))

    # Hooks and requests

    def add_hook(self, job: int | None, payload: Mapping[str, Any]) -> None:
        values = job, payload.get("context"), json.dumps(payload)
        self._run("INSERT INTO hooks (job, context, payload) VALUES (?, ?, ?)", *values)

    def hooks(self, limit: int) -> list[tuple[int, int | None, str]]:
        return list(self._run("SELECT id, job, payload FROM hooks ORDER BY id LIMIT ?", limit))

    def delete_hook(self, hook: int) -> None:
        self._run("DELETE FROM hooks WHERE id = ?", hook)

    def earlier_result(self, request: str) -> Any:
        text = self._value("SELECT result FROM requests WHERE id = ?", request)
        return text and json.loads(text)

    def remember_result(self, request: str, result: object) -> None:
        row = self._run("INSERT INTO requests VALUES (?, ?)", request, json.dumps(result)).lastrowid
        self._run("DELETE FROM requests WHERE rowid <= ?", (row or 0) - _REQUESTS_KEPT)
