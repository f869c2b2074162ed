"""Changes to the index, and the queries that only its writer needs."""

import contextlib
import functools
import itertools
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tsq.core.errors import TsqError
from tsq.core.job.record import Launch, Outcome, Record, Task
from tsq.core.schedule.needs import Need
from tsq.core.stored import pack, pack_all
from tsq.core.text import inert
from tsq.core.units import MIB, format_size
from tsq.home.paths import Home
from tsq.index import likeness, rows, schema
from tsq.index.access import check_format, translate, unfit_sqlite
from tsq.index.dependencies import Dependencies
from tsq.index.facts import Fact, Value
from tsq.index.gpu_time import GpuTime
from tsq.index.lines import Lines
from tsq.index.reader import Reader
from tsq.index.schema import GIVEN, IS_UNFINISHED, LISTED, UNFOLDED
from tsq.index.snapshots import SnapshotUses
from tsq.linux import files

_FOLD_ABOVE = 10
_REQUESTS_KEPT = 2000
_BEFORE_ALL_OTHERS = -(2**40)  # Those that are put first keep their order among themselves.

# A log of this many pages is copied into the index, and then written from its start again.
_WAL_PAGES = 256
_WAL_ROOM = 3 * MIB
_STEPS_BETWEEN_CALLBACKS = 20_000


@functools.lru_cache(maxsize=16)
def _key_of(need: Need) -> str:
    """Return the need's key. It is slow to work out, and a sweep's jobs mostly share one."""
    return need.key


def _task_columns(task: Task, batch: int) -> dict[str, Any]:
    """Return the columns that follow from a job's task."""
    return {
        "task": task,
        "need": _key_of(Need.of(task, batch)),
        "context": task.context,
        "snapshot": task.snapshot and task.snapshot["name"],
    }


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute("PRAGMA journal_size_limit = 8388608")
    connection.execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}")
    return connection


