"""How a job stands and why, as a row of a table shows it."""

import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tsq.attempt.directory import Attempt, Live, Started
from tsq.attempt.log import last_bytes
from tsq.client.index import read_index
from tsq.client.read.forecast import Forecast, Progress
from tsq.client.status import current, shown_state
from tsq.core.job.record import SUBMITTING, Ended, Outcome, Pending, Record, Running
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

_PROGRESS_WINDOW = 16384


class Row(NamedTuple):
    job: Record
    state: State
    reason: str | None
    ending: Outcome  # So far, while it runs.
    progress: float | None
    seconds_left: int | None
    expected: Span | None

    @property
    def id(self) -> int:
        return self.job.id

    @property
    def expected_start(self) -> float | None:
        return self.expected.start if self.expected and self.state == "queued" else None


def _progress_in(log: str) -> Sequence[Any]:
    """For a job whose runner has not said."""
    if not (tail := last_bytes(log, _PROGRESS_WINDOW)):
        return None, None
    from tsq.core.output.progress import ProgressReader

    reader = ProgressReader()
    reader.read(tail, 0)
    return reader.progress(0)


def _progress_of(attempt: Attempt, live: Live) -> Sequence[Any]:
    return live.progress or _progress_in(attempt.log)


def _news_of(live: Live) -> str | None:
    return live.stuck or live.silent or live.warning


class Viewer:
    """Makes the rows of jobs, all as of one moment."""

    def __init__(self, home: Home, index: Reader) -> None:
        self.home, self.index = home, index
        self._last_parents: tuple[list[int], str] = [], ""
        self.daemon_is_running = presence.daemon_pid(home) is not None
        self.standstill = self._find_standstill()

    @functools.cached_property
    def _reasons(self) -> dict[Need | None, str]:
        reasons = self.index.fact(facts.REASONS)
        return {Need.from_key(key): reason for key, reason in reasons.items()}

    @functools.cached_property
    def forecast(self) -> Forecast:
        running = []
        for job in self.index.running():
            assert isinstance(job.phase, Running)
            attempt = Attempt.of(self.home, job)
            live = attempt.live()
            if shown_state(self.home, job) == "queued":
                running.append(Progress(job, None, None))
            else:
                seconds = self._so_far(job, job.phase, live).seconds
                running.append(Progress(job, seconds, _progress_of(attempt, live)[1]))
        return Forecast(self.index, running, is_stalled=bool(self.standstill))

    def _find_standstill(self) -> str | None:
        """Why no job at all can start."""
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
        """Whether it has started, or nothing is known to keep it waiting."""
        if not isinstance(job.phase, Pending):
            return True
        line = self._line(job)
        is_next = line not in self._reasons or line.key in self.index.fact(facts.STARTING)
        return is_next and not self._held_back(job, job.phase)

    def _held_back(self, job: Record, phase: Pending) -> str | None:
        """Why the scheduler does not even look at it."""
        if phase.held and phase.note and job.task.max_failures and job.sweep:
            return f"held, as {phase.note}; run tsq release {quote(job.sweep)}"
        if phase.held:
            return f"held; run tsq release {job.id}"
        if phase.note and self.daemon_is_running:
            return phase.note
        if open_parents := self.index.graph.parents(job.id, only_open=True):
            if open_parents == [job.task.server]:
                return f"waits for its server, job {job.task.server}, to be ready"
            if open_parents is not self._last_parents[0]:  # A sweep behind a gate shares the list.
                self._last_parents = open_parents, name_jobs(open_parents)
            return f"waits for {self._last_parents[1]}"
        if phase.not_before and phase.not_before > time.time():
            when = format_clock(phase.not_before)
            retry = f"retry {job.retried} of {job.task.retries}"
            return f"{retry if job.retried else 'starts'} at {when}"
        return self.standstill

    def _reason(self, job: Record, state: State, live: Live) -> str | None:
        match job.phase:
            case Pending() as phase:
                in_line = self._reasons.get(self._line(job), "about to start")
                return self._held_back(job, phase) or in_line
            case Ended(outcome):
                return outcome.reason
            case Running(note=note) if state == "queued":
                return (note or SUBMITTING) if self.daemon_is_running else self.standstill
            case Running(stop=stop, note=note):
                serving = job.serves_on and f"ready on port {job.serves_on}"
                serving = serving or (job.task.ready and "not ready yet") or None
                return f"stopping: {stop.reason}" if stop else _news_of(live) or note or serving

    def _so_far(self, job: Record, phase: Running, live: Live) -> Outcome:
        """All but the state of what its outcome would be if it ended now."""
        started = Attempt.of(self.home, job).started() or Started(phase.launch.at)
        return Outcome(
            "lost",
            time.time(),
            started_at=started.at,
            host=started.host,
            runner_pid=started.runner_pid,
            pid=live.pid,
            usage={**(phase.gpu_use.figures if phase.gpu_use else {}), **live.usage},
            elapsed=max(0, uptime() - live.born)
            if live.born and job.task.traits.uses_this_machine
            else None,
        )

    def row(self, record: Record) -> Row:
        job = current(self.home, self.index, record)
        state, ending = shown_state(self.home, job), job.outcome or Outcome("lost", 0)
        live, progress = Live(), None
        if isinstance(job.phase, Running) and state == "running":
            live = (attempt := Attempt.of(self.home, job)).live()
            ending, progress = self._so_far(job, job.phase, live), _progress_of(attempt, live)
        fraction, seconds_left = progress or (None, None)
        expected = None if job.outcome or job.state == "held" else self.forecast.of(job)
        reason = self._reason(job, state, live)
        return Row(job, state, reason, ending, fraction, seconds_left, expected)

    def rows(self, records: Iterable[Record]) -> Iterator[Row]:
        return map(self.row, records)


def rows_of(home: Home, ids: Sequence[int]) -> list[Row]:
    with read_index(home) as index:
        return list(Viewer(home, index).rows(index.jobs(ids)))
