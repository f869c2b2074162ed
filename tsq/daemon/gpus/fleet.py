"""Keeps track of the machine's cards: their health, their leases, and what each has to offer."""

import math
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from tsq.attempt.directory import Attempt
from tsq.core.gpu import health
from tsq.core.gpu.canary import LEASE_ID
from tsq.core.gpu.cards import (
    Card,
    CardState,
    Reading,
    Scan,
    indices_are_safe,
    is_known_to_cuda,
    lease_units,
)
from tsq.core.gpu.occupancy import Offer, OtherLeases, Tenant, make_offer
from tsq.core.job.record import Outcome, Record
from tsq.core.schedule import peaks, quick_failures
from tsq.core.schedule.machine import idle_offer
from tsq.core.schedule.needs import Need
from tsq.core.schedule.placement import shares
from tsq.core.text import count
from tsq.core.units import HOUR
from tsq.daemon.gpus.accounts import Accounts
from tsq.daemon.gpus.rests import Rests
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
_MOST_OWNERS_NAMED = 8


class _Bar(NamedTuple):
    """Why a card takes no jobs."""

    state: CardState
    reason: str


def _describe_fault(card: Card) -> str:
    """Say what is wrong with a card, and what a person can do about it."""
    steps = [card.mend] if card.mend else []
    if card.needs_enable:
        steps.append(f"run tsq gpus enable {card.index}")
    parts = [card.reason, ", then ".join(steps)]
    return "; ".join(part for part in parts if part)


def _describe_owner(uid: int, job: int) -> str:
    what = "a test of CUDA" if job == LEASE_ID else f"job {job}"
    return f"{leases.user_name(uid)} ({what})"


def _on_trial(offer: Offer) -> Offer:
    """Return the offer with no room in it, for a card that must first pass a test of CUDA."""
    why = "waits for a test of CUDA"
    return offer._replace(
        reason=why, foreign=why, room=None, room_without_tenants=0, sole_user=None
    )


