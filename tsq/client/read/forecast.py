"""Forecasts when jobs start and end: gathers what is known, and has the scheduler run forward.

The cost does not grow with the queue. Only the first jobs of a long sweep are simulated one by one.
The rest are merged into a few blocks, each of which is simulated as one long job.
"""

import functools
import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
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
    from tsq.core.schedule.forecast import RunningJob, WaitingJob
    from tsq.core.schedule.policy import Policy

_MOST_SINGLES = 200  # Queued jobs that are not part of a long sweep.
_MOST_SWEEPS = 50
# The long sweeps share these: so many jobs are simulated one by one, and so many blocks.
_FIRST_JOBS = 32
_BLOCKS = 48
_FIRST_BLOCK_ID = 2**62  # The scheduler needs an id for each block. No job's gets this high.
_TIMES_SAMPLED = 200


class Progress(NamedTuple):
    """How far a running job has got."""

    job: Record
    seconds: float | None  # How long it has run. None while it waits in Slurm's queue.
    seconds_left: float | None  # According to its output.


class _Rest(NamedTuple):
    """The queued jobs of a long sweep that are simulated in blocks, and not one by one."""

    model: Record  # The last job that is simulated by itself. The rest are taken to be like it.
    job_count: int
    block_ids: list[int]


def _is_put_back(job: Record) -> bool:
    return job.stop is not None and job.stop.then == "requeue"


def _time_limit(job: Record) -> float:
    return job.task.timeout or math.inf


