"""What the daemon needs of a place to run jobs."""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from tsq.core.job import events
from tsq.core.job.record import Record, Task
from tsq.daemon.socket import Request

News = events.Observe | events.Ready | events.Finish | events.NeverRan | None


class Backend(Protocol):
    def admit(self, request: Request, task: Task, given: Collection[str]) -> list[str]:
        """Refuse a task that could never run here, or return notes for whoever adds it.

        `given` names the options that they typed.
        """

    def begin_cycle(self, must_be_current: bool) -> None:
        """`must_be_current` means that a client may know of an ending, and act on it now."""

    def start(self, job: Record, leases: Sequence[int]) -> None:
        """Prepare the attempt now, and set it going once the turn is committed."""

    def can_skip(self, job: Record) -> bool:
        """Whether this turn need not observe it. Either way, this sees to a later turn."""

    def observe(self, job: Record) -> News: ...

    def late_results(self) -> Iterable[tuple[Record, events.LateResult]]: ...

    def stop(self, job: Record) -> None:
        """Pass on `job.stop`. It is called again and again until the job has ended."""

    def end_cycle(self) -> None:
        """After the commit."""
