"""Declares what the daemon needs of a backend, which is a place to run jobs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from tsq.core.job import events
from tsq.core.job.record import Record, Task
from tsq.daemon.socket import Request

# What a look at a running job has found. None means that nothing has changed.
News = events.Observe | events.Ready | events.Finish | events.NeverRan | None


class Backend(Protocol):
    """A place to run jobs. A cycle, below, is one waking of the daemon, with one commit."""

    def admit(
        self, request: Request, task: Task, given: Collection[str], env: Mapping[str, str]
    ) -> list[str]:
        """Refuse a task that could never run here, or return notes for the user who adds it.

        `given` names the options that the user typed, and `env` has the user's variables.
        """

    def begin_cycle(self, must_be_current: bool) -> None:
        """Prepare for a cycle.

        `must_be_current` means that a client may know of an ending, and act on it now. No look at
        a running job may then be put off.
        """

    def start(self, job: Record, leases: Sequence[int]) -> None:
        """Prepare the job's attempt now, and set it going once the cycle is committed."""

    def can_skip(self, job: Record) -> bool:
        """Return whether this cycle need not observe a running job, and schedule a later cycle."""

    def observe(self, job: Record) -> News:
        """Look at a running job, and return the event that says what has become of it."""

    def late_results(self) -> Iterable[tuple[Record, events.LateResult]]:
        """Return the jobs that were recorded as lost and have finished after all."""

    def stop(self, job: Record) -> None:
        """Pass `job.stop` on to the job. This is called again and again until the job has ended."""

    def end_cycle(self) -> None:
        """Do what must wait until the cycle is committed."""
