"""Whether the names that tsq uses in a directory are tsq's. Other files there do not matter."""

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


def _index_is_tsqs(path: str) -> bool | None:
    """None if it has no tables, or cannot be read."""
    try:
        connection, _ = open_to_read(path)
        try:
            names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        finally:
            connection.close()
    except sqlite3.Error:
        return None
    theirs = {name for name in names if "sqlite_" not in name}
    return {"jobs", "tallies", "facts"} <= names if theirs else None


def _holds_only(pattern: str) -> Callable[[str], bool]:
    return lambda path: (
        os.path.isdir(path) and all(re.fullmatch(pattern, name) for name in os.listdir(path))
    )


def _holds_attempts(path: str) -> bool:
    names = os.listdir(path) if os.path.isdir(path) else ()
    return any(os.path.exists(f"{path}/{name}/1/spec.json") for name in names)


def _is_unwritten_index(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(6) in (b"", b"SQLite")


def _foreign_names(home: Home) -> list[str]:
    index_is_tsqs = _index_is_tsqs(home.index) if os.path.isfile(home.index) else None
    tests: dict[str, Callable[[str], object]] = {
        home.index: lambda _: index_is_tsqs is not False,
        home.stop_marker: lambda path: isinstance(files.read_json(path), str),
        home.service_marker: lambda path: "unit" in dict(files.read_json(path)),
    }
    is_a_queue = (
        index_is_tsqs
        or _holds_attempts(home.jobs)
        or presence.read_status(home).keys() & {"next_id", "refusal"}
    )
    if not is_a_queue:  # Only what a command makes before the first daemon may be here.
        tests |= {
            home.index: lambda path: index_is_tsqs is None and _is_unwritten_index(path),
            f"{home.index}-wal": lambda _: os.path.exists(home.index),
            f"{home.index}-shm": lambda _: os.path.exists(home.index),
            f"{home.stop_marker}.new": lambda _: os.path.exists(home.daemon_lock),
            home.daemon_lock: lambda path: not os.path.getsize(path),
            home.daemon_log: lambda path: os.path.exists(home.daemon_lock),
            f"{home.path}/daemon.sock": lambda path: stat.S_ISSOCK(os.lstat(path).st_mode),
            home.jobs: lambda _: False,
            home.contexts: _holds_only(r"[0-9a-f]{32}\.json"),
            home.snapshots: _holds_only(r"[0-9a-f]{12}(\..*)?"),
            home.waiters: _holds_only("[0-9a-f]{32}"),
        }
    return [path for path, test in tests.items() if os.path.lexists(path) and not _is(test, path)]


def _is(test: Callable[[str], object], path: str) -> bool:
    try:
        return bool(test(path))
    except FileNotFoundError:
        return True
    except (OSError, TypeError, ValueError):
        return False


def find_clash(home: Home) -> TsqError | None:
    # Twice, since a first daemon may have made its files between two of the looks.
    if _foreign_names(home) and (foreign := _foreign_names(home)):
        return TsqError(f"{foreign[0]} is not tsq's; set TSQ_HOME to a new directory")
    return None


def check(home: Home) -> None:
    """Not for the holder of the daemon's lock, which reading its status would let go."""
    if clash := find_clash(home):
        raise clash
