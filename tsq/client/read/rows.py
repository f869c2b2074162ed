"""Works out how a job stands and why, as a row of a table shows it."""

import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tsq.attempt.directory import Attempt, Live, Started
from tsq.attempt.log import last_bytes
from tsq.client.index import read_index
from tsq.client.read.forecast import Forecast, Progress
from tsq.client.status import current, shown_state
from tsq.core.job.record import (
    ADD_IT_ANEW,
    SUBMITTING,
    UNREADABLE,
    Ended,
    Outcome,
    Pending,
    Record,
    Running,
)
from tsq.core.job.states import State
from tsq.core.schedule.estimates import Span
from tsq.core.schedule.needs import Need
from tsq.core.text import name_jobs, quote
from tsq.core.units import format_clock
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index import facts
from tsq.index.reader import Reader
from tsq.linux.machine import uptime

_PROGRESS_WINDOW = 16384  # Bytes at the end of a log.
_NO_OUTCOME = Outcome("lost", 0)  # For a job that waits: no figures, and a state that is unused.


class Row(NamedTuple):
    """A job with all that a table shows of it."""

    job: Record
    state: State  # As users see it: a job in Slurm's queue is queued.
    reason: str | None  # Why it waits, what is odd about its run, or why it ended.
    ending: Outcome  # While it runs, the figures so far.
    progress: float | None  # From 0 to 1.
    seconds_left: int | None  # According to its output.
    expected: Span | None  # According to the forecast.

    @property
    def id(self) -> int:
        return self.job.id

    @property
    def expected_start(self) -> float | None:
        return self.expected.start if self.expected and self.state == "queued" else None


class _StatedProgress(NamedTuple):
    """How far an attempt has got, according to its output."""

    fraction: float | None = None
    seconds_left: int | None = None


def _progress_of(attempt: Attempt, live: Live) -> _StatedProgress:
    """Return the progress that the runner has noted, or else read it from the end of the log."""
    if live.progress:
        return _StatedProgress(*live.progress)
    tail = last_bytes(attempt.log, _PROGRESS_WINDOW)
    if not tail:
        return _StatedProgress()
    from tsq.core.output.progress import ProgressReader  # Slow to import.

    reader = ProgressReader()
    reader.read(tail, 0)
    return _StatedProgress(*reader.progress(0))


def _note_on_running(job: Record, phase: Running, live: Live) -> str | None:
    """Return the most pressing thing to say of a running job, if there is anything."""
    if phase.stop:
        return f"{'saving' if live.is_saving else 'stopping'}: {phase.stop.reason}"
    if live.is_saving:  # Its runner has stopped it, as at a time limit.
        return "saving, as it was told to stop"
    for note in (live.stuck, live.silent, live.warning, phase.note, live.background):
        if note:
            return note
    if job.serves_on:
        return f"ready on port {job.serves_on}"
    return "not ready yet" if job.task.ready else None


