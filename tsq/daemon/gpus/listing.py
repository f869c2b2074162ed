"""Describes this queue's running jobs for its notice, with when each is likely to end."""

import math
import time
from collections.abc import Sequence

from tsq.attempt.directory import Attempt
from tsq.core.fairness import notice
from tsq.core.fairness.notice import Listed
from tsq.core.job.record import Record, Running
from tsq.core.schedule.families import hash_of, program_of
from tsq.core.schedule.needs import Need
from tsq.core.units import DAY
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.shared import Shared

_ESTIMATES_LAST = 2  # Seconds.
_RUNS_COMPARED = 5
_NO_END = 365 * DAY  # A total of steps that takes longer only means that there is no limit.
# A job that has run so many times as long as its program's last ones is not like them.
_UNLIKE_AFTER = 4


class Lister:
    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared = shared
        self._fleet = fleet
        self._likely_ends: dict[str, float | None] = {}  # By the attempt's token.
        self._estimated_at = -math.inf

    def listed(self, running: Sequence[Record]) -> list[Listed]:
        """Describe the jobs that have cards, as many as a notice may list."""
        if time.monotonic() >= self._estimated_at + _ESTIMATES_LAST:
            self._likely_ends, self._estimated_at = {}, time.monotonic()
        on_cards = [job for job in running if job.launch and job.launch.gpu_uuids]
        return [self._describe(job) for job in on_cards[: notice.MOST_JOBS]]

    def _describe(self, job: Record) -> Listed:
        assert isinstance(job.phase, Running)
        launch, use = job.phase.launch, job.phase.gpu_use
        if launch.token not in self._likely_ends:
            self._likely_ends[launch.token] = self._likely_end(job, launch.at)
        ends_at = Need.of(job.task, job.batch).ends_at(launch.at)
        return Listed(
            id=job.id,
            cards=launch.gpu_uuids,
            started_at=launch.at,
            name=job.public_name and job.public_name[: notice.LONGEST_NAME],
            ends_at=None if ends_at == math.inf else ends_at,
            vram=job.task.vram,
            is_preemptible=job.task.preemptible,
            is_stopping=job.stop is not None,
            is_server=bool(job.task.ready),
            likely_end=self._likely_ends[launch.token],
            idle_since=use.idle_since if use else None,
            ram=job.task.ram,
        )

    def _likely_end(self, job: Record, started_at: float) -> float | None:
        """Go by the job's progress, or else by the last jobs that ran its program."""
        if job.task.ready or job.task.waiter or job.task.holder:
            return None  # Other jobs, or a person, decide.
        now = time.time()
        match Attempt.of(self._shared.home, job).live().progress:
            case [_, int() | float() as seconds_left]:
                return round(now + seconds_left) if 0 <= seconds_left < _NO_END else None
        program = hash_of(program_of(job.task))
        lengths = [run.seconds for run in self._fleet.runs() if run.program == program]
        if not lengths:
            return None
        latest = sorted(lengths[-_RUNS_COMPARED:])
        length = latest[len(latest) // 2]
        is_alike = now - started_at <= _UNLIKE_AFTER * max(length, 1)
        return started_at + length if is_alike else None
