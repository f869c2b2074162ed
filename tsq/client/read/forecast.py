"""When jobs should start and end. Gathers what is known, and has the scheduler run forward.

The cost does not grow with the queue: of a long sweep, only the first jobs are taken one by one,
and the rest as a few long jobs like the last of those.
"""

import functools
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tsq.core.job.record import Pending, Record
from tsq.core.schedule.estimates import Estimate, Span, Times
from tsq.core.schedule.needs import Need
from tsq.core.units import format_soon
from tsq.index import facts
from tsq.index.reader import Reader
from tsq.index.schema import UNFOLDED

if TYPE_CHECKING:
    from tsq.core.gpu.occupancy import Offer
    from tsq.core.schedule.forecast import WaitingJob
    from tsq.core.schedule.pool import Policy

_MOST_SINGLES = 200
_MOST_SWEEPS = 50
_HEADS, _BLOCKS = 32, 48  # Shared among the long sweeps.
_TIMES_SAMPLED = 200


class Progress(NamedTuple):
    """A running job."""

    job: Record
    seconds: float | None  # None while it waits in Slurm's queue.
    seconds_left: float | None


class _Rest(NamedTuple):
    """The waiting jobs of a long sweep that are not taken one by one."""

    last: Record  # Of those that are.
    jobs: int
    blocks: list[int]  # Negative ids.


def _is_put_back(job: Record) -> bool:
    return job.stop is not None and job.stop.then == "requeue"


def _limit(job: Record) -> float:
    return job.task.timeout or math.inf


