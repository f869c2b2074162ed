"""Several users' queues on one simulated machine, each run by the real scheduler.

They know each other only through leases and notices, as daemons do.
"""

import itertools
import math
from collections import defaultdict, deque
from typing import NamedTuple

from tsq.core.fairness.neighbours import Lease, neighbours
from tsq.core.fairness.notice import Listed, Notice, Posted
from tsq.core.fairness.turns import mean_after
from tsq.core.gpu.cards import Card, Reading, lease_units
from tsq.core.gpu.occupancy import OtherLeases, Tenant, make_offer
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import unleased
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.pool import Pool
from tsq.core.schedule.scheduler import Waiting, schedule, wants
from tsq.core.settings import GpuSettings
from tsq.core.units import GIB, HOUR

MEMORY = 24 * GIB


class Run(NamedTuple):
    uid: int
    job: int
    need: Need
    cards: list[str]
    started_at: float

    @property
    def share(self):
        return (self.need.vram or MEMORY) / MEMORY


class Server:
    def __init__(self, cards):
        self.cards = [Card(f"GPU-{n}", n, memory_total=MEMORY) for n in range(cards)]
        self.now = self._added = 0
        self.running, self.notices, self.reasons = {}, {}, {}
        self.lines = defaultdict(lambda: defaultdict(deque))
        self.policies = defaultdict(lambda: Policy(1, HOUR))
        self.means = defaultdict(float)
        self.usual_seconds = {}  # How long each user's queue expects its jobs to take.

    def add(self, uid, need, count=1):
        for _ in range(count):
            self._added += 1
            self.lines[uid][need].append(Waiting((0, self._added), self._added, self.now))
        return self._added

    def held(self, uid):
        own = (run for run in self.running.values() if run.uid == uid and not run.need.preemptible)
        return sum(run.share * len(run.cards) for run in own)

    def advance(self, to):
        for uid in self.lines:
            self.means[uid] = mean_after(self.means[uid], self.held(uid), to - self.now)
        self.now = to

    def _on(self, card):
        return [run for run in self.running.values() if card.uuid in run.cards]

    def _offers(self, uid):
        offers = []
        for card in self.cards:
            runs = self._on(card)
            own = [
                Tenant(r.job, r.need.vram, r.need.ends_at(r.started_at), started_at=r.started_at)
                for r in runs
                if r.uid == uid
            ]
            units = sum(lease_units(run.need.vram or MEMORY) for run in runs if run.uid != uid)
            reading = Reading(card.index, memory_total=MEMORY, memory_free=MEMORY)
            offers.append(make_offer(card, reading, own, OtherLeases(units), GpuSettings()))
        return offers

    def _listed(self, uid):
        return [
            Listed(
                job,
                cards,
                at,
                None,
                at + need.seconds if need.seconds else None,
                need.vram,
                need.preemptible,
                likely_end=at + self.usual_seconds[uid] if uid in self.usual_seconds else None,
            )
            for owner, job, need, cards, at in self.running.values()
            if owner == uid
        ]

    def _neighbours(self, uid):
        leases = {
            card.uuid: Lease(sum(run.share for run in runs), [(run.uid, run.job) for run in runs])
            for card in self.cards
            if (runs := self._on(card))
        }
        posted = [Posted(other, each, 0) for other, each in self.notices.items() if other != uid]
        own = self.notices.get(uid, Notice())._replace(jobs=self._listed(uid))
        return neighbours(leases, posted, Posted(uid, own, 0), "user{}".format)

    def _view(self, uid):
        lines = {
            need: [*itertools.islice(line, 32)] for need, line in self.lines[uid].items() if line
        }
        running = [
            Occupant(run.need, run.started_at, job=run.job)
            for run in self.running.values()
            if run.uid == uid
        ]
        return lines, running, self._offers(uid), self.policies[uid]

    def publish(self, uid):
        lines, running, offers, policy = self._view(uid)
        pool = Pool(running, offers, policy, self._neighbours(uid), self.now)
        wanted = wants(lines, pool, list(map(unleased, offers)), self.now)
        room = None if pool.spare_cards == math.inf else pool.spare_cards
        self.notices[uid] = Notice(
            1, round(self.means[uid], 3), [*wanted.values()], room, 0, self._listed(uid)
        )

    def cycle(self, uid):
        """One waking of that user's daemon."""
        plan = schedule(*self._view(uid), self.now, self._neighbours(uid))
        for job, need, offers in plan.starts:
            assert self.lines[uid][need].popleft().job == job
            self.running[job] = Run(uid, job, need, [each.card.uuid for each in offers], self.now)
        assert all(sum(run.share for run in self._on(card)) <= 1 for card in self.cards)
        self.reasons[uid] = list(map(str, plan.reasons.values()))
        self.publish(uid)
        return plan

    def settle(self):
        """Until no daemon has anything to start. Returns the jobs that are to be preempted."""
        for uid in self.lines:
            self.publish(uid)
        while sum(len(self.cycle(uid).starts) for uid in self.lines):
            pass
        return [job for uid in self.lines for job in self.cycle(uid).preempt]
