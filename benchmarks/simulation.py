"""A seeded mix of jobs on 8 cards, placed by the real scheduler with its default settings."""

import heapq
import math
import random
from collections import defaultdict, deque

from tsq.core.gpu.cards import Card, Reading
from tsq.core.gpu.occupancy import OtherLeases, Tenant, make_offer
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.scheduler import Waiting, schedule
from tsq.core.settings import GpuSettings
from tsq.core.units import GIB, HOUR, MINUTE

CARDS, MEMORY = 8, 24 * GIB
MIX = {
    Need(gpus=1): 45,
    Need(gpus=2): 15,
    Need(gpus=4): 10,
    Need(gpus=1, vram=6 * GIB): 15,
    Need(gpus=1, vram=12 * GIB): 15,
}


def _offers(running, started):
    tenants = defaultdict(list)
    for _, job, need, cards in running:
        for index in cards:
            tenants[index].append(Tenant(job, need.vram, math.inf, started_at=started[job][0]))
    return [
        make_offer(
            Card(f"GPU-{index}", index, memory_total=MEMORY),
            Reading(index, memory_total=MEMORY, memory_free=MEMORY),
            tenants[index],
            OtherLeases(),
            GpuSettings(),
        )
        for index in range(CARDS)
    ]


def log_uniform(chance):
    """From 5 minutes to 2 hours."""
    return math.exp(chance.uniform(math.log(5 * MINUTE), math.log(2 * HOUR)))


def run(needs, seconds, strictly_in_order=False):
    """All are added at once, and declare no time limit. Gives each job's start and cards."""
    lines = defaultdict(deque)
    for job, need in enumerate(needs):
        lines[need].append(Waiting((0, job), job, 0))
    now, running, policy, started = 0, [], Policy(1, GpuSettings().reserve_after), {}
    while any(lines.values()):
        eligible = {need: line for need, line in lines.items() if line}
        if strictly_in_order and eligible:
            first = min(eligible, key=lambda need: eligible[need][0])
            eligible = {first: [eligible[first][0]]}
        occupants = [Occupant(need, now) for _, _, need, _ in running]
        starts = schedule(eligible, occupants, _offers(running, started), policy, now).starts
        for job, need, offers in starts:
            lines[need].popleft()
            started[job] = now, [offer.card.index for offer in offers]
            heapq.heappush(running, (now + seconds[job], job, need, started[job][1]))
        if not starts:
            now = heapq.heappop(running)[0]
    return [started[job] for job in range(len(needs))]


def excess(seed, jobs, strictly_in_order):
    chance = random.Random(seed)
    needs = chance.choices(list(MIX), list(MIX.values()), k=jobs)
    seconds = [log_uniform(chance) for _ in needs]
    work = sum(
        n.gpus * (n.vram or MEMORY) / MEMORY * s for n, s in zip(needs, seconds, strict=True)
    )
    starts = run(needs, seconds, strictly_in_order)
    end = max(start + taken for (start, _), taken in zip(starts, seconds, strict=True))
    return end / max(work / CARDS, *seconds) - 1
