"""Reads the other queues' notices, and publishes this one's."""

import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence

from tsq.core.fairness import notice
from tsq.core.fairness.neighbours import neighbours as work_out_neighbours
from tsq.core.fairness.notice import Notice, Posted
from tsq.core.fairness.turns import Lapses, Neighbours
from tsq.core.gpu.occupancy import Offer
from tsq.core.job.record import Record
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import unleased
from tsq.core.schedule.pool import Pool
from tsq.core.schedule.scheduler import Waiting, wants
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.gpus.listing import Lister
from tsq.daemon.shared import Shared, log
from tsq.index.facts import Fact
from tsq.sharing import leases, notices

# The name of this queue's notice, so that a new daemon takes it over.
_NOTICE = Fact("notice", str, "")


class Neighbourhood:
    """This queue's dealings with the others on the machine, so that their users take turns."""

    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared = shared
        self._fleet = fleet
        self._reader = notices.Reader(fleet.lease_directory)
        earlier_name = shared.index.fact(_NOTICE) or None
        self._publisher = notices.Publisher(fleet.lease_directory, earlier_name)
        self._lister = Lister(shared, fleet)
        self._published = Notice(has_hours=True)
        self._published_at = -math.inf
        self.posted: list[Posted] = []  # The other queues' notices, as of the last look.
        self._lapses = Lapses()
        self._patience: dict[int, float] = {}  # The seconds that each user has to take a turn.
        self._usable: list[Offer] = []  # The cards as they would be without other queues' leases.
        self._last_complaint = ""

    def read_notices(self) -> list[Posted]:
        found = self._reader.read()
        return [queue for name, queue in found.items() if name != self._publisher.name]

    def look(self, running: Sequence[Record]) -> Neighbours:
        """Read the leases and the notices, and return who has cards and who waits for them."""
        self.posted = posted = self.read_notices()
        self._shared.index.set_fact(_NOTICE, self._publisher.name)
        if time.monotonic() > self._published_at + self._published.patience:
            self._published = self._published._replace(mean=self._fleet.accounts.mean(running))
        listed = self._lister.listed(running)
        own = Posted(os.geteuid(), self._published._replace(jobs=listed), age=0)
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

    def publish(
        self,
        lines: Mapping[Need, Sequence[Waiting]],
        running: Sequence[Record],
        pool: Pool,
        neighbours: Neighbours,
        news: Notice,
    ) -> None:
        """Write the notice, if it has changed or is due to show that the daemon lives.

        `news` has the fields that are about neither cards nor turns.
        """
        self._note_usable(pool.board.offers.values(), neighbours)
        wants_by_need = wants(lines, pool, self._usable, time.time())
        poll = min(self._shared.settings.gpu.poll, notice.SLOWEST_POLL)
        new = news._replace(
            has_hours=True,
            mean=self._published.mean,
            waiting=self._published.waiting,
            poll=poll,
            wants=list(wants_by_need.values())[: notice.MOST_WANTS],
            room=None if pool.spare_cards == math.inf else max(0, pool.spare_cards),
            jobs=self._lister.listed(running),
        )
        if new != self._published or time.monotonic() >= self._published_at + poll:
            kinds = {need.kind for need in wants_by_need}
            waiting = sum(self._shared.index.lines.length(kind) for kind in kinds)
            self._write(new._replace(mean=self._fleet.accounts.mean(running), waiting=waiting))
        # Nothing wakes this daemon when another queue's job ends.
        self._shared.wakeups.wake_in(min(poll, 1))

    @property
    def has_news_out(self) -> bool:
        """Return whether this queue's notice says anything that may have to be taken back."""
        said = self._published
        return any([said.wants, said.jobs, said.overruns, said.ram_wanted, said.ram_held_since])

    def withdraw(self) -> None:
        """Tell the others that this daemon stops, and so will neither start nor preempt a job."""
        if self.has_news_out:
            jobs = [job._replace(is_preemptible=False) for job in self._published.jobs]
            no_wishes = self._published._replace(wants=(), waiting=0, ram_wanted=0)
            self._write(no_wishes._replace(jobs=jobs, is_withdrawn=True))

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
