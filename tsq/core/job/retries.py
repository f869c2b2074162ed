"""Decides whether a failed job runs again, when, and with how much GPU memory."""

from collections.abc import Sequence

from tsq.core.gpu.cards import Card, labelled_size
from tsq.core.job.record import Launch, Outcome, Record, Task
from tsq.core.job.states import FAILURES
from tsq.core.units import MINUTE

_LONGEST_DELAY = 10 * MINUTE
_MARGIN = 1.25  # A job that was stopped as it grew may not have reached its peak.
_MOST_DOUBLINGS = 16  # Far past the longest delay. Without it, the power would overflow in the end.


def will_retry(job: Record, outcome: Outcome) -> bool:
    """Return whether `--retries` gives the job another attempt after this outcome."""
    is_cancelled = job.stop is not None and job.stop.then != "fail"
    return outcome.state in FAILURES and job.retried < job.task.retries and not is_cancelled


def was_given_too_little(job: Record, outcome: Outcome, cards: Sequence[Card]) -> bool:
    """Return whether `--vram auto` made the job run out of GPU memory, and can give it more.

    That failure is tsq's own, so the job runs again without spending a retry.
    """
    if outcome.cause != "cuda_oom" or not job.task.vram_auto or job.stop or not job.launch:
        return False
    wanted = with_more_room(job.task, job.launch, outcome, cards).vram
    return wanted > _memory_given(job.task, job.launch, cards)


def _memory_given(task: Task, launch: Launch, cards: Sequence[Card]) -> int:
    """Return what an attempt had on each of its cards: its share, or else the smallest of them."""
    if launch.shared_cards(task):
        return task.vram
    sizes = [card.memory_total or 0 for card in cards if card.uuid in launch.gpu_uuids]
    return max(task.vram, labelled_size(min(sizes, default=0)))


def may_be_a_neighbours_fault(job: Record, outcome: Outcome) -> bool:
    """Return whether only a look at the job's cards can tell what follows this outcome."""
    return outcome.cause == "cuda_oom" and bool(job.launch and job.launch.gpu_uuids)


def retry_delay(retried: int) -> float:
    """Return the seconds to wait after so many earlier retries: 2, then 4, then 8, to a limit."""
    doublings = min(retried + 1, _MOST_DOUBLINGS)
    return min(2.0**doublings, _LONGEST_DELAY)


def with_more_room(task: Task, launch: Launch, outcome: Outcome, cards: Sequence[Card]) -> Task:
    """Return the task for the attempt that follows this outcome.

    A job that ran out of CUDA memory asks for twice as much. Once that would fill the largest
    cards that it may use, it asks for those whole. One that outgrew the guess of `--vram auto`
    asks for a margin above its peak. Any other task is unchanged.
    """
    peak = int(outcome.usage.get("peak_vram") or 0)
    has_run_out = outcome.cause == "cuda_oom" and not outcome.crowded_out
    if not task.vram:
        return _for_larger_cards(task, launch, cards) if has_run_out else task
    wanted = 2 * task.vram if has_run_out else task.vram
    if task.vram_auto and peak > task.vram:
        wanted = max(wanted, int(peak * _MARGIN))
    if wanted == task.vram:
        return task
    sizes = _sizes_largest_first(task, cards)
    # A job on several cards gets the same on each, so the smallest of them sets the limit.
    most = min(sizes[: task.gpus], default=0)
    if wanted < most:
        return task._replace(vram=wanted)
    # Without a size, it could land on a smaller card than the one that it outgrew.
    has_smaller_cards = min(sizes, default=0) < most
    if task.vram_auto or has_smaller_cards:
        return task._replace(vram=max(most, task.vram))
    return task._replace(vram=0)  # Any whole card will do.


def _for_larger_cards(task: Task, launch: Launch, cards: Sequence[Card]) -> Task:
    """Have a job that ran out of whole cards ask for the next size up, if there is one."""
    had = _memory_given(task, launch, cards)
    sizes = _sizes_largest_first(task, cards)
    larger = [size for size in sizes[task.gpus - 1 :] if size > had]
    if not (had and larger):
        return task
    # With a smaller size it could be put on a share of a card, which only `auto` has asked for.
    return task._replace(vram=min(larger) if task.vram_auto else max(larger))


def _sizes_largest_first(task: Task, cards: Sequence[Card]) -> list[int]:
    """Return the sizes of the cards that a task may use: the working ones, if there are enough."""
    usable = [card for card in cards if card.takes_jobs_of(task.gpus)]
    allowed = [card for card in usable if card.suits(task.gpu_ids, task.gpu_type)]
    working = [card for card in allowed if not (card.disabled or card.fault)]
    counted = working if len(working) >= task.gpus else allowed
    return sorted((labelled_size(card.memory_total or 0) for card in counted), reverse=True)
