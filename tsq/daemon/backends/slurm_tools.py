"""Runs Slurm's commands as children of the daemon, so that its loop never waits for one."""

import math
import os
import re
import time
from collections.abc import Collection

from tsq.core.slurm.answers import SQUEUE_FIELDS, Listing
from tsq.core.text import inert
from tsq.daemon.child import Child, Finished
from tsq.daemon.shared import Shared

TIMEOUT = 120  # Seconds, for any of Slurm's commands.
# While Slurm does not answer, it is tried only once in so many of the `[slurm] poll` intervals.
POLLS_BETWEEN_RETRIES = 6
_SECONDS_TO_KEEP_AN_ANSWER = 30
_HURRIED_INTERVAL = 1
_SLURMS_DEFAULT_KILL_WAIT = 30


def environment() -> dict[str, str]:
    """Return the daemon's environment, less the variables that give Slurm's commands options.

    One such as SQUEUE_PARTITION or SBATCH_WAIT would silently change what tsq asked.
    """
    prefixes = ("SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_", "SLURM_")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(prefixes) or name.startswith(("SLURM_CONF", "SLURM_JWT"))
    }


def _kill_wait_in(configuration: str) -> int:
    """Return the KillWait that `scontrol show config` has printed."""
    match = re.search(r"^KillWait\s*= (\d+)", configuration, re.MULTILINE)
    return int(match[1]) if match else _SLURMS_DEFAULT_KILL_WAIT


class Controller:
    """Asks Slurm's controller, slurmctld, and keeps what it last said.

    While the controller cannot be reached, there is no listing, and so nothing is known of any job.
    """

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self.listing: Listing | None = None  # This user's jobs, by squeue.
        self.kill_wait: float | None = None  # The seconds from Slurm's SIGTERM to its SIGKILL.
        self.cluster: str | None = None  # Its name. It is known once `kill_wait` is.
        self.error: str | None = None  # Why the last query failed.
        self._query: Child | None = None  # The scontrol or squeue that runs now.
        self._scancel: Child | None = None
        self._questions: dict[tuple[str, ...], Child] = {}  # The commands of `ask`.
        self._cancelled_at: dict[str, float] = {}  # By Slurm's id.
        self._answered_at = -math.inf
        self._interval = 0.0  # From one answer to the next query.

    def _run(self, *argv: str) -> Child:
        return Child(self._shared.wakeups, argv, TIMEOUT, env=environment())

    @property
    def _shortest_interval(self) -> float:
        return min(_HURRIED_INTERVAL, self._shared.settings.slurm.poll)

    def hurry(self) -> None:
        """Have the next query made soon, since a job has just been submitted or cancelled."""
        if not self.error:
            self._interval = self._shortest_interval

    def _slow_down(self) -> None:
        """Double the interval between queries, up to the configured one, or more after an error."""
        longest = self._shared.settings.slurm.poll
        if self.error:
            longest *= POLLS_BETWEEN_RETRIES
        self._interval = min(max(2 * self._interval, self._shortest_interval), longest)

    def collect(self) -> bool:
        """Take the answer of the running query, if it has come. Return whether it has."""
        if self._query is None:
            return False
        finished = self._query.poll()
        if finished is None:
            return False
        asked_at = self._query.started_at
        self._query = None
        self._answered_at = time.monotonic()
        only_complained = not finished.output.strip() and "error" in finished.errors
        has_failed = finished.status != 0 or only_complained
        self.error = inert(finished.complaint) if has_failed else None
        self._slow_down()
        if self.error:
            self.listing = None
        elif self.kill_wait is None:
            self.kill_wait = _kill_wait_in(finished.output)
            name = re.search(r"^ClusterName\s*= (\S+)", finished.output, re.MULTILINE)
            self.cluster = name[1] if name else None
        else:
            self.listing = Listing(finished.output, asked_at)
        return True

    def poll(self) -> None:
        """Start the next query if it is due. The first is for KillWait, and the rest list jobs."""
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
        """Run a command, and return what it said once it has finished, or None until then.

        The answer is kept for a while, so that a loop of adds shares one.
        """
        self._questions = {
            key: child
            for key, child in self._questions.items()
            if time.monotonic() < child.started_at + _SECONDS_TO_KEEP_AN_ANSWER or not child.poll()
        }
        if argv not in self._questions:
            self._questions[argv] = self._run(*argv)
        return self._questions[argv].poll()

    def gres_of_nodes(self) -> Finished | None:
        return self.ask("sinfo", "--all", "--noheader", "--format=%R %G")

    def cancel(self, slurm_ids: Collection[str]) -> None:
        """Cancel these jobs with one scancel, and again any that a later listing still shows."""
        if self._scancel and not self._scancel.poll():
            return
        listed_at = self.listing.asked_at if self.listing else -math.inf
        self._cancelled_at = {each: self._cancelled_at.get(each, -math.inf) for each in slurm_ids}
        due = [each for each in self._cancelled_at if self._cancelled_at[each] <= listed_at]
        if due:
            self._scancel = self._run("scancel", *due)
            self._cancelled_at |= dict.fromkeys(due, time.monotonic())
            self.hurry()