class Forecast:
    def __init__(self, index: Reader, running: Sequence[Progress], is_stalled: bool) -> None:
        """Nothing starts while the queue `is_stalled`."""
        self._index, self._running, self._now = index, running, time.time()
        self._times = functools.cache(self._times_of)
        self._queued_in = functools.cache(lambda batch: set(index.members(batch, ["queued"])))
        self._waiting: list[Record] = []
        self._rests: dict[int, _Rest] = {}
        self._is_whole = True  # No waiting job was left out.
        self._load(is_stalled)
        self._spans = self._run()

    def _times_of(self, batch: int) -> Times:
        taken, so_far = self._index.times_taken(batch, _TIMES_SAMPLED), []
        for job, seconds, left in self._running:
            if job.batch != batch or seconds is None:
                continue
            if left is None:
                so_far.append(seconds)
            else:
                taken.append(seconds + left)
        return Times(taken, so_far)

    def _left(self, job: Record, seconds: float = 0, stated: float | None = None) -> Estimate:
        if stated is not None and not job.task.ready:
            estimate = Estimate(stated)
        else:
            estimate = self._times(job.batch).left_after(seconds) if job.sweep else Estimate()
        if job.stop:
            estimate = estimate.within(job.task.grace)
        return estimate.within(max(0, _limit(job) - seconds))

    def _load(self, is_stalled: bool) -> None:
        queued = {
            fold: each["queued"] for fold, each in self._index.tallies().items() if "queued" in each
        }
        singles, sweeps = queued.pop(UNFOLDED, 0), sorted(queued)[:_MOST_SWEEPS]
        if is_stalled:
            self._is_whole = not (singles or queued)
            return
        self._is_whole = singles <= _MOST_SINGLES and len(queued) <= _MOST_SWEEPS
        self._waiting += self._index.next_in_line(_MOST_SINGLES, held=False) if singles else ()
        for fold in sweeps:
            heads = self._index.next_in_line(-(-_HEADS // len(sweeps)), fold, held=False)
            self._waiting += heads
            if rest := queued[fold] - len(heads):
                blocks = min(rest, max(_BLOCKS, 2 * len(self._running)) // len(sweeps) or 1)
                first = -1 - sum(len(each.blocks) for each in self._rests.values())
                self._rests[fold] = _Rest(heads[-1], rest, list(range(first, first - blocks, -1)))

    def _parents(self, job: Record, known: set[int]) -> set[int]:
        """One that is not taken by itself stands for the rest of its sweep."""
        parents = set(self._index.graph.parents(job.id, only_open=True))
        if job.task.server in parents:
            return {job.id}  # There is no telling when a server will be ready.
        unknown = parents - known
        for fold, rest in self._rests.items() if unknown else ():
            if some := unknown & self._queued_in(fold):
                parents = parents - some | set(rest.blocks)
        return parents

    def _coming(self) -> Iterator["WaitingJob"]:
        from tsq.core.schedule.forecast import WaitingJob
        from tsq.core.schedule.scheduler import Waiting

        peaks, cards = self._index.fact(facts.PEAKS), self._index.cards()
        known = {job.id for job in self._waiting} | {each.job.id for each in self._running}
        for job in self._waiting:
            assert isinstance(job.phase, Pending)
            if (
                job.task.traits.has_own_queue or job.task.preemptible
            ):  # Others decide when it starts.
                continue
            place = Waiting((-job.priority, job.position), job.id, job.phase.since)
            need, takes = Need.of(job.task, job.batch).sized(peaks, cards), self._left(job)
            delay, parents = job.phase.not_before or 0, self._parents(job, known)
            yield (
                coming := WaitingJob(place, need, job.batch, takes, parents, delay, job.task.server)
            )
            if (rest := self._rests.get(job.batch)) and rest.last is job:
                share = takes._replace(seconds=takes.seconds * rest.jobs / len(rest.blocks))
                behind = -job.priority, job.position + 1
                for block in rest.blocks:
                    yield coming._replace(place=Waiting(behind, block, place.since), takes=share)

    def _run(self) -> Mapping[int, Span]:
        spans = {}
        for job, seconds, stated in self._running:
            if seconds is not None and not (job.task.preemptible or _is_put_back(job)):
                left = self._left(job, seconds, stated)
                spans[job.id] = Span(self._now - seconds, self._now + left.seconds, left.is_limit)
        is_known = any(span.end < math.inf for span in spans.values()) or any(
            isinstance(job.phase, Pending)
            and (job.phase.not_before or self._left(job).seconds < math.inf)
            for job in self._waiting
        )
        has_servers = any(each.job.task.ready for each in self._running)
        if not (is_known and (self._waiting or has_servers)):
            return spans
        # Imported late, as a queue of which nothing is known can do without the scheduler.
        from tsq.core.schedule.forecast import RunningJob, forecast
        from tsq.core.schedule.machine import Resident

        going = []
        for job in (each.job for each in self._running if each.job.id in spans):
            need, cards = Need.of(job.task, job.batch), job.launch.gpu_uuids if job.launch else ()
            if not job.task.traits.uses_this_machine:
                need = Need()  # It takes nothing here, but other jobs may wait for its end.
            start, end, is_limit = spans[job.id]
            resident = Resident(job.id, need, cards, start, job.batch)
            going.append(RunningJob(resident, end, is_limit, job.task.server))
        idle, policy = _empty_machine(self._index)
        return forecast(going, list(self._coming()), idle, policy, self._now)

    def of(self, job: Record) -> Span | None:
        """For a job that runs or is queued."""
        if job.id in self._spans or job.launch or not (rest := self._rests.get(job.batch)):
            return self._spans.get(job.id)
        if not (blocks := self._over(rest.blocks)) or blocks.end == math.inf:
            return None
        takes = self._left(rest.last).seconds
        place = min(1, max(0, job.id - rest.last.id) / rest.jobs)
        start = blocks.start + (blocks.end - takes - blocks.start) * place
        return Span(start, start + takes, blocks.is_limit)

    def _over(self, ids: Iterable[int]) -> Span | None:
        """From the first start to the last end. None unless each will start."""
        found = [self._spans.get(job) for job in ids]
        if not (spans := list(filter(None, found))) or len(spans) < len(found):
            return None
        last = max(spans, key=lambda span: span.end)
        return last._replace(start=min(span.start for span in spans))

    def end(self) -> Span | None:
        """Of all that is not held."""
        jobs = *(each.job for each in self._running), *self._waiting
        blocks = (block for rest in self._rests.values() for block in rest.blocks)
        span = self._over([*(job.id for job in jobs), *blocks])
        return span if self._is_whole and span and span.end < math.inf else None


def _empty_machine(index: Reader) -> tuple[list["Offer"], "Policy"]:
    """Return the usable cards with nothing on them, and the limits, as the daemon has told them."""
    from tsq.core.schedule.machine import idle_offer
    from tsq.core.schedule.pool import Policy

    machine = index.fact(facts.MACHINE)
    cards = [card for card in index.cards() if not (card.disabled or card.fault)]
    if machine.cards is None:
        offers = [idle_offer(card) for card in cards]
    else:
        offered = (card for card in cards if card.uuid in machine.cards)
        offers = [idle_offer(card, machine.cards[card.uuid]) for card in offered]
    policy = Policy(
        slots=index.fact(facts.SLOTS),
        reserve_after=machine.reserve_after,
        max_cards=math.inf if machine.max_cards is None else machine.max_cards,
        groups=index.fact(facts.GROUPS),
        ram=machine.ram,
    )
    return offers, policy


def ending(span: Span, some_are_held: bool) -> str:
    when = format_soon(span.end, time.time())
    return (
        f"All {'that is not held ' * some_are_held}done "
        f"{f'by {when}, going by time limits' if span.is_limit else f'at about {when}'}."
    )
