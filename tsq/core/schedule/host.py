"""Tracks this queue's slots and the host's memory as one pass of the scheduler fills them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.fairness.turns import Holder, RamWant
from tsq.core.schedule import waits
from tsq.core.schedule.board import Reservation
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy

_MOST_USERS_NAMED = 3


class Occupant(NamedTuple):
    """A job that is running."""

    need: Need
    started_at: float
    batch: int | None = None  # Its need lacks this if its sweep got a limit after it started.
    server: int | None = None  # Its own id, if it is a server. It stays until its clients have run.
    job: int | None = None  # Only a job with an id can be preempted.

    @property
    def ends_at(self) -> float:
        return self.need.ends_at(self.started_at)


def _job_kept_for(reservation: Reservation) -> int:
    """Return the job for which slots or host memory are kept. Other users keep only cards."""
    assert isinstance(reservation.owner, waits.Kept)
    return reservation.owner.job


class Host:
    """Wherever a method takes `gone`, it answers as if those preemptible jobs had ended."""

    def __init__(
        self, running: Sequence[Occupant], policy: Policy, ram_wants: Sequence[RamWant], now: float
    ) -> None:
        self._now = now
        self._running = list(running)
        self._policy = policy
        self._ram_wants = ram_wants

    def add(self, job: Occupant) -> None:
        self._running.append(job)

    def _staying(self, gone: Sequence[Holder]) -> list[Occupant]:
        if not gone:
            return self._running
        ours = {holder.job for holder in gone if holder.is_ours}
        return [job for job in self._running if job.job not in ours]

    def free_slots(self, group: str, gone: Sequence[Holder] = ()) -> int:
        taken = sum(job.need.slots for job in self._staying(gone) if job.need.group == group)
        return self._policy.slots_of(group) - taken

    def free_ram(self, gone: Sequence[Holder] = ()) -> float:
        taken = sum(job.need.ram for job in self._staying(gone))
        freed_by_others = sum(holder.ram for holder in gone if not holder.is_ours)
        return self._policy.ram + freed_by_others - taken

    def has_room_now(self, need: Need) -> bool:
        has_slots = not need.slots or need.slots <= self.free_slots(need.group)
        return has_slots and (not need.ram or need.ram <= self.free_ram())

    def lack_of_slots(
        self, need: Need, gone: Sequence[Holder], binding: Sequence[Reservation]
    ) -> waits.Wait | None:
        if not need.slots:
            return None
        free = self.free_slots(need.group, gone)
        if need.slots > free:
            total = self._policy.slots_of(need.group)
            taken = total - self.free_slots(need.group)
            return waits.NoSlots(need.slots, taken, total, need.group)
        reservations = [kept for kept in binding if kept.slots and kept.group == need.group]
        if need.slots > free - sum(kept.slots for kept in reservations):
            return waits.SlotsKept(_job_kept_for(reservations[0]))
        return None

    def lack_of_ram(
        self, need: Need, since: float, gone: Sequence[Holder], binding: Sequence[Reservation]
    ) -> waits.Wait | None:
        if not need.ram:
            return None
        free = self.free_ram(gone)
        if need.ram > free:
            users = sorted(promise.user for promise in self._policy.ram_promises)
            return waits.NoRam(need.ram, promised_to=users[:_MOST_USERS_NAMED])
        reservations = [kept for kept in binding if kept.ram]
        free -= sum(kept.ram for kept in reservations)
        if need.ram > free:
            return waits.NoRam(need.ram, kept=waits.Kept(_job_kept_for(reservations[0])))
        earlier = self._ram_wants_before(math.inf if need.preemptible else self.ram_turn(since))
        if need.ram > free - sum(want.size for want in earlier):
            return waits.NoRam(need.ram, kept=waits.KeptForUser(earlier[0].user))
        return None

    def ram_turn(self, since: float) -> float:
        """Return the moment by which a job that has waited since then ranks for host memory.

        A queue goes to the back each time that it has had some, however old its backlog is.
        """
        return max(since, self._policy.ram_turn_at)

    def _ram_wants_before(self, moment: float) -> list[RamWant]:
        """Return the jobs of other queues that go first, and for which memory is to be kept."""
        return [want for want in self._ram_wants if want.since < moment and self._is_due(want)]

    def _is_due(self, want: RamWant) -> bool:
        """Return whether the job would fit without this queue's jobs and those that passed it.

        While a job from before its time keeps it out, it is only once it is overdue.
        """
        is_overdue = self._now - want.since >= self._policy.reserve_after
        promises = self._policy.ram_promises
        passers = sum(each.size for each in promises if is_overdue or each.since > want.since)
        return want.size <= self._policy.ram + passers

    def free_at(self, need: Need) -> float:
        """Return when the running jobs' time limits will have freed enough of both for the job."""
        moment = self._now
        if not need.slots and not need.ram:
            return moment
        slots = self.free_slots(need.group)
        ram = self.free_ram()
        for job in sorted(self._running, key=lambda job: job.ends_at):
            has_slots = not need.slots or slots >= need.slots
            has_ram = not need.ram or ram >= need.ram
            if has_slots and has_ram:
                break
            moment = job.ends_at
            ram += job.need.ram
            if job.need.group == need.group:
                slots += job.need.slots
        return moment
