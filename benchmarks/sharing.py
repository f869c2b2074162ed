"""Five users on 8 cards for ten days.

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
from tsq.core.units import HOUR, MINUTE

POLL = GpuSettings().poll
ONE, TWO, FOUR = Need(1), Need(2), Need(4)
# Each has a backlog of so many jobs, of these sizes, which take from and to so long.
BACKLOGGED = {
    "short jobs": (200, [ONE], 5 * MINUTE, 20 * MINUTE),
    "long jobs": (20, [ONE], HOUR, 4 * HOUR),
    "one- and two-card jobs": (50, [ONE, ONE, TWO], 5 * MINUTE, 2 * HOUR),
    "four-card jobs": (10, [FOUR], 30 * MINUTE, 2 * HOUR),
}
OCCASIONAL = len(BACKLOGGED)  # Adds one job every few hours.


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
    """Each backlogged user's part of an equal share; and the idle shares of card time."""
    chance, server = random.Random(seed), Server(simulation.CARDS)
    seconds, started, used = {}, [], Counter()
    phases = [chance.uniform(0, POLL) for _ in range(OCCASIONAL + 1)]

    def add(uid):
        _, needs, *lengths = [*BACKLOGGED.values(), (0, [ONE], 5 * MINUTE, HOUR)][uid]
        seconds[server.add(uid, chance.choice(needs))] = _length(chance, *lengths)

    for uid, (backlog, *_) in enumerate(BACKLOGGED.values()):
        for _ in range(backlog):
            add(uid)
        server.publish(uid)
    events = [(0, "turn", 0), (0, "add", OCCASIONAL)]
    polls, idle_since, handovers = set(), 0.0, 0.0
    while server.now < duration:
        moment, what, who = heapq.heappop(events)
        for uid in server.lines:
            used[uid] += server.held(uid) * (moment - server.now)
        server.advance(moment)
        for uid, posted in server.notices.items():
            server.notices[uid] = posted._replace(mean=round(server.means[uid], 3))
        if what == "add":
            add(who)
            heapq.heappush(events, (moment + chance.expovariate(1 / (3 * HOUR)), "add", who))
        elif what == "end":
            who, idle_since = server.running.pop(who).uid, moment
        polls.discard((moment, who))
        starts = server.cycle(who).starts
        for job, need, _ in starts:
            heapq.heappush(events, (moment + seconds[job], "end", job))
            started.append((need, seconds[job]))
            handovers += need.gpus * (moment - idle_since) if what == "turn" else 0
            if who != OCCASIONAL:
                add(who)
        for uid, phase in enumerate(phases) if starts or what != "turn" or not moment else ():
            at = phase + POLL * (math.floor((moment - phase) / POLL + 1e-6) + 1)
            if (at, uid) not in polls:
                polls.add((at, uid))
                heapq.heappush(events, (at, "turn", uid))
    total, equal = simulation.CARDS * server.now, (used.total() - used[OCCASIONAL]) / OCCASIONAL
    shares = {name: used[uid] / equal for uid, name in enumerate(BACKLOGGED)}
    gathering = 1 - (used.total() + handovers) / total
    return shares, handovers / total, gathering, _idle_in_one_queue(started)
