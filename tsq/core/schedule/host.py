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
        turn = math.inf if need.preemptible else self.ram_turn(since)
        for want in self._ram_wants:
            if want.since < turn:
                free -= self._kept_for(want)
                if need.ram > free:
                    return waits.NoRam(need.ram, kept=waits.KeptForUser(want.user))
        return None

    def ram_turn(self, since: float) -> float:
        """Return the moment by which a job that has waited since then ranks for host memory.

        A queue goes to the back each time that it has had some, however old its backlog is.
        """
        return max(since, self._policy.ram_turn_at)

    def _kept_for(self, want: RamWant) -> int:
        """Return how much memory this queue leaves free for another queue's job.

        That is all of it, if only this queue's jobs and others that have passed it keep it out.
        If older jobs do, then once it is overdue, it is what their end would not give it.
        """
        promises = self._policy.ram_promises
        of_passers = sum(each.size for each in promises if each.since > want.since)
        if want.size <= self._policy.ram + of_passers:
            return want.size
        of_older = sum(each.size for each in promises) - of_passers
        is_overdue = self._now - want.since >= self._policy.reserve_after
        will_fit = want.size <= self._policy.ram + of_passers + of_older
        return max(0, want.size - of_older) if is_overdue and will_fit else 0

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
