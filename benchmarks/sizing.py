"""`--vram auto` on 8 cards, placed by the real scheduler and sized by the real rules.

A job that needs more than it was given runs out of memory after a minute, as if its card were
full. Any other reaches its peak in a minute. Jobs that share a card do not slow each other.
"""

import bisect
import heapq
import random

from benchmarks import simulation
from tests.support.server import MEMORY, Server
from tsq.core.job import retries
from tsq.core.job.record import Outcome, Task
from tsq.core.schedule.needs import Need
from tsq.core.schedule.peaks import learn, memory_needed
from tsq.core.schedule.scheduler import Waiting
from tsq.core.settings import GpuSettings
from tsq.core.units import GIB, MINUTE

STEADY_AT = MINUTE + GpuSettings().steady_after
OOM = Outcome("failed", 0, "cuda_oom")


def _start_what_fits(server, peaks):
    """The lines are sized for one turn, as the daemon does it."""
    lines = server.lines[0]
    lines.update({need.sized(peaks, server.cards): lines.pop(need) for need in list(lines)})
    starts = server.cycle(0).starts
    lines.update({Need.from_key(need.key): lines.pop(need) for need in list(lines)})
    return starts


def run(sizes, seconds, task):
    """Returns when all have succeeded, and how many attempts were repeated."""
    server, peaks, events, repeats = Server(simulation.CARDS), {}, [], 0
    jobs = {server.add(0, Need.of(task, 0)): each for each in zip(sizes, seconds, strict=True)}
    tasks = dict.fromkeys(jobs, task)
    while jobs:
        for job, need, _ in _start_what_fits(server, peaks):
            size, length = jobs[job]
            if size > (need.vram or MEMORY):
                heapq.heappush(events, (server.now + MINUTE, "fails", job))
                continue
            heapq.heappush(events, (server.now + length, "succeeds", job))
            if need.family:
                heapq.heappush(events, (server.now + STEADY_AT, "is steady", job))
        moment, what, job = heapq.heappop(events)
        server.advance(moment)
        need = (running := server.running.pop(job)).need
        if what == "fails":
            tasks[job] = retries.with_more_room(
                tasks[job]._replace(vram=need.vram), OOM, server.cards
            )
            bisect.insort(server.lines[0][Need.of(tasks[job], 0)], Waiting((0, job), job, moment))
            peaks[need.family] = learn(
                peaks[need.family], memory_needed(OOM, need.vram), is_final=False
            )
            repeats += 1
        elif what == "is steady":
            peaks[need.family] = learn(peaks.get(need.family), jobs[job][0], is_final=True)
            sized = need if need.vram else need.sized(peaks, server.cards)
            server.running[job] = running._replace(need=sized)
        else:
            del jobs[job]
    return server.now, repeats


AUTO = Task(["train"], "/", "", gpus=1, vram_auto=True)


def excess(seed, jobs):
    """Over a sweep that was given exactly its largest peak. Its jobs are within 2% of one size."""
    chance = random.Random(seed)
    size = chance.uniform(2, 7) * GIB
    sizes = [int(size * chance.uniform(0.98, 1)) for _ in range(jobs)]
    seconds = [simulation.log_uniform(chance) for _ in sizes]
    ideal = AUTO._replace(vram_auto=False, vram=max(sizes))
    return run(sizes, seconds, AUTO)[0] / run(sizes, seconds, ideal)[0] - 1


def repeats(seed, jobs):
    """In a sweep from 2G to 20G, with the small ones first."""
    chance = random.Random(seed)
    sizes = sorted(chance.choice([2, 4, 10, 20]) * GIB for _ in range(jobs))
    return run(sizes, [simulation.log_uniform(chance) for _ in sizes], AUTO)[1]
