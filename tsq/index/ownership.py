"""Checks that tsq would not write over someone else's files in the queue's directory.

Only the names that tsq itself uses are looked at. Other files there do not matter.
"""

import os
import re
import sqlite3
import stat
from collections.abc import Callable

from tsq.core.errors import TsqError
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.opening import open_to_read
from tsq.linux import files

# Given a path that exists, it returns whether tsq made what is there.
_Test = Callable[[str], bool]

_TABLES_OF_EVERY_FORMAT = {"jobs", "tallies", "facts"}
_SQLITE_HEADER = b"SQLite"


def _read_schema_names(path: str) -> set[str]:
    """Return the names of a database's tables and indexes, or none if it cannot be read."""
    if not os.path.isfile(path):
        return set()
    try:
        connection, _ = open_to_read(path)
        try:
            names = [name for (name,) in connection.execute("SELECT name FROM sqlite_master")]
        finally:
            connection.close()
    except sqlite3.Error:
        return set()
    return {name for name in names if "sqlite_" not in name}


def _holds_only(pattern: str) -> _Test:
    """Return a test for a directory in which every name matches this pattern."""

    def test(path: str) -> bool:
        return os.path.isdir(path) and all(re.fullmatch(pattern, name) for name in os.listdir(path))

    return test


def _holds_attempts(path: str) -> bool:
    names = os.listdir(path) if os.path.isdir(path) else ()
    return any(os.path.exists(f"{path}/{name}/1/spec.json") for name in names)


def _is_empty_or_sqlite(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_SQLITE_HEADER)) in (b"", _SQLITE_HEADER)


def _has_had_a_daemon(home: Home) -> bool:
    """Return whether a daemon has left jobs or a status here, which outlast a damaged index."""
    if _holds_attempts(home.jobs):
        return True
    status = presence.read_status(home)
    return not status.keys().isdisjoint(("process", "next_id", "refusal"))


def _tests_before_a_first_daemon(home: Home, index_has_tables: bool) -> dict[str, _Test]:
    """Return tests, by path, that pass only what tsq makes before its first daemon is ready."""
    return {
        home.index: lambda path: not index_has_tables and _is_empty_or_sqlite(path),
        f"{home.index}-wal": lambda _: os.path.exists(home.index),
        f"{home.index}-shm": lambda _: os.path.exists(home.index),
        f"{home.stop_marker}.new": lambda _: os.path.exists(home.daemon_lock),
        home.daemon_lock: lambda path: os.path.getsize(path) == 0,
        home.daemon_log: lambda _: os.path.exists(home.daemon_lock),
        f"{home.path}/daemon.sock": lambda path: stat.S_ISSOCK(os.lstat(path).st_mode),
        home.jobs: lambda _: False,
        home.contexts: _holds_only(r"[0-9a-f]{32}\.json"),
        home.snapshots: _holds_only(r"[0-9a-f]{12}(\..*)?"),
        home.claims: _holds_only("%.*"),
        home.waiters: _holds_only("[0-9a-f]{32}"),
    }


def _foreign_paths(home: Home) -> list[str]:
    """Return the paths that tsq would use, and at which there is something that it did not make."""
    schema_names = _read_schema_names(home.index)
    index_is_tsqs = schema_names.issuperset(_TABLES_OF_EVERY_FORMAT)
    tests: dict[str, _Test] = {
        # In a queue, an index that cannot be read is taken to be tsq's own, and damaged.
        home.index: lambda _: index_is_tsqs or not schema_names,
        home.stop_marker: lambda path: isinstance(files.read_json(path), str),
        home.received: _holds_only(r"[0-9a-f]{128}(\.part)?"),
        home.service_marker: lambda path: "unit" in dict(files.read_json(path)),
    }
    if not (index_is_tsqs or _has_had_a_daemon(home)):
        tests.update(_tests_before_a_first_daemon(home, index_has_tables=bool(schema_names)))
    return [
        path for path, test in tests.items() if os.path.lexists(path) and not _passes(test, path)
    ]


def _passes(test: _Test, path: str) -> bool:
    """Run a test on a path. A file that has gone passes, and one that cannot be read fails."""
    try:
        return test(path)
    except FileNotFoundError:
        return True
    except (OSError, TypeError, ValueError):
        return False


def find_clash(home: Home) -> TsqError | None:
    """Return the error to show if something in the directory is not tsq's, or else None."""
    if not _foreign_paths(home):
        return None
    # Look again, since a first daemon may have made its files in the middle of that look.
    if foreign := _foreign_paths(home):
        return TsqError(f"{foreign[0]} is not tsq's; set TSQ_HOME to a new directory")
    return None


def check(home: Home) -> None:
    """Refuse a directory in which something is not tsq's, or which another machine is using.

    The holder of the daemon's lock must not call this: reading the status would let the lock go.
    """
    presence.refuse_another_machines(home)
    if clash := find_clash(home):
        raise clash