class Fleet:
    """All the cards of the machine, as the latest scan and the index show them."""

    def __init__(self, shared: Shared, hooks: Hooks) -> None:
        self._shared = shared
        self._hooks = hooks
        self.survey = Survey(shared)
        self.readings: dict[str, Reading] = {}  # From the latest scan, by the card's UUID.
        self.lease_directory = paths.lease_directory()
        self.accounts = Accounts(shared, self.lease_directory)
        self.rests = Rests(shared)
        self.trials = Trials(shared, hooks, self.lease_directory)
        self._uncommitted_scan: Scan | None = None

    @property
    def cards(self) -> list[Card]:
        """Return the cards, from the index, so that a change that is undone leaves no trace."""
        return self._shared.index.cards()

    def collect(self) -> bool:
        """Take in a scan if one has just arrived, and return whether one has.

        If its cycle fails, the same scan is taken in again, since NVML reports each Xid only once.
        """
        if self._uncommitted_scan:
            self.survey.fresh = False
        scan = self._uncommitted_scan or self.survey.collect()
        if scan is None:
            return False
        self._uncommitted_scan = scan
        self._shared.on_commit(self._note_scan_is_committed)
        self.readings = health.identify(self.cards, scan)
        recover_after = self._shared.settings.gpu.recover_after
        cards = health.assess(
            self.cards, scan, time.time(), recover_after, self._instances_in_use()
        )
        self.save(cards)
        is_loss_unconfirmed = any(card.fault == "lost" and not card.confirmed for card in cards)
        if is_loss_unconfirmed and any(reading.fault == "lost" for reading in scan.cards):
            self.survey.want()
        return True

    def _instances_in_use(self) -> set[str]:
        if not any(card.parent for card in self.cards):
            return set()
        launches = [job.launch for job in self._shared.index.running() if job.launch]
        return {uuid for launch in launches for uuid in launch.gpu_uuids}

    def _note_scan_is_committed(self) -> None:
        self._uncommitted_scan = None

    def save(self, cards: list[Card]) -> None:
        """Store the cards. Announce each new fault, and have a card that has recovered tested."""
        faulty_before = {card.uuid for card in self.cards if card.fault}
        for card in cards:
            if card.fault and card.uuid not in faulty_before:
                self._shared.log_on_commit("%s is %s: %s", card.label, card.fault, card.reason)
                if not card.parent:  # One message will do for a card and all its instances.
                    title = f"{card.label} is {card.fault}"
                    self._hooks.announce(title, f"{card.uuid}: {card.reason}")
            elif card.uuid in faulty_before and not card.fault:
                self._shared.log_on_commit("%s reads well again", card.label)
                self.trials.doubt([card.uuid])
        self._shared.index.set_fact(facts.CARDS, cards)

    def enable(self, uuid: str) -> None:
        """Put a card back into use with its instances, and forget all that spoke against them."""
        uuids = [card.uuid for card in self.cards if uuid in (card.uuid, card.parent)]
        self.trials.drop(uuids)
        self.save(health.enable(self.cards, uuid))
        kept = [run for run in self.runs() if set(run.cards).isdisjoint(uuids)]
        self._shared.index.set_fact(_RUNS, kept)
        self._shared.on_commit(self.survey.forgive)

    def disable(self, uuid: str) -> None:
        self.save(health.disable(self.cards, uuid))

    def runs(self) -> list[quick_failures.Run]:
        """Return the latest attempts that have ended on any card, oldest first."""
        return self._shared.index.fact(_RUNS)

    def count_run(self, job: Record, outcome: Outcome) -> None:
        """Count an attempt's time, and take it as evidence of its cards and its family's peak."""
        assert job.launch
        self.accounts.count_attempt(job.task, job.launch, outcome)
        run = quick_failures.Run.of(job, outcome, outcome.ended_at)
        self._shared.index.set_fact(_RUNS, [*self.runs(), run][-_RUNS_KEPT:])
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
        """Take in the canaries' verdicts. Each replaces what failed jobs suggested of that card."""
        cards = self.cards
        if not cards:
            return
        self.trials.notice_resume(cards)
        in_use = [uuid for uuid, reading in self.readings.items() if reading.processes]
        for uuid in self.trials.collect(cards, in_use):
            self._shared.index.set_fact(_RUNS, quick_failures.without_card(self.runs(), uuid))
            self.survey.want()

    def keep_up_trials(self, is_wanted: bool) -> None:
        """Have the canaries that are due started, on cards that would otherwise take jobs."""
        if self.trials.open:
            cards = [card for card in self.cards if not self._find_bar(card, quarantine=None)]
            self.trials.keep_up(cards, is_wanted)

    def tenant(self, job: Record, card: Card) -> Tenant:
        """Describe a running job as a user of this card."""
        assert job.launch
        started = Attempt.of(self._shared.home, job).started()
        reading = self.readings.get(card.uuid)
        cannot_share = not card.memory_total or (reading is not None and reading.exclusive)
        has_whole_card = cannot_share or card.uuid in job.launch.whole
        return Tenant(
            job=job.id,
            vram=0 if has_whole_card else job.task.vram,
            ends_at=Need.of(job.task, job.batch).ends_at(job.launch.at),
            runner_pid=started.runner_pid if started else None,
            holder=job.task.holder,
            started_at=job.launch.at,
        )

    def _other_leases(self, card: Card, tenants: Sequence[Tenant]) -> OtherLeases:
        """Return what is leased of a card, less the leases of these jobs of this queue."""
        holdings = leases.holdings(self.lease_directory, card.uuid)
        own_uid = os.getuid()
        own = {(own_uid, tenant.job): tenant for tenant in tenants}
        units = holdings.units
        for owner in own.keys() & holdings.owners:
            units -= lease_units(own[owner].vram) or leases.WHOLE
        others = [owner for owner in holdings.owners if owner not in own]
        names = [_describe_owner(uid, job) for uid, job in others[:_MOST_OWNERS_NAMED]]
        return OtherLeases(max(0, units), names, uids=[uid for uid, _ in others])

    def _find_bar(self, card: Card, quarantine: str | None) -> _Bar | None:
        """Return why a card takes no jobs, or None if it does.

        `quarantine` is a reason that counts only if there is no other.
        """
        if card.disabled:
            return _Bar("disabled", "by tsq gpus disable")
        if card.fault:
            return _Bar(card.fault, _describe_fault(card))
        if not (card.is_partitioned or self._shared.settings.allows(card)):
            return _Bar("disabled", "not in [gpu] allow")
        if trouble := self.survey.trouble:
            return _Bar("unknown", trouble)
        # If a partitioned card cannot be read, its reading says why for its instances too.
        reading = self.readings.get(card.uuid) or self.readings.get(card.parent or "")
        if reading is None:
            return _Bar("unknown", "no reading")
        if reading.problem:
            return _Bar("unknown", reading.problem)
        if reading.mig:
            instances = sum(each.parent == card.uuid for each in self.readings.values())
            return _Bar("partitioned", f"in MIG mode, with {count(instances, 'instance')}")
        if reading.prohibited:
            return _Bar("disabled", "its compute mode is Prohibited")
        if quarantine:
            return _Bar("quarantined", quarantine)
        return None

    def _quarantines(self, running: Sequence[Record]) -> dict[str, str]:
        """Return why each card on which jobs or a canary have failed is quarantined, by UUID."""
        now = time.time()
        cards = self.cards
        # CUDA stays broken until a reboot, which the card's own recovery does not undo.
        fault_times = [
            card.since for card in cards if card.since and (card.fault or now - card.since < HOUR)
        ]
        runs = self.runs() + [quick_failures.Run.of(job, None, now) for job in running]
        reasons = quick_failures.quarantines(
            [card.uuid for card in cards], runs, max(fault_times, default=None), now
        )
        for uuid, trial in self.trials.open.items():
            if trial.failure:
                reasons[uuid] = f"{trial.failure}; {trial.mend}"
        return reasons

    def offers(self, running: Sequence[Record]) -> list[Offer]:
        """Return what each card has to offer now, with the preferred cards first."""
        on_cards = [job for job in running if job.launch and job.launch.gpu_uuids]
        quarantines = self._quarantines(on_cards)
        in_doubt = self.trials.open.keys()
        offers = []
        for card in sorted(self.cards, key=self._preference):
            tenants = [
                self.tenant(job, card)
                for job in on_cards
                # A card may have been partitioned under a job that had yet to open it.
                if job.launch and not {card.uuid, card.parent}.isdisjoint(job.launch.gpu_uuids)
            ]
            if bar := self._find_bar(card, quarantines.get(card.uuid)):
                offers.append(Offer(card, bar.state, bar.reason, tenants))
            else:
                offers.append(self._offer(card, tenants, is_in_doubt=card.uuid in in_doubt))
        return offers

    def _offer(self, card: Card, tenants: list[Tenant], is_in_doubt: bool) -> Offer:
        """Return what a card that is not barred has to offer, beside these jobs and others'."""
        try:
            others = self._other_leases(card, tenants)
        except OSError as error:
            problem = f"its lease in {self.lease_directory} is unusable: {error.strerror}"
            return Offer(card, "unknown", problem, tenants)
        reading = self.readings[card.uuid]
        offer = make_offer(card, reading, tenants, others, self._shared.settings.gpu)
        return _on_trial(offer) if is_in_doubt else offer

    def idle_offers(self) -> list[Offer]:
        """Return every card that this queue may use, as it would be if it were well and free."""
        capacities = {uuid: reading.capacity for uuid, reading in self.readings.items()}
        allowed = [card for card in self.cards if self._shared.settings.allows(card)]
        allowed.sort(key=self._preference)
        return [idle_offer(card, capacities.get(card.uuid)) for card in allowed]

    def _preference(self, card: Card) -> tuple[float, ...]:
        """Return a key that sorts cards as `[gpu] allow` lists them, and else by their indices.

        A job that names no size may need all that it can get, so MIG instances come after whole
        cards, with the largest first.
        """
        allow = self._shared.settings.gpu.allow or []
        places = [place for place, word in enumerate(allow) if card.answers_to(word)]
        size = (card.memory_total or 0) if card.parent else math.inf
        index = math.inf if card.index is None else card.index
        return min(places, default=math.inf), -size, index, card.instance or 0

    def lease(self, job: int, need: Need, offers: Sequence[Offer]) -> list[int] | None:
        """Lease these cards for a job. Return None if another queue was quicker.

        Otherwise return the descriptors that hold the leases. The daemon's own copies are closed
        after this cycle.
        """
        taken = []
        for offer in offers:
            units = lease_units(need.vram) if shares(need, offer) else 0
            capacity = lease_units(offer.card.memory_total or 0)
            descriptor = leases.take(self.lease_directory, offer.card.uuid, job, units, capacity)
            if descriptor is None:
                return None
            taken.append(self._shared.close_after_cycle(descriptor))
        guard = leases.guard_directory(self.lease_directory) if offers else None
        if guard is not None:
            taken.append(self._shared.close_after_cycle(guard))
        return taken

    def energy(self, uuids: Sequence[str]) -> int | None:
        """Return the sum of these cards' energy counters, or None if any of them has none."""
        total = 0
        for uuid in uuids:
            reading = self.readings.get(uuid)
            if reading is None or reading.energy is None:
                return None
            total += reading.energy
        return total

    def visible_devices(self, cards: Sequence[Card]) -> str:
        """Return the value of CUDA_VISIBLE_DEVICES for a job on these cards."""
        export = self._shared.settings.gpu.export
        scan = self.survey.scan
        if not all(is_known_to_cuda(card.uuid) for card in cards):
            export = "index"
        elif any(card.parent for card in cards):
            export = "uuid"  # Its card's index would mean the first instance.
        elif export == "auto":
            export = "index" if scan and indices_are_safe(scan, self.cards) else "uuid"
        return ",".join(str(card.index) if export == "index" else card.uuid for card in cards)
