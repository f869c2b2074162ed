"""The machine's cards: their health, their leases, and what each has to offer."""

import math
import os
import time
from collections.abc import Sequence
from functools import partial

from tsq.attempt.directory import Attempt
from tsq.core.gpu import health
from tsq.core.gpu.canary import LEASE_ID
from tsq.core.gpu.cards import Card, CardState, Reading, Scan, indices_are_safe, lease_units
from tsq.core.gpu.occupancy import Offer, OtherLeases, Tenant, make_offer
from tsq.core.job.record import Outcome, Record
from tsq.core.schedule import peaks, quick_failures
from tsq.core.schedule.machine import idle_offer
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import shares
from tsq.core.units import HOUR
from tsq.daemon.gpus.sizing import note_peak
from tsq.daemon.gpus.survey import Survey
from tsq.daemon.gpus.trials import Trials
from tsq.daemon.hooks import Hooks
from tsq.daemon.shared import Shared
from tsq.home import paths
from tsq.index import facts
from tsq.sharing import leases

# The latest attempts on any card, as evidence about the cards.
_RUNS = facts.Fact("runs", list[quick_failures.Run], [])
_RUNS_KEPT = 64


def _on_trial(offer: Offer) -> Offer:
    why = "waits for a test of CUDA"
    return offer._replace(
        reason=why, foreign=why, room=None, room_without_tenants=0, sole_user=None
    )


