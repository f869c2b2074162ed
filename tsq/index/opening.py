"""Opens an SQLite file to read it, even on a full disk."""

import os
import sqlite3


def _open(path: str, how: str) -> tuple[sqlite3.Connection, int]:
    escaped = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    connection = sqlite3.connect(f"file:{escaped}?{how}", uri=True, isolation_level=None)
    try:
        connection.execute("BEGIN")
        return connection, connection.execute("PRAGMA user_version").fetchone()[0]
    except BaseException:
        connection.close()
        raise


def open_to_read(path: str) -> tuple[sqlite3.Connection, int]:
    """A connection that sees one moment, and the file's version."""
    try:
        return _open(path, "mode=ro")
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(("SQLITE_IOERR_SHM", "SQLITE_FULL")):
            raise
    # The first to open a WAL file empties -shm and fills it again. This keeps that in memory.
    return _open(path, "mode=ro&readonly_shm=1")
