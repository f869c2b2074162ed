"""Opens an SQLite file to read it, even on a full disk."""

import os
import sqlite3


def _open(path: str, uri_options: str) -> tuple[sqlite3.Connection, int]:
    escaped = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    connection = sqlite3.connect(f"file:{escaped}?{uri_options}", uri=True, isolation_level=None)
    try:
        connection.execute("BEGIN")
        return connection, connection.execute("PRAGMA user_version").fetchone()[0]
    except BaseException:
        connection.close()
        raise


def open_to_read(path: str) -> tuple[sqlite3.Connection, int]:
    """Return a connection that sees the file as it is now, and the file's format number."""
    try:
        return _open(path, "mode=ro")
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(("SQLITE_IOERR_SHM", "SQLITE_FULL")):
            raise
    # The first process to open a database empties its -shm file and fills it again, which fails
    # on a full disk. With this option SQLite does that in memory.
    return _open(path, "mode=ro&readonly_shm=1")
