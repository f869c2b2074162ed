"""Tells whether a job that ran out of GPU memory has a neighbour to thank for that."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsq.core.fairness import neighbours, notice
from tsq.core.fairness.notice import Overrun
from tsq.core.gpu import overruns
from tsq.core.job.record import Outcome, Record, Running
from tsq.core.units import MINUTE, format_size
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.shared import Shared
from tsq.sharing import leases, notices

# A job dies some seconds after its allocation fails, and the neighbour may be gone by then.
_COUNTS_FOR = MINUTE / 2
# A job that still runs out of memory after so many restarts in a row has its own fault too.
_MOST_RESTARTS = 3


class _Culprit(NamedTuple):
    who: str
    card: str
    at: float
    used: int
    share: int

    def __str__(self) -> str:
        used, share = format_size(self.used), format_size(self.share)
        return f"{self.who} used {used}, over its share of {share}"


class Crowding:
    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared = shared
        self._fleet = fleet
        self._own: dict[tuple[int, str], Overrun] = {}  # By job and card.
        self._of_others: dict[str, _Culprit] = {}  # By card.
        self._asked_at: dict[str, float] = {}  # For a scan, by the attempt's token.

    def note_own(self, job: Record, uuid: str, used: int) -> None:
        """Record that one of this queue's jobs is over its share of this card."""
        self._own[job.id, uuid] = Overrun(job.id, uuid, time.time(), used, job.task.vram)

    def own_overruns(self) -> list[Overrun]:
        since = time.time() - _COUNTS_FOR
        self._own = {key: each for key, each in self._own.items() if each.at > since}
        return list(self._own.values())[: notice.MOST_OVERRUNS]

    def look_at_others(self, uuids: Sequence[str]) -> None:
        """Record which other users are over their share of these cards in the latest scan."""
        readings = {uuid: self._fleet.readings.get(uuid) for uuid in uuids}
        memory = {
            uuid: reading.memory_total
            for uuid, reading in readings.items()
            if reading and any(process.uid != os.getuid() for process in reading.processes)
        }
        on_cards = leases.on_cards(self._fleet.lease_directory, memory)
        if not on_cards:
            return
        posted = list(notices.Reader(self._fleet.lease_directory).read().values())
        for uuid, lease in on_cards.items():
            holders = neighbours.holders({uuid: lease}, posted, leases.user_name)
            over = overruns.of_other_users(self._fleet.readings[uuid], holders, os.getuid())
            for uid, (used, share) in over.items():
                jobs = [holder.job for holder in holders if holder.uid == uid]
                who = leases.user_name(uid) + (f"'s job {jobs[0]}" if len(jobs) == 1 else "")
                self._of_others[uuid] = _Culprit(who, uuid, time.time(), used, share)

    def _jobs_over_their_share(self, job: Record) -> Iterator[_Culprit]:
        """Yield the other jobs, of any queue, that have lately been over their share of a card."""
        for each in self._own.values():
            if each.job != job.id:
                yield _Culprit(f"job {each.job}", *each[1:])
        for queue in notices.Reader(self._fleet.lease_directory).read().values():
            for each in queue.notice.overruns:
                if (queue.uid, each.job) != (os.getuid(), job.id):
                    yield _Culprit(f"{leases.user_name(queue.uid)}'s job {each.job}", *each[1:])
        yield from self._of_others.values()

    def _culprits(self, job: Record, outcome: Outcome) -> Iterator[str]:
        """Describe each neighbour that was further over its share than the job, as that ended."""
        assert isinstance(job.phase, Running)
        cards, use = job.phase.launch.gpu_uuids, job.phase.gpu_use
        own_excess = (use.peak_vram or 0) - job.task.vram if use and job.task.vram else 0
        for each in self._jobs_over_their_share(job):
            was_there = each.card in cards and abs(each.at - outcome.ended_at) < _COUNTS_FOR
            if was_there and each.used - each.share > own_excess:
                yield str(each)
        if time.time() - outcome.ended_at > _COUNTS_FOR:
            return  # Who is on its cards now says nothing.
        least = self._shared.settings.gpu.busy_memory
        for reading in filter(None, map(self._fleet.readings.get, cards)):
            if process := overruns.squatter(reading, job.task.vram or reading.capacity, least):
                size = format_size(process.memory or 0)
                yield f"pid {process.pid} of {process.user} used {size}, outside tsq"

    def judge(self, job: Record, outcome: Outcome) -> Outcome:
        """Name the neighbour in the outcome of a job that ran out of memory, if one is to blame.

        Raises NotYet while the cards have not been read since the job's end.
        """
        assert job.launch
        asked_at = self._asked_at.setdefault(job.launch.token, time.monotonic())
        self._fleet.survey.await_reading(asked_at, despite_backoff=False)
        del self._asked_at[job.launch.token]
        self.look_at_others(job.launch.gpu_uuids)
        culprit = next(self._culprits(job, outcome), None)
        if culprit is None:
            return outcome
        earlier = self._shared.index.earlier_attempts(job.id)[-_MOST_RESTARTS:]
        restarts = sum(each.crowded_out for _, _, each in earlier)
        reason = f"CUDA out of memory while {culprit}"
        return outcome._replace(reason=reason, crowded_out=restarts < _MOST_RESTARTS)
