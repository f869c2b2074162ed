"""Tells what has become of a running job. The daemon and every client ask the one `observe`."""

import os
import time
from typing import TYPE_CHECKING, Literal, NamedTuple

from tsq.attempt.directory import Attempt
from tsq.core.job.record import Outcome, Record
from tsq.core.job.states import Cause
from tsq.home.paths import Home
from tsq.linux.machine import boot_id

if TYPE_CHECKING:
    from tsq.core.job.events import Finish, NeverRan


WENT_DOWN = "the machine went down while it ran"


class Seen(NamedTuple):
    """What an attempt's directory shows. "with_slurm" means that only Slurm can say more."""

    verdict: Literal["finished", "running", "never_ran", "runner_died", "with_slurm"]
    outcome: Outcome | None = None  # Only with "finished".

    @property
    def event(self) -> "Finish | NeverRan | None":
        """The event that ends the attempt, or None while the attempt goes on."""
        if not (self.outcome or self.verdict == "never_ran"):
            return None
        # Imported only now, since it is slow and most reads have returned above.
        from tsq.core.job.events import Finish, NeverRan

        return Finish(self.outcome) if self.outcome else NeverRan()


def _last_written_at(attempt: Attempt) -> float:
    """Return when a runner last wrote the log or a report, or 0 if it never has."""
    paths = filter(os.path.exists, [attempt.log, f"{attempt.path}/live.json"])
    return max(map(os.path.getmtime, paths), default=0)


def lost(attempt: Attempt, cause: Cause, reason: str, *, has_just_ended: bool = False) -> Outcome:
    """Return a `lost` outcome, with all that is known of an attempt whose runner left none."""
    started, live = attempt.started(), attempt.live()
    outcome = Outcome("lost", time.time(), cause, reason, pid=live.pid, usage=live.usage)
    if started is None:
        return outcome
    if started.at and not has_just_ended:  # The machine or the daemon may have been down for days.
        outcome = outcome._replace(elapsed=max(0, _last_written_at(attempt) - started.at))
    return outcome._replace(started_at=started.at, host=started.host, runner_pid=started.runner_pid)


def observe(home: Home, job: Record) -> Seen:
    """Look at the directory of a job that the index has as running, and say how it stands."""
    assert job.launch
    attempt = Attempt.of(home, job)
    if job.task.traits.has_own_queue:
        from tsq.core.slurm.translation import needs_slurms_word

        result = attempt.result()
        if result is None or needs_slurms_word(result):
            return Seen("with_slurm")
        return Seen("finished", result)
    # The lock first: a runner that finishes between the two looks has then left its result.
    locked = attempt.is_locked()
    if result := attempt.result():
        return Seen("finished", result)
    if locked:
        return Seen("running")
    if job.launch.boot != boot_id():
        if job.task.snapshot and attempt.started():  # A runner must take its files out of the copy.
            return Seen("runner_died")
        return Seen("finished", lost(attempt, "reboot", WENT_DOWN))
    if attempt.exists() and not attempt.started():
        return Seen("never_ran")
    # A missing directory ends here too. It is made before `running` is committed, so it was
    # deleted, and the job may well have run.
    return Seen("runner_died")
