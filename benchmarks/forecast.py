"""How far off the forecast is, once a tenth of a simulated sweep has finished.

That moment is written into a real index, and read by the code that `list` uses. No job prints its
progress or has a time limit, so only the other members' times are known.
"""

import random
import tempfile
import time

from benchmarks import simulation
from tsq.client.read.forecast import Forecast, Progress
from tsq.core.gpu.cards import Card
from tsq.core.job.record import Ended, Launch, Outcome, Running, Task
from tsq.core.units import HOUR
from tsq.home.paths import Home
from tsq.index import facts
from tsq.index.writer import Writer

CASES = {
    "600 jobs of 5 minutes to 2 hours": (600, simulation.log_uniform),
    "60 such jobs": (60, simulation.log_uniform),
    "60 jobs within about 25% of an hour": (
        60,
        lambda chance: HOUR * chance.lognormvariate(0, 0.25),
    ),
}


def _store(index, need, starts, ends, moment):
    """Returns the jobs that run."""
    zero, task = time.time() - moment, Task(["train"], "/", "", gpus=need.gpus, vram=need.vram)
    cards = [Card(f"GPU-{n}", n, memory_total=simulation.MEMORY) for n in range(simulation.CARDS)]
    index.set_fact(facts.CARDS, cards)
    shared = {"batch": 0, "state": "queued", "sweep": "s", "priority": 0, "created_at": zero}
    index.insert(((job, None, task) for job in range(len(starts))), len(starts), **shared)
    for job, ((start, cards), end) in enumerate(zip(starts, ends, strict=True)):
        if start <= moment:
            launch = Launch(zero + start, "", "", gpu_uuids=[f"GPU-{n}" for n in cards])
            ended = Ended(Outcome("succeeded", zero + end, elapsed=end - start), launch)
            record = index.job(job)
            index.save(record, record._replace(phase=ended if end <= moment else Running(launch)))
    return [Progress(job, moment - starts[job.id][0], None) for job in index.running()]


def error(seed, size, spread):
    """As a share of the time that was really left."""
    chance = random.Random(seed)
    need = chance.choices(*zip(*simulation.MIX.items(), strict=True))[0]
    seconds = [spread(chance) for _ in range(size)]
    starts = simulation.run([need] * size, seconds)
    ends = [start + taken for (start, _), taken in zip(starts, seconds, strict=True)]
    moment = sorted(ends)[size // 10 - 1]
    with tempfile.TemporaryDirectory() as place:
        index = Writer(Home(place))
        with index.atomic():
            running = _store(index, need, starts, ends, moment)
        expected = Forecast(index, running, is_stalled=False).end().end - time.time()
        index.close()
    return abs(expected / (max(ends) - moment) - 1)
