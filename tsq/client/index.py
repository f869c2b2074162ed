"""Opens the index for reading, whichever release has last written it."""

import os
import sqlite3

from tsq.core.errors import TsqError
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index import access, schema
from tsq.index.reader import Reader

# The queues whose migration has failed, so that a command which polls does not try each time.
_not_migrated: set[str] = set()
# The last migrated copy, by the state of the files that it was made from.
_copies: dict[object, sqlite3.Connection] = {}


class read_index:
    """`with read_index(home) as index:` sees the index as it was at one moment.

    It is a class only because `contextlib` is slow to import.
    """

    def __init__(self, home: Home) -> None:
        self._home = home

    def __enter__(self) -> Reader:
        try:
            self._connection, self._is_a_copy = _connect(self._home)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return Reader(self._connection)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._is_a_copy:
            self._connection.close()
        if isinstance(error, sqlite3.Error):
            raise self._explain(error) from None

    def _explain(self, error: sqlite3.Error) -> TsqError:
        access.check_ownership(self._home)
        return access.translate(self._home, error)


def _connect(home: Home) -> tuple[sqlite3.Connection, bool]:
    """Return a connection, and whether it is to a migrated copy, which others may be using too."""
    connection, found = access.connect(home)
    if found < schema.FORMAT and _may_start_a_daemon(home):
        connection.close()
        _have_it_migrated(home)
        connection, found = access.connect(home)
    if found == schema.FORMAT:
        return connection, False
    connection.close()
    return _migrated_copy(home), True


def _stamp(home: Home) -> object:
    """Return something that stays equal only as long as the index stays as it is."""
    if presence.daemon_pid(home) is not None:
        return object()
    files = map(os.stat, filter(os.path.exists, (home.index, f"{home.index}-wal")))
    return home.path, *(
        (each.st_ino, each.st_mtime_ns, each.st_size) for each in files if each.st_size
    )


def _migrated_copy(home: Home) -> sqlite3.Connection:
    """A command reads the index several times, and a large one takes a minute to migrate."""
    from tsq.client.upgrade import Progress

    stamp = _stamp(home)
    if (copy := _copies.get(stamp)) is None:
        progress = Progress(
            "upgrading a copy of the index, until tsq daemon start does it for good"
        )
        copy = access.migrated_copy(home, progress.note)
        _copies.clear()
        _copies[stamp] = copy
    return copy


def _may_start_a_daemon(home: Home) -> bool:
    is_wanted = presence.autostart_allowed() and not presence.was_stopped(home)
    is_under_way = presence.migration(home) is not None
    return (is_wanted or is_under_way) and home.path not in _not_migrated


def _have_it_migrated(home: Home) -> None:
    """Only a daemon writes the index, and one of this version migrates it as it starts."""
    from tsq.client.requests import ask
    from tsq.protocol import verbs

    try:
        ask(home, verbs.PING({}))
    except (TsqError, OSError):  # As on a full disk. The next change says what is wrong.
        _not_migrated.add(home.path)
