"""A job's states, the legal moves between them, and what follows an ending."""

from tsq.core.job.record import Outcome, Record, Task
from tsq.core.units import MINUTE

WAITING = ("queued", "held")
UNFINISHED = (*WAITING, "running")
FINAL = ("succeeded", "failed", "cancelled", "skipped", "lost")
ENDINGS = ("succeeded", "failed", "cancelled", "lost")  # Of an attempt.
STATES = (*UNFINISHED, *FINAL)
RETRYABLE = ("failed", "lost")

MOVES = {
    "queued": {"running", "held", "cancelled", "skipped"},
    "held": {"queued", "cancelled", "skipped"},
    # Back to queued: it never started, or it has a retry left.
    "running": {"queued", "succeeded", "failed", "cancelled", "lost"},
    "succeeded": {"queued"},
    "failed": {"queued"},
    "cancelled": {"queued"},
    "skipped": {"queued"},
    # A Slurm node that was given up on can still deliver a result.
    "lost": {"queued", "succeeded", "failed", "cancelled"},
}


def will_retry(job: Record, outcome: Outcome) -> bool:
    cancelled = job.stop is not None and job.stop.cause is None
    return outcome.state in RETRYABLE and job.retried < job.task.retries and not cancelled


def retry_delay(retried: int) -> float:
    return min(2.0 ** min(retried + 1, 16), 10 * MINUTE)


def with_more_room(task: Task, outcome: Outcome | None, largest_card: int) -> Task:
    """A shared job that ran out of CUDA memory asks for twice as much, up to a whole card."""
    if not (task.vram and outcome and outcome.cause == "cuda_oom"):
        return task
    return task._replace(vram=2 * task.vram if 2 * task.vram < largest_card else 0)


def exit_status(state: str, exit_code: int | None, signal: int | None) -> int:
    """What `wait` and `run` exit with for this job."""
    if state == "succeeded":
        return 0
    return exit_code or (128 + signal if signal else 1)
