"""Kills daemons, launchers, probes and runners at random under load, then checks the promises.

TSQ_CHAOS_KILLS and TSQ_CHAOS_SEED make it longer, or different.
"""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support.harness import name_of, until
from tsq import TsqError
from tsq.linux import tree

KILLS = int(os.environ.get("TSQ_CHAOS_KILLS", 30))
SEED = int(os.environ.get("TSQ_CHAOS_SEED", 1))
BACKLOG = 30

# The job's own witness: a lock on each card, which its processes hold for as long as they live.
JOB = """
echo {key} >> started
for card in ${{CUDA_VISIBLE_DEVICES//,/ }}; do
    exec {{held}}> card$card; flock -n $held || echo {key} >> collided
done
setsid sleep 600 &
sleep {seconds}; exit {code}
"""


def processes():
    return [each for each in psutil.Process().children(recursive=True) if tree.is_alive(each)]


def reap():
    for child in psutil.Process().children():
        if not tree.is_alive(child) and name_of(child).startswith(("tsq-", "sleep", "bash")):
            os.waitpid(child.pid, os.WNOHANG)


def submit(tsq, is_done, acknowledged):
    chance = random.Random(SEED)
    while not is_done():
        key, code = f"{chance.getrandbits(64):x}", chance.choice([0, 0, 1, 7, 200])
        line = JOB.format(key=key, code=code, seconds=chance.choice([0, 0.05, 0.3, 0.8]))
        try:
            job = tsq.queue.add(line, shell=True, gpus=chance.choice([0, 1, 1, 2]), name=f"k{key}")
            acknowledged[job.id] = key, code
        except TsqError:
            continue  # It may or may not be queued, but it was not promised.
        while not is_done() and len(tsq.queue.ids(state="queued")) > BACKLOG and tsq.daemon:
            time.sleep(0.05)


def test_no_promise_is_broken_by_random_kills(tsq, make_gpus):
    make_gpus(4)
    earlier = set(processes())
    tsq("slots", 3)
    chance, kills, acknowledged = random.Random(SEED), Counter(), {}
    with ThreadPoolExecutor(1) as pool:
        submitter = pool.submit(submit, tsq, lambda: kills.total() >= KILLS, acknowledged)
        while kills.total() < KILLS and not submitter.done():
            time.sleep(chance.uniform(0, 0.4))
            name = chance.choices(["daemon", "runner", "launcher", "probe"], [4, 5, 1, 1])[0]
            if victims := [p for p in set(processes()) - earlier if name_of(p) == f"tsq-{name}"]:
                tree.send([chance.choice(victims)], signal.SIGKILL)
                kills[name] += 1
            reap()
        submitter.result()
    tsq("daemon", "restart")
    tsq.queue.wait(timeout=120)

    jobs = {job.id: job for job in tsq.queue.list()}
    starts = Counter(Path("started").read_text().split())
    assert max(starts.values()) == 1
    assert len({job.name for job in jobs.values()}) == len(jobs)
    for number, (key, code) in acknowledged.items():
        job = jobs[number]
        assert job.name == f"k{key}"
        if job.state == "lost":
            assert (job.cause, job.exit_code) == ("runner_died", None)
        else:
            assert (job.exit_code, starts[key]) == (code, 1), job
    states = Counter(job.state for job in jobs.values())
    assert states["lost"] <= kills["runner"] + kills["launcher"]
    assert not Path("collided").exists()
    assert min(kills["daemon"], kills["runner"]) >= KILLS // 10
    tsq("daemon", "stop")
    until(lambda: not set(processes()) - earlier)
    print(f"\n{kills.total()} kills {dict(kills)}; {len(jobs)} jobs {dict(states)}")
