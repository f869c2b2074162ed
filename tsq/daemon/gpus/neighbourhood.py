"""Reads the other queues' notices, and publishes this one's."""

import math
import os
import time
from collections.abc import Mapping, Sequence

from tsq.core.fairness import notice
from tsq.core.fairness.notice import Listed, Notice, Posted
from tsq.core.fairness.turns import Lapses, Neighbours, mean_after
from tsq.core.gpu.occupancy import Offer
from tsq.core.job.record import Record, cards_held
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import unleased
from tsq.core.schedule.pool import Pool
from tsq.core.schedule.scheduler import Waiting, wants
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.shared import Shared, log
from tsq.index.facts import Fact
from tsq.sharing import leases, notices

# The name of this queue's notice, so that a new daemon takes it over.
_NOTICE = Fact("notice", str, "")


def _listed(job: Record) -> Listed:
    assert job.launch
    ends_at = Need.of(job.task, job.batch).ends_at(job.launch.at)
    name = job.name and job.name[: notice.LONGEST_NAME]
    return Listed(
        job.id,
        job.launch.gpu_uuids,
        job.launch.at,
        name,
        None if ends_at == math.inf else ends_at,
        job.task.vram,
        job.task.preemptible,
        job.stop is not None,
        bool(job.task.ready),
    )


class Neighbourhood:
    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared, self._fleet = shared, fleet
        self._reader = notices.Reader(fleet.lease_directory)
        self._publisher = notices.Publisher(
            fleet.lease_directory, shared.index.fact(_NOTICE) or None
        )
        self._lapses = Lapses()
        earlier = self._publisher.earlier()
        self._published = earlier.notice._replace(mean=earlier.mean) if earlier else Notice()
        self._published_at = -math.inf
        self._mean, self._mean_at, self._held = self._published.mean, time.monotonic(), 0.0
        self._patience: dict[int, float] = {}
        self._usable: list[Offer] = []
        self._complaint = ""

    def _jobs(self, running: Sequence[Record]) -> list[Listed]:
        on_cards = [job for job in running if job.launch and job.launch.gpu_uuids]
        return list(map(_listed, on_cards[: notice.MOST_JOBS]))

    def look(self, running: Sequence[Record]) -> Neighbours:
        posted = [
            each for name, each in self._reader.read().items() if name != self._publisher.name
        ]
        self._shared.index.set_fact(_NOTICE, self._publisher.name)
        own = Posted(os.geteuid(), self._published._replace(jobs=self._jobs(running)), 0)
        locks = leases.on_cards(self._fleet.lease_directory, self._memory())
        self._patience = {each.uid: each.notice.patience for each in posted if each.is_fresh}
        now = time.monotonic()
        passed_over = [uid for uid in self._patience if self._lapses.is_passed_over(uid, now)]
        return notice.neighbours(locks, posted, own, leases.user_name, passed_over)

    def _memory(self) -> dict[str, int | None]:
        return {card.uuid: card.memory_total for card in self._fleet.cards}

    def note_turns(self, offered: set[int], neighbours: Neighbours) -> None:
        patience = {uid: self._patience[uid] for uid in offered}
        self._lapses.note(patience, neighbours.holders, time.monotonic())

    def _note_usable(self, offers: Sequence[Offer], neighbours: Neighbours) -> None:
        """Only by a new reading: in an old one, a job that has just ended looks like a stranger."""
        if self._fleet.survey.fresh or not self._usable:
            leased = {each.card for each in neighbours.holders if not each.is_ours}
            self._usable = [unleased(each) if each.card.uuid in leased else each for each in offers]

    def _update_mean(self, running: Sequence[Record]) -> None:
        now, memory = time.monotonic(), self._memory()
        self._mean, self._mean_at = mean_after(self._mean, self._held, now - self._mean_at), now
        ordinary = (
            job for job in running if job.task.traits.uses_this_machine and not job.task.preemptible
        )
        self._held = sum(cards_held(job.task, job.launch, memory) for job in ordinary if job.launch)

    def publish(
        self,
        lines: Mapping[Need, Sequence[Waiting]],
        running: Sequence[Record],
        pool: Pool,
        neighbours: Neighbours,
    ) -> None:
        """If it says something new, or is due a touch."""
        shared, jobs = self._shared, self._jobs(running)
        self._note_usable(list(pool.board.offers.values()), neighbours)
        wanted = wants(lines, pool, self._usable, time.time())
        poll = min(shared.settings.gpu.poll, notice.SLOWEST_POLL)
        room = None if pool.spare_cards == math.inf else max(0, pool.spare_cards)
        heads = list(wanted.values())[: notice.MOST_WANTS]
        new = self._published._replace(poll=poll, wants=heads, room=room, jobs=jobs)
        if new != self._published or time.monotonic() >= self._published_at + poll:
            self._update_mean(running)
            waiting = sum(map(shared.index.lines.length, {need.kind for need in wanted}))
            self._write(new._replace(mean=self._mean, waiting=waiting))
        # Nothing wakes this daemon when another queue's job ends.
        shared.wakeups.wake_in(min(poll, 1))

    @property
    def has_news_out(self) -> bool:
        """Whether its notice says anything that may have to be taken back."""
        return bool(self._published.wants or self._published.jobs)

    def withdraw(self) -> None:
        """So that nobody waits for a daemon that has stopped."""
        if self.has_news_out:
            jobs = [job._replace(is_preemptible=False) for job in self._published.jobs]
            self._write(self._published._replace(wants=(), waiting=0, jobs=jobs))

    def _write(self, new: Notice) -> None:
        self._published, self._published_at = new, time.monotonic()
        try:
            self._publisher.publish(new)
        except OSError as error:
            if (complaint := f"cannot publish a notice: {error.strerror}") != self._complaint:
                self._complaint = complaint
                log.warning("%s", complaint)
