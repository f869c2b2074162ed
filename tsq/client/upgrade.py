"""Tells a person how far a migration of the index has got. A large one takes a minute."""

import contextlib
import threading
import time
from collections.abc import Iterator

from tsq import console
from tsq.client import connection
from tsq.core.errors import TsqError
from tsq.home import presence
from tsq.home.paths import Home

_SECONDS_BETWEEN_LINES = 2
_SECONDS_BETWEEN_LOOKS = 0.05


class Progress:
    """Says a line now and then, and none for work that is soon over."""

    def __init__(self, work: str) -> None:
        self._work = work
        self._said: str | None = None
        self._say_at = time.monotonic() + _SECONDS_BETWEEN_LINES

    def note(self, fraction: float) -> None:
        line = f"{self._work}: {fraction:.0%}"
        if line != self._said and time.monotonic() >= self._say_at:
            console.say(line)
            self._said, self._say_at = line, time.monotonic() + _SECONDS_BETWEEN_LINES


def _wait_for_the_migration(home: Home) -> None:
    worked_at = time.monotonic()
    while presence.migration(home) is not None:
        if presence.does_migration_go_on(home):
            worked_at = time.monotonic()
        elif time.monotonic() > worked_at + connection.PATIENCE:
            raise TsqError(connection.HUNG)
        time.sleep(_SECONDS_BETWEEN_LOOKS)


@contextlib.contextmanager
def outwaited(home: Home) -> Iterator[None]:
    """Show any migration by the daemon that starts within this, and wait for its end."""
    progress = Progress("upgrading the queue's index (jobs go on)")
    has_begun, is_over = threading.Event(), threading.Event()

    def show() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            if (fraction := presence.migration(home)) is not None:
                has_begun.set()
                progress.note(fraction)

    # A thread, since starting a daemon waits for that, or for systemctl.
    shower = threading.Thread(target=show, daemon=True)
    shower.start()
    try:
        yield
        _wait_for_the_migration(home)  # Another command may have started it.
        if has_begun.is_set() and presence.daemon_pid(home) is None and presence.was_stopped(home):
            raise TsqError("the daemon was stopped as it upgraded the index; run tsq daemon start")
    finally:
        is_over.set()
        shower.join()
