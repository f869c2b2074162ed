"""Tells others what the scheduler found: clients through facts, and other queues by a notice."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tsq.core.fairness.notice import Notice
from tsq.core.fairness.turns import Neighbours
from tsq.core.gpu.cards import LEASE_UNIT
from tsq.core.gpu.occupancy import Offer
from tsq.core.job.record import Record
from tsq.core.schedule import waits
from tsq.core.schedule.handover import on_this_machine
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.pool import Pool
from tsq.core.schedule.scheduler import Plan
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.gpus.neighbourhood import Neighbourhood
from tsq.daemon.scheduler_input import (
    WaitingLines,
    needs_of_stand_ins,
    occupant_of,
    with_auto_vram,
)
from tsq.daemon.shared import Shared
from tsq.index import facts
from tsq.index.lines import STAND_IN


class Situation(NamedTuple):
    """What the scheduler was told in one cycle, apart from the jobs that wait."""

    running: Sequence[Record]
    offers: Sequence[Offer]
    policy: Policy
    neighbours: Neighbours


def _for_any_size(why: waits.Wait) -> waits.Wait:
    """Return the reason without the size that it names, so that it holds for other lines too."""
    return why._replace(wanted=None) if isinstance(why, waits.NoRam) else why


class Publisher:
    """Publishes why jobs wait, what the machine offers, and which cards this queue wants."""

    def __init__(self, shared: Shared, fleet: Fleet, neighbourhood: Neighbourhood) -> None:
        self._shared = shared
        self._fleet = fleet
        self._neighbourhood = neighbourhood

    def publish_reasons(self, lines: WaitingLines, reasons: Mapping[Need, waits.Wait]) -> None:
        """Record why each line waits, for `tsq list` to show.

        A stand-in's reason is also recorded under its kind, for the lines that were not read.
        """
        stand_ins = needs_of_stand_ins(lines)
        published = {
            need.kind: _for_any_size(why) for need, why in reasons.items() if need in stand_ins
        }
        published.update(reasons)
        starting = [need.key for need, why in published.items() if isinstance(why, waits.LastCheck)]
        index = self._shared.index
        index.set_fact(facts.REASONS, {need.key: str(why) for need, why in published.items()})
        index.set_fact(facts.STARTING, starting)

    def publish_machine(self, situation: Situation) -> None:
        """Record what a client's forecast needs, as it can see neither cards nor settings."""
        cards = self._shared.index.fact(facts.MACHINE).cards
        if any(user.wants for user in situation.neighbours.others):
            cards = {}  # Nobody can tell how many of them will be this queue's.
        elif situation.offers:
            # In whole lease units, or a desktop's changing use would cost a write at every reading.
            cards = {
                offer.card.uuid: offer.capacity // LEASE_UNIT * LEASE_UNIT
                for offer in situation.offers
                if offer.usable and not offer.foreign
            }
        settings = self._shared.settings.gpu
        machine = facts.Machine(
            cards,
            settings.max,
            settings.reserve_after,
            self._shared.most_memory,
            settings.guaranteed,
            settings.max_timeout,
            situation.policy.rules.short_cards,
            settings.short.timeout,
        )
        self._shared.index.set_fact(facts.MACHINE, machine)

    def publish_notice_after_cycle(
        self,
        gpu_lines: WaitingLines,
        situation: Situation,
        plan: Plan,
        started: Collection[int],
        news: Notice,
    ) -> None:
        """Have the notice brought up to date, once the starts of this cycle are committed."""
        lines = self._lacking_only_cards(gpu_lines, plan, started)
        is_outdated = bool(started or plan.preempt)
        self._shared.after_cycle(lambda: self._publish_notice(lines, situation, is_outdated, news))

    def _lacking_only_cards(
        self, gpu_lines: WaitingLines, plan: Plan, started: Collection[int]
    ) -> WaitingLines:
        """Return the jobs that still wait, and may lack nothing but cards.

        A notice must list real jobs, so the smallest jobs of a kind replace its stand-in.
        """
        lines = {
            need: jobs
            for need, jobs in gpu_lines.items()
            if not isinstance(plan.reasons.get(need), waits.SlotsKept | waits.NoRam)
        }
        for need in needs_of_stand_ins(lines):
            smallest = self._shared.index.lines.smallest(need.kind)
            lines.update(with_auto_vram(smallest, self._shared, self._fleet))
        left_out = {*started, STAND_IN}
        for need, jobs in lines.items():
            lines[need] = [waiting for waiting in jobs if waiting.job not in left_out]
        return lines

    def _publish_notice(
        self, lines: WaitingLines, situation: Situation, is_outdated: bool, news: Notice
    ) -> None:
        """Publish the notice. If jobs were started or preempted, first look at the cards again."""
        running, offers, policy, neighbours = situation
        if is_outdated:
            running = self._shared.index.running()
            offers = self._fleet.offers(running) if lines else []
        occupants = on_this_machine([occupant_of(job) for job in running])
        pool = Pool(occupants, offers, policy, neighbours, time.time())
        self._neighbourhood.publish(lines, running, pool, neighbours, news)
