"""What has become of a running job. The daemon and every client ask this one function."""

import time
from typing import TYPE_CHECKING, Literal, NamedTuple

from tsq.attempt.directory import Attempt
from tsq.core.job.record import Outcome, Record
from tsq.core.job.states import Cause
from tsq.home.paths import Home
from tsq.linux.machine import boot_id

if TYPE_CHECKING:
    from tsq.core.job.events import Finish, NeverRan


class Seen(NamedTuple):
    verdict: Literal["finished", "running", "never_ran", "runner_died", "with_slurm"]
    outcome: Outcome | None = None

    @property
    def event(self) -> "Finish | NeverRan | None":
        """None while it goes on. Most reads find that, and need not import the events."""
        if not (self.outcome or self.verdict == "never_ran"):
            return None
        from tsq.core.job.events import Finish, NeverRan

        return Finish(self.outcome) if self.outcome else NeverRan()


def lost(attempt: Attempt, cause: Cause, reason: str) -> Outcome:
    """All that is known of an attempt whose runner left no result."""
    started, live = attempt.started(), attempt.live()
    outcome = Outcome("lost", time.time(), cause, reason, pid=live.pid, usage=live.usage)
    if started is None:
        return outcome
    return outcome._replace(started_at=started.at, host=started.host, runner_pid=started.runner_pid)


def observe(home: Home, job: Record) -> Seen:
    assert job.launch
    attempt = Attempt.of(home, job)
    if job.task.traits.has_own_queue:
        from tsq.core.slurm.translation import needs_slurms_word

        result = attempt.result()
        settled = result is not None and not needs_slurms_word(result)
        return Seen("finished", result) if settled else Seen("with_slurm")
    # The lock first: a runner that finishes between the two looks has then left its result.
    locked = attempt.is_locked()
    if result := attempt.result():
        return Seen("finished", result)
    if locked:
        return Seen("running")
    if job.launch.boot != boot_id():
        return Seen("finished", lost(attempt, "reboot", "the machine went down while it ran"))
    # The directory is made before `running` is committed, so a missing one was deleted.
    return Seen("never_ran" if attempt.exists() and not attempt.started() else "runner_died")
