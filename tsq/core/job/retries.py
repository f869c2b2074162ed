"""When a failed job runs again, and with how much room."""

from collections.abc import Sequence

from tsq.core.gpu.cards import Card, labelled_size
from tsq.core.job.record import Outcome, Record, Task
from tsq.core.job.states import RETRYABLE
from tsq.core.units import MINUTE


def will_retry(job: Record, outcome: Outcome) -> bool:
    is_cancelled = job.stop is not None and job.stop.then != "fail"
    return outcome.state in RETRYABLE and job.retried < job.task.retries and not is_cancelled


def was_given_too_little(job: Record, outcome: Outcome, cards: Sequence[Card]) -> bool:
    """By `--vram auto`, so the failure is tsq's, and no retry is spent."""
    is_sharing = job.launch and job.task.vram and {*job.launch.gpu_uuids} - {*job.launch.whole}
    if not (job.task.vram_auto and is_sharing) or job.stop:
        return False
    return with_more_room(job.task, outcome, cards).vram > job.task.vram


def retry_delay(retried: int) -> float:
    return min(2.0 ** min(retried + 1, 16), 10 * MINUTE)


def with_more_room(task: Task, outcome: Outcome, cards: Sequence[Card]) -> Task:
    """A shared job that ran out of CUDA memory asks for twice as much, up to a card it may use."""
    if not (task.vram and outcome.cause == "cuda_oom"):
        return task
    allowed = [card for card in cards if card.suits(task.gpu_ids, task.gpu_type)]
    working = [card for card in allowed if not (card.disabled or card.fault)]
    chosen = working if len(working) >= task.gpus else allowed
    sizes = sorted((labelled_size(card.memory_total or 0) for card in chosen), reverse=True)
    most = min(sizes[: task.gpus], default=0)
    if 2 * task.vram < most:
        return task._replace(vram=2 * task.vram)
    # Without a size, it could land on a smaller card than the one that it outgrew.
    needs_a_size = task.vram_auto or min(sizes, default=0) < most
    return task._replace(vram=max(most, task.vram) if needs_a_size else 0)
