"""What the daemon needs of a place to run jobs."""

from collections.abc import Sequence
from typing import Literal, Protocol

from tsq.core.job.record import Outcome, Record

Observed = Outcome | Literal["running", "never_ran"]


class Backend(Protocol):
    def start(self, job: Record, leases: Sequence[int]) -> None:
        """Prepare the attempt now, and set it going once the turn is committed."""

    def observe(self, job: Record) -> Observed: ...

    def stop(self, job: Record) -> None:
        """Pass on `job.stop`. It is called again and again until the job has ended."""
