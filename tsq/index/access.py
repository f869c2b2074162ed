"""Opens the index for a client, and says what is wrong with one that cannot be used."""

import os
import sqlite3

from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.index import schema
from tsq.index.opening import open_to_read
from tsq.index.reader import Reader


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


class read_index:
    """`with read_index(home) as index:` sees the index as it was at one moment."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def __enter__(self) -> Reader:
        try:
            self._connection = self._connect()
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return Reader(self._connection)

    def _check_ownership(self) -> None:
        from tsq.index import ownership

        ownership.check(self._home)

    def _explain(self, error: sqlite3.Error) -> TsqError:
        self._check_ownership()
        return translate(self._home, error)

    def _connect(self) -> sqlite3.Connection:
        # The daemon makes `jobs` after the index, so it is looked for first.
        was_in_use, version = os.path.exists(self._home.jobs), 0
        try:
            os.stat(self._home.index)
        except (FileNotFoundError, NotADirectoryError):
            pass
        else:
            connection, version = open_to_read(self._home.index)
            if version != schema.VERSION:
                connection.close()
        if version != schema.VERSION:
            self._check_ownership()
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
            raise self._explain(error) from None
