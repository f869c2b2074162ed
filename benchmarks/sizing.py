"""`--vram auto` on 8 cards, placed by the real scheduler and sized by the real rules.

A job that needs more than it was given runs out of memory after a minute, as if its card were
full. Jobs that share a card do not slow each other, and are never seen to be steady.
"""

import heapq
import random

from benchmarks import simulation
from tests.support.server import MEMORY, Server
from tsq.core.job import retries
from tsq.core.job.record import Outcome, Task
from tsq.core.schedule.needs import Need
from tsq.core.schedule.peaks import learn
from tsq.core.units import GIB, MINUTE

OOM = Outcome("failed", 0, "cuda_oom")


def run(sizes, seconds, task):
    """Returns when all have succeeded, and how many attempts were repeated."""
    server, peaks, ends, repeats = Server(simulation.CARDS), {}, [], 0
    jobs = {
        server.add(0, Need.of(task, 0)): (task, *each) for each in zip(sizes, seconds, strict=True)
    }
    while jobs:
        lines = server.lines[0]
        sized = {need.sized(peaks, server.cards): lines.pop(need) for need in list(lines)}
        lines.update(sized)
        for job, need, _ in server.turn(0).starts:
            fits = jobs[job][1] <= (need.vram or MEMORY)
            heapq.heappush(ends, (server.now + (jobs[job][2] if fits else MINUTE), job, fits))
        lines.update({Need.from_key(need.key): lines.pop(need) for need in list(lines)})
        moment, job, fits = heapq.heappop(ends)
        server.advance(moment)
        need, (its_task, size, length) = server.running.pop(job).need, jobs.pop(job)
        if fits and need.family:
            peaks[need.family] = learn(peaks.get(need.family), size, is_final=True)
        elif not fits:
            more = retries.with_more_room(its_task._replace(vram=need.vram), OOM, server.cards)
            jobs[server.add(0, Need.of(more, 0))], repeats = (more, size, length), repeats + 1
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
