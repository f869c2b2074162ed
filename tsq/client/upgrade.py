"""Tells a person how far a migration of the index has got. A large one takes a minute."""

import contextlib
import threading
import time
from collections.abc import Iterator

from tsq import console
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


@contextlib.contextmanager
def outwaited(home: Home) -> Iterator[None]:
    """Show any migration by the daemon that starts within this, and wait for its end."""
    progress = Progress("upgrading the queue's index (jobs go on)")
    is_over = threading.Event()

    def show() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            if (fraction := presence.migration(home)) is not None:
                progress.note(fraction)

    # A thread, since starting a daemon waits for that, or for systemctl.
    shower = threading.Thread(target=show, daemon=True)
    shower.start()
    try:
        yield
        while presence.migration(home) is not None:  # Another command may have started it.
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    finally:
        is_over.set()
        shower.join()
