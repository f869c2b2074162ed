"""Opens the index for a client, and says what is wrong with one that cannot be used."""

import os
import sqlite3
from collections.abc import Callable

from tsq.core.errors import TsqError
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index import schema
from tsq.index.opening import open_to_read

_OLDEST_SQLITE = 3, 25


class DamagedIndex(TsqError):
    def __init__(self, home: Home, what: object) -> None:
        super().__init__(f"{home.index} is damaged ({what}); run tsq doctor --repair")


def unfit_sqlite() -> TsqError | None:
    """Return the error to show if this Python's SQLite lacks what tsq needs."""
    lacks = None
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        lacks = f"is older than {'.'.join(map(str, _OLDEST_SQLITE))}"
    else:
        connection = sqlite3.connect(":memory:")
        try:
            connection.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            lacks = "was built without JSON"
        connection.close()
    mend = "install tsq in another Python, such as uv's or conda's"
    return (
        TsqError(f"this Python's SQLite {sqlite3.sqlite_version} {lacks}; {mend}")
        if lacks
        else None
    )


def translate(home: Home, error: Exception) -> TsqError:
    if unfit := unfit_sqlite():
        return unfit
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or str(error).startswith("no such"):
        return DamagedIndex(home, error)
    if str(error).startswith("Could not decode to UTF-8"):  # The rest of it is the text itself.
        return DamagedIndex(home, "some of its text is not UTF-8")
    return TsqError(f"cannot use {home.index}: {error}; see tsq doctor")


def check_format(home: Home, found: int, was_in_use: bool) -> None:
    if found > schema.FORMAT:
        raise TsqError(f"{home.index} is from a newer tsq; upgrade this one, or set TSQ_HOME")
    if found == 0 and was_in_use:
        raise DamagedIndex(home, "it is missing or empty")


def check_ownership(home: Home) -> None:
    from tsq.index import ownership  # Seldom needed, and slow to import.

    ownership.check(home)


def connect(home: Home) -> tuple[sqlite3.Connection, int]:
    """Return a connection that sees the index as it is at this moment, and the index's format.

    A queue that has no index yet gets an empty one in memory.
    """
    presence.refuse_another_machines(home)
    # The daemon makes `jobs` after the index, so it is looked for first.
    was_in_use = os.path.exists(home.jobs)
    found = 0
    try:
        os.stat(home.index)
    except (FileNotFoundError, NotADirectoryError):
        pass
    else:
        connection, found = open_to_read(home.index)
        if found == schema.FORMAT:
            return connection, found
        connection.close()
    check_ownership(home)
    check_format(home, found, was_in_use)
    if found:
        return open_to_read(home.index)
    empty = sqlite3.connect(":memory:")
    schema.create(empty)
    return empty, schema.FORMAT


def migrated_copy(home: Home, note_progress: Callable[[float], None]) -> sqlite3.Connection:
    """Return a private copy of the index in today's format, for any thread to read."""
    from tsq.index.migration import migrate

    # SQLite keeps a database without a name in memory, and in a temporary file if it is large.
    copy = sqlite3.connect("", check_same_thread=False)
    original, found = connect(home)
    try:
        original.backup(copy)
    finally:
        original.close()
    if found < schema.FORMAT:  # Or a daemon has migrated it this very moment.
        migrate(copy, note_progress)
    return copy