class Fleet:
    def __init__(self, shared: Shared, hooks: Hooks) -> None:
        self._shared, self._hooks = shared, hooks
        self.survey = Survey(shared)
        self.readings: dict[str, Reading] = {}
        self.lease_directory = paths.lease_directory()
        self.trials = Trials(shared, hooks, self.lease_directory)
        self._uncommitted: Scan | None = None

    @property
    def cards(self) -> list[Card]:
        """From the index, so that a change which is undone leaves no trace."""
        return self._shared.index.cards()

    def collect(self) -> bool:
        """Whether a scan has just arrived. One whose turn failed comes again, as Xids do not."""
        if self._uncommitted:
            self.survey.fresh = False
        if not (scan := self._uncommitted or self.survey.collect()):
            return False
        self._uncommitted = scan
        self._shared.on_commit(partial(setattr, self, "_uncommitted", None))
        self.readings = health.identify(self.cards, scan)
        recover_after = self._shared.settings.gpu.recover_after
        self.save(cards := health.assess(self.cards, scan, time.time(), recover_after))
        unconfirmed = any(card.fault == "lost" and not card.confirmed for card in cards)
        if unconfirmed and any(reading.fault == "lost" for reading in scan.cards):
            self.survey.want()
        return True

    def save(self, cards: list[Card]) -> None:
        faults_before = {card.uuid: card.fault for card in self.cards}
        for card in cards:
            if card.fault and not faults_before.get(card.uuid):
                self._shared.log_on_commit("%s is %s: %s", card.label, card.fault, card.reason)
                self._hooks.announce(f"{card.label} is {card.fault}", f"{card.uuid}: {card.reason}")
            elif faults_before.get(card.uuid) and not card.fault:
                self._shared.log_on_commit("%s reads well again", card.label)
                self.trials.doubt([card.uuid])
        self._shared.index.set_fact(facts.CARDS, cards)

    def enable(self, uuids: Sequence[str]) -> None:
        self.trials.drop(uuids)
        self.save(health.enable(self.cards, uuids))
        kept = [run for run in self._runs() if set(run.cards).isdisjoint(uuids)]
        self._shared.index.set_fact(_RUNS, kept)
        self._shared.on_commit(self.survey.forgive)

    def disable(self, uuids: Sequence[str]) -> None:
        self.save([c._replace(disabled=True) if c.uuid in uuids else c for c in self.cards])

    def _runs(self) -> list[quick_failures.Run]:
        return self._shared.index.fact(_RUNS)

    def count_run(self, job: Record, outcome: Outcome) -> None:
        run = quick_failures.Run.of(job, outcome, outcome.ended_at)
        self._shared.index.set_fact(_RUNS, [*self._runs(), run][-_RUNS_KEPT:])
        # The probe may hold the Xid that this job died of.
        self.survey.want()
        if run.is_suspect:
            self.survey.start_afresh()
        if outcome.state == "failed" and run.seconds < quick_failures.QUICK:
            # Whatever it says of itself, since a program may fall back on the CPU and fail there.
            self.trials.doubt(run.cards, unless_just_passed=not run.is_suspect)
        peak = peaks.memory_needed(outcome, job.task.vram)
        note_peak(self._shared.index, job, peak, succeeded=outcome.state == "succeeded")

    def collect_trials(self) -> None:
        """A verdict replaces the guesswork about that card."""
        if not (cards := self.cards):
            return
        self.trials.notice_resume(cards)
        in_use = [uuid for uuid, reading in self.readings.items() if reading.processes]
        for uuid in self.trials.collect(cards, in_use):
            self._shared.index.set_fact(_RUNS, quick_failures.without_card(self._runs(), uuid))
            self.survey.want()

    def keep_up_trials(self, is_wanted: bool) -> None:
        if self.trials.open:
            cards = [c for c in self.cards if not self._barred(c, self.readings.get(c.uuid), None)]
            self.trials.keep_up(cards, is_wanted)

    def tenant(self, job: Record, card: Card) -> Tenant:
        assert job.launch
        started = Attempt.of(self._shared.home, job).started()
        reading = self.readings.get(card.uuid)
        cannot_share = not card.memory_total or (reading is not None and reading.exclusive)
        whole = cannot_share or card.uuid in job.launch.whole
        ends_at = Need.of(job.task, job.batch).ends_at(job.launch.at)
        runner = started and started.runner_pid
        return Tenant(
            job.id, 0 if whole else job.task.vram, ends_at, runner, job.task.holder, job.launch.at
        )

    def _other_leases(self, card: Card, tenants: Sequence[Tenant]) -> OtherLeases:
        held = leases.holdings(self.lease_directory, card.uuid)
        mine = {(os.getuid(), each.job): each for each in tenants}
        units = held.units - sum(
            lease_units(mine[owner].vram) or leases.WHOLE for owner in set(held.owners) & set(mine)
        )
        owners = [owner for owner in held.owners if owner not in mine]
        names = [
            f"{leases.user_name(uid)} ({'a test of CUDA' if job == LEASE_ID else f'job {job}'})"
            for uid, job in owners[:8]
        ]
        return OtherLeases(max(0, units), names, [uid for uid, _ in owners])

    def _barred(
        self, card: Card, reading: Reading | None, quarantine: str | None
    ) -> tuple[CardState, str] | None:
        """The state and the reason, for a card that takes no jobs."""
        if card.disabled:
            return "disabled", "by tsq gpus disable"
        if card.fault:
            enable = f"run tsq gpus enable {card.index}" if card.needs_enable else None
            mend = ", then ".join(filter(None, (card.mend, enable)))
            return card.fault, "; ".join(filter(None, (card.reason, mend)))
        if not self._shared.settings.allows(card):
            return "disabled", "not in [gpu] allow"
        if self.survey.trouble or reading is None or reading.problem:
            return "unknown", self.survey.trouble or (reading and reading.problem) or "no reading"
        if reading.mig or reading.prohibited:
            return "disabled", "in MIG mode" if reading.mig else "its compute mode is Prohibited"
        return ("quarantined", quarantine) if quarantine else None

    def _quarantines(self, running: Sequence[Record]) -> dict[str, str]:
        now = time.time()
        # CUDA stays broken until a reboot, which the card's own recovery does not undo.
        faults = [c.since for c in self.cards if c.since and (c.fault or now - c.since < HOUR)]
        runs = [*self._runs(), *(quick_failures.Run.of(job, None, now) for job in running)]
        return quick_failures.quarantines(
            [card.uuid for card in self.cards], runs, max(faults, default=None), now
        )

    def offers(self, running: Sequence[Record]) -> list[Offer]:
        """In the order of `[gpu] allow`, or else of their indices."""
        running = [job for job in running if job.launch and job.launch.gpu_uuids]
        settings, quarantines, offers = self._shared.settings.gpu, self._quarantines(running), []
        trials = self.trials.open
        quarantines |= {uuid: f"{t.failure}; {t.mend}" for uuid, t in trials.items() if t.failure}
        for card in sorted(self.cards, key=self._preference):
            tenants = [
                self.tenant(job, card)
                for job in running
                if job.launch and card.uuid in job.launch.gpu_uuids
            ]
            reading = self.readings.get(card.uuid)
            if barred := self._barred(card, reading, quarantines.get(card.uuid)):
                offers.append(Offer(card, *barred, tenants))
                continue
            assert reading
            try:
                others = self._other_leases(card, tenants)
            except OSError as error:
                problem = f"its lease in {self.lease_directory} is unusable: {error.strerror}"
                offers.append(Offer(card, "unknown", problem, tenants))
            else:
                offer = make_offer(card, reading, tenants, others, settings)
                offers.append(_on_trial(offer) if card.uuid in trials else offer)
        return offers

    def idle_offers(self) -> list[Offer]:
        """Every card that this queue may use, as it would be if it were well and free."""
        capacities = {uuid: reading.capacity for uuid, reading in self.readings.items()}
        allowed = filter(self._shared.settings.allows, self.cards)
        return [
            idle_offer(c, capacities.get(c.uuid)) for c in sorted(allowed, key=self._preference)
        ]

    def _preference(self, card: Card) -> tuple[float, float]:
        allow = self._shared.settings.gpu.allow or []
        places = [place for place, word in enumerate(allow) if card.answers_to(word)]
        return min(places, default=math.inf), math.inf if card.index is None else card.index

    def lease(self, job: int, need: Need, offers: Sequence[Offer]) -> list[int] | None:
        """Descriptors that last for this turn. None if another queue was quicker."""
        taken = []
        for offer in offers:
            units = lease_units(need.vram) if shares(need, offer) else 0
            capacity = lease_units(offer.card.memory_total or 0)
            descriptor = leases.take(self.lease_directory, offer.card.uuid, job, units, capacity)
            if descriptor is None:
                return None
            taken.append(self._shared.close_after_cycle(descriptor))
        if offers and (guard := leases.guard_directory(self.lease_directory)) is not None:
            taken.append(self._shared.close_after_cycle(guard))
        return taken

    def energy(self, uuids: Sequence[str]) -> int | None:
        """The sum of these cards' counters, if each has one."""
        counters = [self.readings.get(uuid, Reading(0)).energy for uuid in uuids]
        return None if None in counters else sum(filter(None, counters))

    def visible_devices(self, cards: Sequence[Card]) -> str:
        export, scan = self._shared.settings.gpu.export, self.survey.scan
        if not all(card.uuid.startswith("GPU-") for card in cards):
            export = "index"  # A Jetson's CUDA does not know it by NVML's UUID.
        elif export == "auto":
            export = "index" if scan and indices_are_safe(scan, self.cards) else "uuid"
        return ",".join(str(card.index) if export == "index" else card.uuid for card in cards)
