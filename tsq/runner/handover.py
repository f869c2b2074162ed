"""What a runner is given along with its attempt."""

from collections.abc import Sequence
from typing import NamedTuple


class Handover(NamedTuple):
    """What a runner is given: descriptors by the daemon, or a time limit by Slurm."""

    control: int | None = None  # The runner's end of the attempt's FIFO.
    leases: Sequence[int] = ()
    kill_wait: float | None = None  # The seconds from Slurm's SIGTERM to its SIGKILL.
    scope: str | None = None  # The cgroup inside which each job gets one of its own.


class Foreground(NamedTuple):
    """How `tsq run` ties the job to its own input and output."""

    echo: bool = True  # The job's output is copied to that of `tsq run`.
    interactive: bool = False  # The job gets a terminal of its own, linked to this one.
