"""Seven users on 8 cards for ten days.

A queue acts at once when its own job ends, and otherwise only at its next poll.
"""

import heapq
import math
import random
from collections import Counter, deque

from benchmarks import simulation
from tests.support.server import Server
from tsq.core.schedule.needs import Need
from tsq.core.settings import GpuSettings
from tsq.core.units import GIB, HOUR, MINUTE

POLL = GpuSettings().poll
ONE, TWO, FOUR = Need(1), Need(2), Need(4)
# Each has a backlog of so many jobs, of these sizes, which take from and to so long.
BACKLOGGED = {
    "short jobs": (200, [ONE], 5 * MINUTE, 20 * MINUTE),
    "long jobs": (20, [ONE], HOUR, 4 * HOUR),
    "one- and two-card jobs": (50, [ONE, ONE, TWO], 5 * MINUTE, 2 * HOUR),
    "four-card jobs": (10, [FOUR], 30 * MINUTE, 2 * HOUR),
    "shared jobs": (100, [Need(1, 6 * GIB), Need(1, 12 * GIB)], 5 * MINUTE, 20 * MINUTE),
}
OCCASIONAL = len(BACKLOGGED)  # Adds one job every few hours.
FILLER = OCCASIONAL + 1  # Has a backlog of preemptible jobs.
HABITS = [
    *BACKLOGGED.values(),
    (0, [ONE], 5 * MINUTE, HOUR),
    (16, [ONE._replace(preemptible=True)], HOUR, 4 * HOUR),
]
SECONDS_TO_SAVE = 20


def _length(chance, least, most):
    return math.exp(chance.uniform(math.log(least), math.log(most)))


def _idle_in_one_queue(started):
    """The same jobs in the same order, with the same backlog, until the last has been added."""
    server, coming, seconds, ends, busy = Server(simulation.CARDS), deque(started), {}, [], 0
    backlog = sum(each[0] for each in BACKLOGGED.values())
    while coming:
        while coming and sum(map(len, server.lines[0].values())) < backlog:
            need, length = coming.popleft()
            seconds[server.add(0, need)] = length
        for job, _, _ in server.cycle(0).starts:
            heapq.heappush(ends, (server.now + seconds[job], job))
        end, job = heapq.heappop(ends)
        busy += server.held(0) * (end - server.now)
        server.advance(end)
        del server.running[job]
    return 1 - busy / (simulation.CARDS * server.now)


def run(seed, duration):
    """Each backlogged user's part of an equal share, and the parts of all card time that were idle.

    Those are: in all; apart from the preemptible jobs; and in one queue with the ordinary jobs.
    """
    chance, server = random.Random(seed), Server(simulation.CARDS)
    seconds, started, used = {}, [], Counter()
    phases = [chance.uniform(0, POLL) for _ in HABITS]

    def add(uid):
        _, needs, *lengths = HABITS[uid]
        seconds[server.add(uid, chance.choice(needs))] = _length(chance, *lengths)

    for uid, (backlog, _, least, most) in enumerate(HABITS):
        server.usual_seconds[uid] = math.sqrt(least * most)  # The median.
        for _ in range(backlog):
            add(uid)
        server.publish(uid)
    events = [(0, "turn", 0), (0, "add", OCCASIONAL)]
    polls, stopping = set(), set()
    while server.now < duration:
        moment, what, who = heapq.heappop(events)
        if what == "end" and who not in server.running:  # It was preempted.
            continue
        for job in server.running.values():
            used[job.uid] += job.share * len(job.cards) * (moment - server.now)
        server.advance(moment)
        for uid, posted in server.notices.items():
            server.notices[uid] = posted._replace(mean=round(server.means[uid], 3))
        if what == "add":
            add(who)
            heapq.heappush(events, (moment + chance.expovariate(1 / (3 * HOUR)), "add", who))
        elif what == "end":
            who = server.running.pop(who).uid
        polls.discard((moment, who))
        plan = server.cycle(who)
        for job in set(plan.preempt) - stopping:
            stopping.add(job)
            heapq.heappush(events, (moment + SECONDS_TO_SAVE, "end", job))
        for job, need, _ in plan.starts:
            heapq.heappush(events, (moment + seconds[job], "end", job))
            if who != FILLER:
                started.append((need, seconds[job]))
            if who != OCCASIONAL:
                add(who)
        has_news = plan.starts or what != "turn" or not moment
        for uid, phase in enumerate(phases) if has_news else ():
            at = phase + POLL * (math.floor((moment - phase) / POLL + 1e-6) + 1)
            if (at, uid) not in polls:
                polls.add((at, uid))
                heapq.heappush(events, (at, "turn", uid))
    total = simulation.CARDS * server.now
    equal = sum(used[uid] for uid in range(OCCASIONAL)) / OCCASIONAL
    shares = {name: used[uid] / equal for uid, name in enumerate(BACKLOGGED)}
    idle = 1 - used.total() / total
    return shares, idle, idle + used[FILLER] / total, _idle_in_one_queue(started)