class Forecast:
    """When the running and queued jobs are expected to start and end, as of one moment."""

    def __init__(
        self,
        index: Reader,
        running: Sequence[Progress],
        is_stalled: bool,
        newcomers: Sequence[Record] = (),  # Jobs that have yet to be added.
    ) -> None:
        """No job starts while the queue `is_stalled`, as when it is paused."""
        self._index = index
        self._running = running
        self._now = time.time()
        self._times = functools.cache(self._times_of)
        self._queued_in = functools.cache(lambda batch: set(index.members(batch, ["queued"])))
        self._waiting: list[Record] = []  # The jobs that are simulated one by one.
        self._rests: dict[int, _Rest] = {}  # By batch.
        self._unused_block_ids = itertools.count(_FIRST_BLOCK_ID)
        self._is_whole = True  # No queued job was left out.
        self._load_queued(is_stalled)
        if self._is_whole:
            self._waiting += newcomers
        self._spans = self._simulate()

    def of(self, job: Record) -> Span | None:
        """Return when a running or queued job should start and end, if that can be estimated."""
        rest = self._rests.get(job.batch)
        if job.id in self._spans or job.launch or rest is None:
            return self._spans.get(job.id)
        blocks = self._span_of_all(rest.block_ids)
        if blocks is None or blocks.end == math.inf:
            return None
        # The jobs in the blocks are taken to start at even intervals, in the order of their ids.
        takes = self._time_left(rest.model).seconds
        fraction_ahead = min(1, max(0, job.id - rest.model.id) / rest.job_count)
        start = blocks.start + (blocks.end - takes - blocks.start) * fraction_ahead
        return Span(start, start + takes, blocks.is_limit)

    def end(self) -> Span | None:
        """Return the span in which every job that is not held should run, if that is known."""
        ids = [each.job.id for each in self._running] + [job.id for job in self._waiting]
        for rest in self._rests.values():
            ids += rest.block_ids
        span = self._span_of_all(ids)
        return span if self._is_whole and span and span.end < math.inf else None

    def _span_of_all(self, ids: Sequence[int]) -> Span | None:
        """Return the span from the first start to the last end, or None unless each will start."""
        if not ids or any(job not in self._spans for job in ids):
            return None
        spans = [self._spans[job] for job in ids]
        last = max(spans, key=lambda span: span.end)
        return last._replace(start=min(span.start for span in spans))

    def _times_of(self, batch: int) -> Times:
        """Gather how long a sweep's jobs take. One that states its time left counts as timed."""
        taken = self._index.times_taken(batch, _TIMES_SAMPLED)
        so_far = []
        for job, seconds, seconds_left in self._running:
            if job.batch != batch or seconds is None:
                continue
            if seconds_left is None:
                so_far.append(seconds)
            else:
                taken.append(seconds + seconds_left)
        return Times(taken, so_far)

    def _time_left(self, job: Record, seconds: float = 0, stated: float | None = None) -> Estimate:
        """Estimate how much longer a job takes, once it has run for `seconds`.

        The time that its output has `stated` is preferred to the times of its sweep's other jobs.
        """
        if stated is not None and not job.task.ready:
            estimate = Estimate(stated)
        elif job.sweep:
            estimate = self._times(job.batch).left_after(seconds)
        else:
            estimate = Estimate()
        if job.stop:
            estimate = estimate.within(job.task.grace)
        return estimate.within(max(0, _time_limit(job) - seconds))

    def _load_queued(self, is_stalled: bool) -> None:
        tallies = self._index.tallies()
        queued = {fold: tally["queued"] for fold, tally in tallies.items() if "queued" in tally}
        singles = queued.pop(UNFOLDED, 0)
        if is_stalled:
            self._is_whole = not (singles or queued)
            return
        self._is_whole = singles <= _MOST_SINGLES and len(queued) <= _MOST_SWEEPS
        if singles:
            self._waiting += self._index.next_in_line(_MOST_SINGLES, held=False)
        sweeps = sorted(queued)[:_MOST_SWEEPS]
        for batch in sweeps:
            self._load_sweep(batch, queued[batch], sweep_count=len(sweeps))

    def _load_sweep(self, batch: int, queued: int, sweep_count: int) -> None:
        """Take a long sweep's first jobs one by one, and merge the rest into blocks."""
        first = self._index.next_in_line(math.ceil(_FIRST_JOBS / sweep_count), batch, held=False)
        self._waiting += first
        if remaining := queued - len(first):
            blocks_in_all = max(_BLOCKS, 2 * len(self._running))
            block_count = min(remaining, max(1, blocks_in_all // sweep_count))
            block_ids = [next(self._unused_block_ids) for _ in range(block_count)]
            self._rests[batch] = _Rest(first[-1], remaining, block_ids)

    def _parents(self, job: Record, simulated: set[int]) -> set[int]:
        """Return the ids that a job waits for in the simulation.

        If a parent was merged into its sweep's blocks, the job waits for all of those blocks.
        """
        parents = set(self._index.graph.parents(job.id, only_open=True))
        if job.task.server in parents:
            # Nobody knows when a server will be ready. A job that waits for itself never starts.
            return {job.id}
        if not_simulated := parents - simulated:
            for batch, rest in self._rests.items():
                if merged := not_simulated & self._queued_in(batch):
                    parents = (parents - merged) | set(rest.block_ids)
        return parents

    def _waiting_jobs(self) -> Iterator["WaitingJob"]:
        """Yield the queued jobs and the blocks, in the form that the simulation takes."""
        from tsq.core.schedule.forecast import WaitingJob
        from tsq.core.schedule.scheduler import Waiting

        peaks, cards = self._index.fact(facts.PEAKS), self._index.cards()
        simulated = {job.id for job in self._waiting} | {each.job.id for each in self._running}
        for job in self._waiting:
            assert isinstance(job.phase, Pending)
            if job.task.traits.has_own_queue or job.task.preemptible:
                continue  # Others decide when it starts.
            waiting = WaitingJob(
                place=Waiting((-job.priority, job.position), job.id, job.phase.since),
                need=Need.of(job.task, job.batch).sized(peaks, cards),
                batch=job.batch,
                takes=self._time_left(job),
                parents=self._parents(job, simulated),
                not_before=job.phase.not_before or 0,
                server=job.task.server,
            )
            yield waiting
            rest = self._rests.get(job.batch)
            if rest and rest.model is job:
                yield from _blocks(rest, waiting)

    def _running_jobs(self, spans: Mapping[int, Span]) -> Iterator["RunningJob"]:
        """Yield the running jobs that have a span, in the form that the simulation takes."""
        from tsq.core.schedule.forecast import RunningJob
        from tsq.core.schedule.machine import Resident

        for job, _, _ in self._running:
            if job.id not in spans:
                continue
            need = Need.of(job.task, job.batch)
            if not job.task.traits.uses_this_machine:
                need = Need()  # It takes nothing here, but other jobs may wait for its end.
            cards = job.launch.gpu_uuids if job.launch else ()
            span = spans[job.id]
            resident = Resident(job.id, need, cards, span.start, job.batch)
            yield RunningJob(resident, span.end, span.is_limit, job.task.server)

    def _spans_of_running(self) -> dict[int, Span]:
        """Estimate each running job by itself, except those that may go back to the queue."""
        spans = {}
        for job, seconds, stated in self._running:
            if seconds is not None and not (job.task.preemptible or _is_put_back(job)):
                left = self._time_left(job, seconds, stated)
                spans[job.id] = Span(self._now - seconds, self._now + left.seconds, left.is_limit)
        return spans

    def _has_a_known_time(self, job: Record) -> bool:
        """Return whether a queued job has a set start, or a length that can be estimated."""
        if not isinstance(job.phase, Pending):
            return False
        return bool(job.phase.not_before) or self._time_left(job).seconds < math.inf

    def _simulate(self) -> Mapping[int, Span]:
        """Return the span of each job and block that runs or will start, by id."""
        spans = self._spans_of_running()
        has_a_known_end = any(span.end < math.inf for span in spans.values())
        is_anything_known = has_a_known_end or any(map(self._has_a_known_time, self._waiting))
        has_servers = any(each.job.task.ready for each in self._running)
        if not (is_anything_known and (self._waiting or has_servers)):
            return spans
        # Imported late, as a queue of which nothing is known can do without the scheduler.
        from tsq.core.schedule.forecast import forecast

        running, waiting = list(self._running_jobs(spans)), list(self._waiting_jobs())
        idle, policy = empty_machine(self._index)
        return forecast(running, waiting, idle, policy, self._now)


def _blocks(rest: _Rest, model: "WaitingJob") -> Iterator["WaitingJob"]:
    """Yield long copies of `model` that together take as long as the rest of its sweep."""
    seconds = model.takes.seconds * rest.job_count / len(rest.block_ids)
    takes = model.takes._replace(seconds=seconds)
    for block_id in rest.block_ids:
        # With the same rank and a higher id, a block stands in line just behind the model.
        yield model._replace(place=model.place._replace(job=block_id), takes=takes)


def empty_machine(index: Reader) -> tuple[list["Offer"], "Policy"]:
    """Return the usable cards with nothing on them, and the limits, as the daemon has told them."""
    from tsq.core.schedule.machine import idle_offer
    from tsq.core.schedule.policy import Policy, SiteRules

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
        rules=SiteRules(
            math.inf if machine.guaranteed is None else machine.guaranteed,
            machine.max_timeout or math.inf,
            machine.short_cards,
            machine.short_timeout,
        ),
    )
    return offers, policy


def ending(span: Span, some_are_held: bool) -> str:
    """Return a sentence, for people, that says when all the jobs should be done."""
    when = format_soon(span.end, time.time())
    subject = "All that is not held" if some_are_held else "All"
    if span.is_limit:
        return f"{subject} done by {when}, going by time limits."
    return f"{subject} done at about {when}."
