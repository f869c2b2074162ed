"""Properties of the real scheduler, on generated machines and queues."""

import math
from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from tsq.core.gpu.cards import Card, GpuProcess, Reading
from tsq.core.gpu.occupancy import Offer, OtherLeases, Tenant, make_offer
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.scheduler import Waiting, schedule
from tsq.core.settings import GpuSettings
from tsq.core.units import GIB

TOTAL = 24 * GIB
UNHEALTHY = ("lost", "quarantined", "disabled", "unknown")


class Machine:
    """Each card is a state that bars it, or the memory that a stranger holds on it."""

    def __init__(self, cards, policy):
        self.cards, self.policy = cards, policy
        self.waiting, self.running = {}, {}
        self.now = self.added = 0

    def add(self, need, priority=0):
        self.added += 1
        self.waiting[self.added] = need, Waiting((-priority, self.added), self.added, self.now)
        return self.added

    def on(self, index):
        return {job: run for job, (run, cards) in self.running.items() if index in cards}

    def offer(self, index):
        card, held = Card(f"GPU-{index}", index, memory_total=TOTAL), self.cards[index]
        if held in UNHEALTHY:
            return Offer(card, held, "a fault")
        tenants = [
            Tenant(job, run.need.vram, run.need.ends_at(run.started_at), started_at=run.started_at)
            for job, run in self.on(index).items()
        ]
        reading = Reading(index, memory_total=TOTAL, memory_used=held, memory_free=TOTAL - held)
        reading = reading._replace(processes=[GpuProcess(1, held, uid=1)] if held else [])
        return make_offer(card, reading, tenants, OtherLeases(), GpuSettings())

    def step(self):
        lines = defaultdict(list)
        for need, job in sorted(self.waiting.values(), key=lambda each: each[1]):
            lines[need].append(job)
        offers = [self.offer(index) for index in range(len(self.cards))]
        running = [run for run, _ in self.running.values()]
        plan = schedule(lines, running, offers, self.policy, self.now)
        for start in plan.starts:
            del self.waiting[start.job]
            cards = [offer.card.index for offer in start.offers]
            self.running[start.job] = Occupant(start.need, self.now), cards
        self.check(plan)
        return [start.job for start in plan.starts]

    def check(self, plan):
        assert all(plan.reasons[need] for need, _ in self.waiting.values())
        needs = [run.need for run, _ in self.running.values()]
        assert sum(need.slots for need in needs) <= self.policy.slots
        assert all(not n.max_parallel or sum(m.batch == n.batch for m in needs) <= 2 for n in needs)
        assert sum(bool(self.on(i)) for i in range(len(self.cards))) <= self.policy.max_cards
        for run, cards in self.running.values():
            assert len(set(cards)) == run.need.gpus
            assert run.need.gpu_ids is None or set(map(str, cards)) <= set(run.need.gpu_ids)
        for index, held in enumerate(self.cards):
            claims = [run.need.vram or TOTAL for run in self.on(index).values()]
            assert not claims or (held not in UNHEALTHY and sum(claims) + held <= TOTAL)

    def could_ever_run(self, need):
        fitting = [
            index
            for index, held in enumerate(self.cards)
            if held not in UNHEALTHY
            and (need.vram or TOTAL) + held <= TOTAL
            and (need.gpu_ids is None or str(index) in need.gpu_ids)
        ]
        return (
            need.gpus <= min(len(fitting), self.policy.max_cards)
            and need.slots <= self.policy.slots
        )


@st.composite
def needs(draw):
    gpus = draw(st.sampled_from([0, 1, 1, 1, 2, 4]))
    capped = draw(st.sampled_from([False, False, False, True]))
    return Need(
        gpus=gpus,
        vram=draw(st.sampled_from([0, 0, 5, 8, 13, 24])) * GIB if gpus else 0,
        gpu_ids=draw(st.sampled_from([None, None, ("0",), ("1", "2")])) if gpus else None,
        slots=draw(st.integers(0, 3)) if not gpus else draw(st.sampled_from([0, 0, 1])),
        seconds=draw(st.sampled_from([0, 4, 9])),
        batch=1 if capped else None,
        max_parallel=2 if capped else 0,
    )


