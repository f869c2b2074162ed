"""Brings back a daemon that has died, so that the queue goes on with nobody there.

Only a daemon starts the next job, or has a preemptible one give way.
"""

import contextlib
import random
import time

from tsq.attempt.directory import Attempt, Spec
from tsq.core.errors import TsqError
from tsq.home import contexts, presence, startup
from tsq.linux import process

# The seconds between two looks. They vary, so that one of many runners acts before the others.
_LEAST_INTERVAL, _MOST_INTERVAL = 10, 20
_PAUSE_AFTER_A_REFUSAL = 600


class Reviver:
    def __init__(self, attempt: Attempt, spec: Spec) -> None:
        self._attempt, self._spec = attempt, spec
        self._look_at = time.monotonic() + random.uniform(_LEAST_INTERVAL, _MOST_INTERVAL)

    def _is_needed(self) -> bool:
        home, task = self._attempt.home, self._spec.task
        if not (task.traits.uses_this_machine and presence.autostart_allowed()):
            return False
        if not (presence.has_crashed(home) and self._attempt.is_in_place()):
            return False
        context = contexts.load(home, task.context)
        return context is not None and context.env.get("TSQ_AUTOSTART") != "0"

    def keep_up(self) -> None:
        """Look for the daemon now and then, while the job runs."""
        if time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + random.uniform(_LEAST_INTERVAL, _MOST_INTERVAL)
        with contextlib.suppress(OSError, TsqError):
            if self._is_needed():
                self._start_without_adopting()

    def _start_without_adopting(self) -> None:
        """As a child of this runner, the daemon's work would count as the job's."""
        if presence.read_status(self._attempt.home).get("refusal"):  # It may well refuse again.
            self._look_at += _PAUSE_AFTER_A_REFUSAL
        process.adopt_orphans(False)
        try:
            startup.start_as_an_orphan(self._attempt.home)
        finally:
            process.adopt_orphans()

    def at_the_end(self) -> None:
        # The next command meets the same error, and has someone to tell.
        with contextlib.suppress(TsqError):
            if self._is_needed():
                startup.start_daemon(self._attempt.home)
