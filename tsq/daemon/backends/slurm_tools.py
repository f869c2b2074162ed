"""Slurm's commands, run off the daemon's loop."""

import math
import os
import re
import time
from collections.abc import Collection

from tsq.core.slurm.answers import SQUEUE_FIELDS, Listing
from tsq.core.text import inert
from tsq.daemon.child import Child, Finished
from tsq.daemon.shared import Shared

TIMEOUT = 120
_TRIAL_LIFE = 30


def environment() -> dict[str, str]:
    """Variables such as SQUEUE_PARTITION or SBATCH_WAIT would silently change what tsq asked."""
    prefixes = ("SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_", "SLURM_")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(prefixes) or name.startswith(("SLURM_CONF", "SLURM_JWT"))
    }


class Controller:
    """What slurmctld last said. While it cannot be reached, nothing is known."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self.listing: Listing | None = None
        self.kill_wait: float | None = None
        self.error: str | None = None
        self._query: Child | None = None
        self._cancel: Child | None = None
        self._trials: dict[tuple[str, ...], Child] = {}
        self._cancelled_at: dict[str, float] = {}
        self._answered_at = -math.inf
        self._interval = 0.0

    def _run(self, *argv: str) -> Child:
        return Child(self._shared.wakeups, argv, TIMEOUT, env=environment())

    def hurry(self) -> None:
        """Something has happened, so the next answer is worth having soon."""
        if not self.error:
            self._interval = min(1, self._shared.settings.slurm.poll)

    def collect(self) -> bool:
        """Whether an answer has just come."""
        if not (self._query and (finished := self._query.poll())):
            return False
        asked_at, self._query, self._answered_at = self._query.started_at, None, time.monotonic()
        poll = self._shared.settings.slurm.poll
        failed = finished.status or (not finished.output.strip() and "error" in finished.errors)
        self.error = inert(finished.complaint) if failed else None
        slowest = 6 * poll if self.error else poll
        self._interval = min(max(2 * self._interval, min(1, poll)), slowest)
        if self.error:
            self.listing = None
        elif self.kill_wait is None:
            match = re.search(r"^KillWait\s*= (\d+)", finished.output, re.MULTILINE)
            self.kill_wait = int(match[1]) if match else 30
        else:
            self.listing = Listing(finished.output, asked_at)
        return True

    def poll(self) -> None:
        if self._query:
            return
        if (wait := self._answered_at + self._interval - time.monotonic()) > 0:
            self._shared.wakeups.wake_in(wait)
        elif self.kill_wait is None:
            self._query = self._run("scontrol", "show", "config")
        else:
            mine = f"--user={os.getuid()}"
            self._query = self._run("squeue", mine, "--all", "-h", "-t", "all", "-O", SQUEUE_FIELDS)

    def ask(self, *argv: str) -> Finished | None:
        """What this command says, once it has. A loop of adds shares one answer."""
        self._trials = {
            key: child
            for key, child in self._trials.items()
            if time.monotonic() < child.started_at + _TRIAL_LIFE or not child.poll()
        }
        if argv not in self._trials:
            self._trials[argv] = self._run(*argv)
        return self._trials[argv].poll()

    def cancel(self, numbers: Collection[str]) -> None:
        """One scancel for all, repeated for any that a later poll still shows."""
        if self._cancel and not self._cancel.poll():
            return
        shown_at = self.listing.asked_at if self.listing else -math.inf
        self._cancelled_at = {each: self._cancelled_at.get(each, -math.inf) for each in numbers}
        if due := [each for each, at in self._cancelled_at.items() if at <= shown_at]:
            self._cancel = self._run("scancel", *due)
            self._cancelled_at |= dict.fromkeys(due, time.monotonic())
            self.hurry()