machines = st.builds(
    Machine,
    st.lists(st.sampled_from([0] * 8 + [4 * GIB, 20 * GIB, *UNHEALTHY]), min_size=1, max_size=6),
    st.builds(
        lambda slots, reserve_after, max_cards: Policy(slots, reserve_after, max_cards),
        slots=st.integers(1, 3),
        reserve_after=st.sampled_from([0, 5]),
        max_cards=st.sampled_from([math.inf, math.inf, 2, 4]),
    ),
)


@settings(max_examples=200)
@given(machines, st.lists(st.tuples(needs(), st.integers(0, 2)), max_size=25), st.randoms())
def test_nothing_is_over_committed_and_all_that_can_run_does(machine, jobs, chance):
    for need, priority in jobs:
        machine.add(need, priority)
    while machine.step() or machine.running:
        machine.now += 1
        del machine.running[chance.choice(sorted(machine.running))]
    assert not any(machine.could_ever_run(need) for need, _ in machine.waiting.values())


@settings(max_examples=150)
@given(machines, needs(), st.lists(needs(), min_size=1, max_size=4))
def test_no_job_starves_under_an_endless_stream_of_later_ones(machine, wide, stream):
    victim = None
    for machine.now in range(150):
        for job, (run, _) in list(machine.running.items()):
            if machine.now >= run.started_at + 2 + job % 3:
                del machine.running[job]
        if machine.now == 6:
            victim = machine.add(wide)
        waiting = {need for need, _ in machine.waiting.values()}
        for need in set(stream) - waiting:
            machine.add(need)
        if victim in machine.step():
            return
    assert not machine.could_ever_run(wide)


def test_no_card_idles_for_a_wide_job_while_a_young_one_holds_all_that_it_needs():
    machine = Machine([0] * 4, Policy(1, reserve_after=10))
    machine.add(Need(gpus=3))
    machine.step()
    machine.add(Need(gpus=2))
    machine.now = 15
    small = machine.add(Need(gpus=1))
    machine.step()
    del machine.running[small]
    machine.now = 50
    small = machine.add(Need(gpus=1))
    machine.step()
    assert small in machine.waiting


def test_a_job_that_waits_for_a_stranger_reserves_nothing():
    machine = Machine([0, 20 * GIB], Policy(1, reserve_after=0))
    machine.add(Need(gpus=2))
    small = machine.add(Need(gpus=1))
    assert machine.step() == [small]


def test_only_a_job_that_ends_in_time_may_use_kept_cards():
    machine = Machine([0, 0], Policy(1, reserve_after=0))
    machine.add(Need(gpus=1, seconds=100))
    machine.step()
    for need in (Need(gpus=2), Need(gpus=1), Need(gpus=1, seconds=101)):
        machine.add(need)
    in_time = machine.add(Need(gpus=1, seconds=100))
    assert machine.step() == [in_time]


def test_cards_freed_together_go_to_an_overdue_wide_job_but_not_past_a_priority():
    for priority, expected in ((0, [3]), (1, [1, 2])):
        machine = Machine([0, 0], Policy(1, reserve_after=5))
        for need in (Need(gpus=1), Need(gpus=1)):
            machine.add(need, priority)
        machine.add(Need(gpus=2))
        machine.now = 5
        assert machine.step() == expected


def test_an_overdue_job_that_waits_for_something_else_does_not_use_up_the_reservation():
    machine = Machine([0, 0, 0], Policy(1, reserve_after=0))
    for need in (Need(slots=1), Need(gpus=1, gpu_ids=("0",)), Need(gpus=1)):
        machine.add(need)
    machine.step()
    for need in (Need(slots=1), Need(gpus=1, gpu_ids=("0",)), Need(gpus=2), Need(gpus=1)):
        machine.add(need)
    assert machine.step() == []
