"""Kills daemons, launchers, probes and runners at random under load, then checks the promises.

Two Unix users share the cards, and one of them requeues jobs at random.
TSQ_CHAOS_KILLS and TSQ_CHAOS_SEED make it longer, or different.
"""

import contextlib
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
    card=${{card#GPU-fa4e000}}  # It may be given by its UUID.
    exec {{held}}< card${{card::1}}; flock -n $held || echo {key} >> collided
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


def submit(queue, is_done, acknowledged):
    chance = random.Random(f"{SEED} {queue.home.parent.name == 'nobody'}")
    while not is_done():
        key, code = f"{chance.getrandbits(64):x}", chance.choice([0, 0, 1, 7, 200])
        line = JOB.format(key=key, code=code, seconds=chance.choice([0, 0.05, 0.3, 0.8]))
        gpus = chance.choice([0, 1, 1, 2])
        options = [
            "-G",
            gpus,
            "-n",
            f"k{key}",
            *["--preemptible"] * (gpus and chance.random() < 0.2),
        ]
        # Without an id, it may or may not be queued, but it was not promised.
        if number := queue("add", *options, "--shell", line, status=None).stdout:
            acknowledged[int(number)] = key, code
        while not is_done() and len(queue.queue.ids(state="queued")) > BACKLOG and queue.daemon:
            time.sleep(0.05)


def requeue_one(tsq, chance):
    with contextlib.suppress(TsqError, IndexError):
        tsq.queue.requeue(chance.choice(tsq.queue.ids(state="running")))


def check(queue, acknowledged, starts):
    """Returns how its jobs ended, and how the attempts before their last did."""
    jobs, ends = {job.id: job for job in queue.queue.list()}, Counter()
    assert len({job.name for job in jobs.values()}) == len(jobs)
    for job in jobs.values():
        shown = queue.queue.show(job.id)
        asked = sum(each["event"].startswith("asked to stop: ") for each in shown["history"])
        assert starts[job.name[1:]] <= job.attempt <= 1 + asked
        ends.update([job.state, *(each["cause"] for each in shown["attempts"][:-1])])
    for number, (key, code) in acknowledged.items():
        job = jobs[number]
        assert job.name == f"k{key}"
        if job.state == "lost":
            assert (job.cause, job.exit_code) == ("runner_died", None)
        else:
            assert (job.exit_code, starts[key] > 0) == (code, True), job
    return ends


def test_no_promise_is_broken_by_random_kills(tsq, share):
    acknowledged = {tsq: {}, share(4, "reserve_after = 5\n"): {}}
    for name in ("started", "collided", *(f"card{card}" for card in range(4))):
        Path(name).touch()
        Path(name).chmod(0o666)
    earlier = set(processes())
    for queue in acknowledged:
        queue("slots", 3)
    chance, kills = random.Random(SEED), Counter()
    with ThreadPoolExecutor(2) as pool:
        submitters = [
            pool.submit(submit, queue, lambda: kills.total() >= KILLS, promised)
            for queue, promised in acknowledged.items()
        ]
        while kills.total() < KILLS and not any(each.done() for each in submitters):
            time.sleep(chance.uniform(0, 0.4))
            name = chance.choices(["daemon", "runner", "launcher", "probe"], [4, 5, 1, 1])[0]
            if victims := [p for p in set(processes()) - earlier if name_of(p) == f"tsq-{name}"]:
                tree.send([chance.choice(victims)], signal.SIGKILL)
                kills[name] += 1
            if chance.random() < 0.5:
                requeue_one(tsq, chance)
            reap()
        for each in submitters:
            each.result()
    for queue in acknowledged:
        queue("daemon", "restart")
    until(lambda: not any(each.queue.ids(state="queued,running") for each in acknowledged), 180)

    starts = Counter(Path("started").read_text().split())
    ends = sum((check(queue, each, starts) for queue, each in acknowledged.items()), Counter())
    assert ends["lost"] <= kills["runner"] + kills["launcher"]
    assert not Path("collided").read_text()
    assert min(kills["daemon"], kills["runner"]) >= KILLS // 10
    assert ends["requeued"] and all(acknowledged.values())
    for queue in acknowledged:
        queue("daemon", "stop")
    until(lambda: not set(processes()) - earlier)
    print(f"\n{kills.total()} kills {dict(kills)}; endings {dict(ends)}")
