"""Counts the host memory that is promised to the jobs of all queues, and makes new promises."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence

import psutil

from tsq.attempt.directory import Attempt
from tsq.core.fairness.notice import Posted
from tsq.core.job.record import Record
from tsq.core.schedule.policy import Policy, RamPromise
from tsq.core.units import MIB
from tsq.daemon.shared import Shared
from tsq.linux import memory_limits
from tsq.linux.machine import total_memory
from tsq.sharing import leases, ram

# Use is published in steps of this size, or the notice would change at every look.
_STEP = 64 * MIB


def with_ram(running: Sequence[Record]) -> list[Record]:
    return [job for job in running if job.task.ram and job.task.traits.uses_this_machine]


def _available(promised_to_others: int) -> int:
    """Return the memory that the machine, and each limit on this daemon, has left for its jobs."""
    rooms = [int(psutil.virtual_memory().available) - promised_to_others]
    for limit in memory_limits.limits():
        rooms.append(limit.available - (promised_to_others if limit.is_shared else 0))
    return min(rooms)


class HostMemory:
    def __init__(self, shared: Shared, lease_directory: str) -> None:
        self._shared = shared
        self._directory = lease_directory
        self.used = 0  # How much of their promises this queue's jobs have taken.
        self._jobs: set[int] = set()  # Those with a promise, as of the last look.
        self._had_its_turn_at = -math.inf
        self._planned_for = 0  # The promises of all queues that the scheduler has reckoned with.

    def _promised(self) -> Counter[int]:
        try:
            return ram.promised(self._directory, most=total_memory())
        except OSError:
            return Counter()  # A job without a card must run even where no lease can be taken.

    def in_policy(
        self, policy: Policy, running: Sequence[Record], others: Sequence[Posted]
    ) -> Policy:
        """Return the policy with what this queue's jobs may have between them.

        That is the memory which is available, and what they have taken already. Memory that
        another queue's job was promised, and has yet to take, is not available.
        """
        promised = self._promised()
        self._planned_for = promised.total()
        jobs = {job.id for job in with_ram(running)}
        if jobs != self._jobs:
            self._jobs, self._had_its_turn_at = jobs, time.time()
        taken = 0
        for job in with_ram(running):
            taken += min(job.task.ram, Attempt.of(self._shared.home, job).live().memory)
            promised[os.getuid()] -= ram.rounded(job.task.ram)
        self.used = taken // _STEP * _STEP
        of_others = +promised  # Without the counts that are no longer positive.
        taken_by_others = Counter[int]()
        held_since: dict[int, float] = {}
        for uid, notice, _ in others:
            taken_by_others[uid] += notice.ram_used
            if notice.ram_held_since:
                held_since[uid] = min(notice.ram_held_since, held_since.get(uid, math.inf))
        yet_to_take = (of_others - taken_by_others).total()
        return policy._replace(
            ram=_available(yet_to_take) + taken,
            ram_turn_at=self._had_its_turn_at,
            ram_promises=[
                RamPromise(leases.user_name(uid), size, held_since.get(uid, 0))
                for uid, size in of_others.items()
            ],
        )

    def promise(self, size: int) -> list[int] | None:
        """Return the descriptors that hold a promise, or None if another queue has just made one.

        Each queue locks first and looks second, so of two that race, at least one sees the other.
        """
        try:
            descriptor = self._shared.close_after_cycle(ram.promise(self._directory, size))
        except OSError:
            return []
        self._planned_for += ram.rounded(size)
        if self._promised().total() > self._planned_for:
            return None
        return [descriptor]