class Viewer:
    """Makes the rows of jobs, all as of one moment."""

    def __init__(self, home: Home, index: Reader) -> None:
        self.home, self.index = home, index
        self._last_parents: list[int] = []
        self._last_parents_named = ""
        self.daemon_is_running = presence.daemon_pid(home) is not None
        self.standstill = self._find_standstill()

    @functools.cached_property
    def _reasons(self) -> dict[Need | None, str]:
        """Return why each line waits, as the daemon has published it."""
        reasons = self.index.fact(facts.REASONS)
        return {Need.from_key(key): reason for key, reason in reasons.items()}

    @functools.cached_property
    def forecast(self) -> Forecast:
        return self.forecast_with()

    def forecast_with(self, *newcomers: Record) -> Forecast:
        running = []
        for job in self.index.running():
            assert isinstance(job.phase, Running)
            attempt = Attempt.of(self.home, job)
            live = attempt.live()
            if shown_state(self.home, job) == "queued":
                running.append(Progress(job, None, None))
            else:
                seconds = self._so_far(job, job.phase, live).seconds
                running.append(Progress(job, seconds, _progress_of(attempt, live).seconds_left))
        return Forecast(self.index, running, bool(self.standstill) and not newcomers, newcomers)

    def _find_standstill(self) -> str | None:
        """Return why no job at all can start, or None if jobs can."""
        if not self.daemon_is_running:
            return "the daemon is not running; run tsq daemon start"
        if self.index.fact(facts.PAUSED):
            return "the queue is paused; run tsq resume"
        return presence.read_status(self.home).get("trouble")

    def _line(self, job: Record) -> Need:
        """Return the need under which the daemon has published why this job waits.

        That is its own, or its kind if there are too many lines for each to have a reason.
        """
        need = Need.of(job.task, job.batch)
        return need if need in self._reasons or need.kind not in self._reasons else need.kind

    def is_about_to_start(self, job: Record) -> bool:
        """Return whether a job has started, or nothing is known to keep it waiting."""
        if not isinstance(job.phase, Pending):
            return True
        line = self._line(job)
        is_next = line not in self._reasons or line.key in self.index.fact(facts.STARTING)
        return is_next and not self._why_not_in_line(job, job.phase)

    def is_in_line(self, job: Record) -> bool:
        """Return whether a job waits, and only the machine keeps it from starting."""
        return isinstance(job.phase, Pending) and not self._why_not_in_line(job, job.phase)

    def _name_parents(self, parents: list[int]) -> str:
        """Name these jobs. A sweep behind a gate shares one long list, which is named only once."""
        if parents is not self._last_parents:
            self._last_parents = parents
            self._last_parents_named = name_jobs(parents)
        return self._last_parents_named

    def _why_not_in_line(self, job: Record, phase: Pending) -> str | None:
        """Return why the scheduler does not even look at a waiting job, or None if it does."""
        if phase.held and phase.note and job.task.max_failures and job.sweep:
            return f"held, as {phase.note}; run tsq release {quote(job.sweep)}"
        if phase.held:
            return f"held; run tsq release {job.id}"
        if phase.note and self.daemon_is_running:
            return phase.note
        if open_parents := self.index.graph.parents(job.id, only_open=True):
            if open_parents == [job.task.server]:
                return f"waits for its server, job {job.task.server}, to be ready"
            return f"waits for {self._name_parents(open_parents)}"
        if phase.not_before and phase.not_before > time.time():
            when = format_clock(phase.not_before)
            if (last := self._last_ending(job)) and last.cause == "preempted":
                return f"was preempted, and waits until {when}"
            if job.retried:
                return f"retry {job.retried} of {job.task.retries} at {when}"
            return f"starts at {when}"
        return self.standstill

    def _last_ending(self, job: Record) -> Outcome | None:
        """Return how the attempt before the one that the job's row describes has ended."""
        has_earlier = job.attempt > (1 if job.launch else 0)
        earlier = self.index.earlier_attempts(job.id) if has_earlier else []
        return earlier[-1][2] if earlier else None

    def _with_cut_save(self, job: Record, reason: str | None) -> str | None:
        """Say so if the job resumes from a save that was cut short, or is going to."""
        last = None if job.outcome else self._last_ending(job)
        if not (last and last.is_save_cut_short):
            return reason
        return "; ".join(filter(None, ["its last save was cut short", reason]))

    def _reason(self, job: Record, state: State, live: Live) -> str | None:
        match job.phase:
            case Pending() if job.task == UNREADABLE:
                return ADD_IT_ANEW
            case Pending() as phase:
                in_line = self._reasons.get(self._line(job), "about to start")
                return self._why_not_in_line(job, phase) or in_line
            case Ended(outcome):
                return outcome.reason
            case Running(note=note) if state == "queued":
                return (note or SUBMITTING) if self.daemon_is_running else self.standstill
            case Running() as phase:
                return _note_on_running(job, phase, live)

    def _so_far(self, job: Record, phase: Running, live: Live) -> Outcome:
        """Return the outcome that a running job would have now. Its state means nothing."""
        started = Attempt.of(self.home, job).started() or Started(phase.launch.at)
        gpu_usage = phase.gpu_use.figures if phase.gpu_use else {}
        elapsed = None
        if live.born and job.task.traits.uses_this_machine:
            elapsed = max(0, uptime() - live.born)
        return Outcome(
            "lost",
            time.time(),
            started_at=started.at,
            host=started.host,
            runner_pid=started.runner_pid,
            pid=live.pid,
            usage={**gpu_usage, **live.usage},
            elapsed=elapsed,
        )

    def row(self, record: Record) -> Row:
        """Return a job's row. It shows an ending even before the daemon has committed it."""
        job = current(self.home, self.index, record)
        state = shown_state(self.home, job)
        if isinstance(job.phase, Running) and state == "running":
            attempt = Attempt.of(self.home, job)
            live = attempt.live()
            ending = self._so_far(job, job.phase, live)
            progress = _progress_of(attempt, live)
        else:
            live = Live()
            ending = job.outcome or _NO_OUTCOME
            progress = _StatedProgress()
        expected = None if job.outcome or job.state == "held" else self.forecast.of(job)
        reason = self._with_cut_save(job, self._reason(job, state, live))
        return Row(job, state, reason, ending, progress.fraction, progress.seconds_left, expected)

    def rows(self, records: Iterable[Record]) -> Iterator[Row]:
        return map(self.row, records)


def rows_of(home: Home, ids: Sequence[int]) -> list[Row]:
    with read_index(home) as index:
        return list(Viewer(home, index).rows(index.jobs(ids)))