class Writer(Reader):
    def __init__(
        self,
        home: Home,
        path: str | None = None,
        while_busy: Callable[[], None] | None = None,
        note_migration: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        """Open the index, and make or migrate it if need be.

        `path` is that of a new index, for a repair. `while_busy` is called now and then during
        long work, such as a migration. `note_migration` is told how much of that is done.
        """
        if unfit := unfit_sqlite():
            raise unfit
        was_in_use = path is None and os.path.exists(home.jobs)
        if was_in_use and not os.path.exists(home.index):
            check_format(home, 0, was_in_use)
        self._wal = f"{path or home.index}-wal"
        try:
            super().__init__(_connect(path or home.index))
            self._connection.set_progress_handler(while_busy, _STEPS_BETWEEN_CALLBACKS)
            found = self._value("PRAGMA user_version")
            check_format(home, found, was_in_use)
            # Without WAL, a frozen daemon would block every reader.
            self._run("PRAGMA journal_mode = WAL")
            if not found:
                with self.atomic():
                    schema.create(self._connection)
            elif found < schema.FORMAT:
                self._migrate(home, note_migration)
        except sqlite3.Error as error:
            raise translate(home, error) from None
        self._set_room_aside()
        self.dependencies = Dependencies(self._connection)
        self.gpu_time = GpuTime(self._connection)
        self.lines = Lines(self._connection)
        self.snapshots = SnapshotUses(self._connection)

    def _set_room_aside(self) -> None:
        """Let `kill` and `rm` commit on a full disk. SQLite holds no lock on the WAL file."""
        files.set_room_aside(self._wal, _WAL_ROOM)

    def _migrate(self, home: Home, note_progress: Callable[[float], None]) -> None:
        from tsq.index.migration import migrate

        try:
            with self.atomic():
                migrate(self._connection, note_progress)
        except sqlite3.OperationalError as error:
            if not getattr(error, "sqlite_errorname", "").startswith(
                ("SQLITE_FULL", "SQLITE_IOERR")
            ):
                raise
            # What it had written would go on filling the disk.
            with contextlib.suppress(sqlite3.Error):
                self._run("PRAGMA wal_checkpoint(TRUNCATE)")
            self._set_room_aside()
            size = format_size(os.path.getsize(home.index))
            raise TsqError(
                f"cannot upgrade {home.index}: {error}; it is unchanged, and needs {size} free"
            ) from None

    @contextlib.contextmanager
    def atomic(self) -> Iterator[None]:
        """Make all the changes within this, or none. One within another is a savepoint."""
        is_nested = self._connection.in_transaction
        self._run("SAVEPOINT nested" if is_nested else "BEGIN")
        try:
            yield
            self._run("RELEASE nested" if is_nested else "COMMIT")
        except BaseException:
            # After some errors, such as a full disk, SQLite has rolled back already.
            if self._connection.in_transaction and is_nested:
                self._run("ROLLBACK TO nested")
                self._run("RELEASE nested")
            elif self._connection.in_transaction:
                self._run("ROLLBACK")
            raise

    def free_wal(self) -> None:
        """Let the WAL file be reused. SQLite does so after a commit, which may need that room."""
        with contextlib.suppress(sqlite3.Error):
            self._run("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        self._connection.close()

    def has_fact(self, fact: Fact[Any]) -> bool:
        return self._stored_fact(fact) is not None

    def set_fact(self, fact: Fact[Value], value: Value) -> None:
        text = json.dumps(pack_all(value))
        if text != self._stored_fact(fact):
            self._run("REPLACE INTO facts VALUES (?, ?)", fact.key, text)

    def delete_fact(self, fact: Fact[Any]) -> None:
        self._run("DELETE FROM facts WHERE key = ?", fact.key)

    # Jobs

    def insert(
        self,
        jobs: Iterable[tuple[int, str | None, Task]],
        size: int,
        goes_first: bool = False,
        **shared: Any,
    ) -> None:
        """Store one batch, given each job's id, name and task, and the columns that they share."""
        batch = shared["batch"]
        shared |= {"fold": batch if size > _FOLD_ABOVE else UNFOLDED}
        shared |= {"ready_at": shared["created_at"]}
        names = ["id", "position", "name", "task", "need", "context", "snapshot", *shared]
        common = [rows.store(value) for value in shared.values()]

        def row(job: int, name: str | None, task: Task) -> list[Any]:
            position = _BEFORE_ALL_OTHERS + job if goes_first else job
            _, *plain = _task_columns(task, batch).values()
            return [job, position, rows.store(name), rows.store(task), *plain, *common]

        values = itertools.starmap(row, jobs)
        marks = ", ".join("?" * len(names))
        self._connection.executemany(
            f"INSERT INTO jobs ({', '.join(names)}) VALUES ({marks})", values
        )

    def save(self, before: Record, after: Record, alike: Sequence[int] = ()) -> None:
        """Store what has changed in a job, and make the same change to the jobs `alike`.

        It fails unless the job is still in the state and the attempt that were read.
        """
        old = rows.to_columns(before)
        columns = {
            key: each for key, each in rows.to_columns(after).items() if each != old.get(key)
        }
        if after.outcome and not before.outcome:
            columns["skip_reason"] = None
        if after.task != before.task:
            columns |= _task_columns(after.task, after.batch)
        if not columns:
            return
        assignments = ", ".join(f"{column} = ?" for column in columns)
        updated = self._run(
            f"UPDATE jobs SET {assignments} WHERE id = ? AND state = ? AND attempt = ?",
            *map(rows.store, columns.values()),
            *(before.id, before.state, before.attempt),
        )
        if updated.rowcount != 1:
            raise RuntimeError(f"job {before.id} is no longer {before.state} as it was read")
        if alike:
            self._save_alike(before.task, after.task, columns, alike)
        if "task" in columns:
            if not after.attempt:  # What an attempt has used may hold its outputs.
                self.snapshots.forget(after.id)
            self.snapshots.note(after.id, after.id)

    def _save_alike(
        self, before: Task, after: Task, columns: Mapping[str, Any], ids: Sequence[int]
    ) -> None:
        shared = {key: each for key, each in columns.items() if key not in ("task", "snapshot")}
        assignments, values = [f"{key} = ?" for key in shared], [*map(rows.store, shared.values())]
        if "task" in columns:
            old, new = pack(before), pack(after)
            fields = (key for key in Task._fields if key not in likeness.OWN_FIELDS)
            patch = {key: new.get(key) for key in fields if new.get(key) != old.get(key)}
            assignments.append("task = json_patch(task, ?)")
            values.append(json.dumps(patch))
        sql = f"WITH listed AS {LISTED} UPDATE jobs SET {', '.join(assignments)} WHERE id IN listed"
        self._run(sql, json.dumps(ids), *values)

    def archive_rows(self, ids: Sequence[int]) -> None:
        """Keep the attempts that these jobs' rows describe, before the rows are overwritten."""
        sql = f"REPLACE INTO attempts SELECT id, attempt, launch, outcome FROM {GIVEN}"
        self._run(sql, json.dumps(ids))

    def archive(self, job: int, number: int, launch: Launch, outcome: Outcome) -> None:
        values = job, number, rows.store(launch), rows.store(outcome)
        self._run("REPLACE INTO attempts VALUES (?, ?, ?, ?)", *values)

    def delete(self, ids: Sequence[int]) -> set[str]:
        """Forget these jobs, and return the names of their contexts."""
        contexts = set(self._column(f"SELECT DISTINCT context FROM {GIVEN}", json.dumps(ids)))
        self._run(f"DELETE FROM jobs WHERE id IN {LISTED}", json.dumps(ids))
        return contexts

    def add_events(self, ids: Sequence[int], text: str) -> None:
        sql = f"INSERT INTO events SELECT value, ?, ? FROM {LISTED}"
        self._run(sql, time.time(), inert(text), json.dumps(ids))

    def add_event(self, job: int, text: str, *, once: bool = False) -> bool:
        if once and self._column(
            "SELECT 1 FROM events WHERE job = ? AND text = ?", job, inert(text)
        ):
            return False
        sql = "INSERT INTO events SELECT id, ?, ? FROM jobs WHERE id = ?"
        return bool(self._run(sql, time.time(), inert(text), job).rowcount)

    def batch_is_finished(self, batch: int) -> bool:
        sql = f"SELECT 1 FROM jobs WHERE {IS_UNFINISHED} AND batch = ? LIMIT 1"
        return not self._column(sql, batch)

    def with_commands(self, commands: Iterable[Sequence[str]]) -> list[int]:
        """Return the jobs with one of these commands that wait, run or have succeeded."""
        return self._column(
            f"SELECT id FROM jobs WHERE ({IS_UNFINISHED} OR state = 'succeeded') AND "
            "CASE WHEN json_valid(task) THEN json_extract(task, '$.argv') END "
            "IN (SELECT value FROM json_each(?)) ORDER BY id",
            json.dumps(list(commands)),
        )

    def needs_of(self, ids: Iterable[int]) -> dict[Need, int]:
        """Return each need among these jobs, with one job that has it."""
        sql = (
            "SELECT need, min(id) FROM jobs WHERE id IN (SELECT value FROM json_each(?)) GROUP BY 1"
        )
        found = ((Need.from_key(key), job) for key, job in self._run(sql, json.dumps(list(ids))))
        return {need: job for need, job in found if need}

    def count_failure(self, job: Record) -> int:
        """Count this job's failure, and return how many count against its sweep."""
        self._run("REPLACE INTO failures VALUES (?, ?)", job.id, job.batch)
        return int(self._value("SELECT count(*) FROM failures WHERE batch = ?", job.batch))

    def forget_failures(self, ids: Sequence[int], batch: int | None) -> None:
        """Stop counting the failures of these jobs, and those of the whole `batch` if given."""
        self._run(
            f"DELETE FROM failures WHERE job IN {LISTED} OR batch = ?", json.dumps(ids), batch
        )

    def uses_context(self, name: str) -> bool:
        return bool(
            self._column("SELECT 1 FROM jobs WHERE context = ? LIMIT 1", name)
            or self._column("SELECT 1 FROM hooks WHERE context = ? LIMIT 1", name)
        )

    def lost_on_slurm_since(self, moment: float) -> list[Record]:
        return self._records(
            "INDEXED BY jobs_by_state "
            """WHERE state = 'lost' AND ended_at > ? AND instr(need, '"backend":"slurm"')""",
            moment,
        )

    # The queue

    def end_delays(self, now: float) -> float | None:
        """Let in the jobs whose time has come. Return when the next one's will."""
        sql = "SELECT min(not_before) FROM jobs WHERE not_before IS NOT NULL"
        if (first := self._value(sql)) is not None and first <= now:
            self._run(
                "UPDATE jobs SET not_before = NULL, ready_at = ? WHERE not_before <= ?", now, now
            )
            first = self._value(sql)
        return None if first is None else float(first)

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
