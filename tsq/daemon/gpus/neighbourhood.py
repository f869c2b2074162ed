"""Reads the other queues' notices, and publishes this one's."""

import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence

from tsq.core.fairness import notice
from tsq.core.fairness.neighbours import neighbours as work_out_neighbours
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
    return Listed(
        id=job.id,
        cards=job.launch.gpu_uuids,
        started_at=job.launch.at,
        name=job.public_name and job.public_name[: notice.LONGEST_NAME],
        ends_at=None if ends_at == math.inf else ends_at,
        vram=job.task.vram,
        is_preemptible=job.task.preemptible,
        is_stopping=job.stop is not None,
        is_server=bool(job.task.ready),
    )


def _listed_jobs(running: Sequence[Record]) -> list[Listed]:
    """Describe the jobs that have cards, as many as a notice may list."""
    on_cards = [job for job in running if job.launch and job.launch.gpu_uuids]
    return [_listed(job) for job in on_cards[: notice.MOST_JOBS]]


class Neighbourhood:
    """This queue's dealings with the others on the machine, so that their users take turns."""

    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared = shared
        self._fleet = fleet
        self._reader = notices.Reader(fleet.lease_directory)
        earlier_name = shared.index.fact(_NOTICE) or None
        self._publisher = notices.Publisher(fleet.lease_directory, earlier_name)
        earlier = self._publisher.earlier()
        self._published = earlier.notice._replace(mean=earlier.mean) if earlier else Notice()
        self._published_at = -math.inf
        # How many cards this queue had had lately, and had then, when that was last worked out.
        self._mean = self._published.mean
        self._cards_in_use = 0.0
        self._mean_updated_at = time.monotonic()
        self._lapses = Lapses()
        self._patience: dict[int, float] = {}  # The seconds that each user has to take a turn.
        self._usable: list[Offer] = []  # The cards as they would be without other queues' leases.
        self._last_complaint = ""

    def look(self, running: Sequence[Record]) -> Neighbours:
        """Read the leases and the notices, and return who has cards and who waits for them."""
        posted = [
            queue for name, queue in self._reader.read().items() if name != self._publisher.name
        ]
        self._shared.index.set_fact(_NOTICE, self._publisher.name)
        own = Posted(os.geteuid(), self._published._replace(jobs=_listed_jobs(running)), age=0)
        leases_by_card = leases.on_cards(self._fleet.lease_directory, self._memory_by_card())
        self._patience = {queue.uid: queue.notice.patience for queue in posted if queue.is_fresh}
        now = time.monotonic()
        passed_over = [uid for uid in self._patience if self._lapses.is_passed_over(uid, now)]
        return work_out_neighbours(leases_by_card, posted, own, leases.user_name, passed_over)

    def _memory_by_card(self) -> dict[str, int | None]:
        return {card.uuid: card.memory_total for card in self._fleet.cards}

    def note_turns(self, offered: set[int], neighbours: Neighbours) -> None:
        """Record the uids for whom cards were left free, so as to pass over any who take none."""
        patience = {uid: self._patience[uid] for uid in offered}
        self._lapses.note(patience, neighbours.holders, time.monotonic())

    def _note_usable(self, offers: Iterable[Offer], neighbours: Neighbours) -> None:
        """Work out again which cards this queue could use, if other queues gave theirs up.

        That takes a new scan: in an old one, a job that has just ended looks like a stranger.
        """
        if self._fleet.survey.fresh or not self._usable:
            leased = {holder.card for holder in neighbours.holders if not holder.is_ours}
            self._usable = [
                unleased(offer) if offer.card.uuid in leased else offer for offer in offers
            ]

    def _update_mean(self, running: Sequence[Record]) -> None:
        """Bring this queue's recent use of cards up to date. Preemptible jobs do not count."""
        now = time.monotonic()
        self._mean = mean_after(self._mean, self._cards_in_use, now - self._mean_updated_at)
        self._mean_updated_at = now
        memory = self._memory_by_card()
        self._cards_in_use = sum(
            cards_held(job.task, job.launch, memory)
            for job in running
            if job.launch and job.task.traits.uses_this_machine and not job.task.preemptible
        )

    def publish(
        self,
        lines: Mapping[Need, Sequence[Waiting]],
        running: Sequence[Record],
        pool: Pool,
        neighbours: Neighbours,
    ) -> None:
        """Write the notice, if it has changed or is due to show that the daemon lives."""
        self._note_usable(pool.board.offers.values(), neighbours)
        wants_by_need = wants(lines, pool, self._usable, time.time())
        poll = min(self._shared.settings.gpu.poll, notice.SLOWEST_POLL)
        new = self._published._replace(
            poll=poll,
            wants=list(wants_by_need.values())[: notice.MOST_WANTS],
            room=None if pool.spare_cards == math.inf else max(0, pool.spare_cards),
            jobs=_listed_jobs(running),
        )
        if new != self._published or time.monotonic() >= self._published_at + poll:
            self._update_mean(running)
            kinds = {need.kind for need in wants_by_need}
            waiting = sum(self._shared.index.lines.length(kind) for kind in kinds)
            self._write(new._replace(mean=self._mean, waiting=waiting))
        # Nothing wakes this daemon when another queue's job ends.
        self._shared.wakeups.wake_in(min(poll, 1))

    @property
    def has_news_out(self) -> bool:
        """Return whether this queue's notice says anything that may have to be taken back."""
        return bool(self._published.wants or self._published.jobs)

    def withdraw(self) -> None:
        """Tell the others that this daemon stops, and so will neither start nor preempt a job."""
        if self.has_news_out:
            jobs = [job._replace(is_preemptible=False) for job in self._published.jobs]
            self._write(self._published._replace(wants=(), waiting=0, jobs=jobs))

    def _write(self, new: Notice) -> None:
        self._published = new
        self._published_at = time.monotonic()
        try:
            self._publisher.publish(new)
        except OSError as error:
            complaint = f"cannot publish a notice: {error.strerror}"
            if complaint != self._last_complaint:
                self._last_complaint = complaint
                log.warning("%s", complaint)
