"""Kills daemons, runners and their helpers at random under load, then checks the promises.

Two Unix users share the cards. One also requeues jobs at random, runs servers with their clients,
runs guided searches, and changes large sweeps.
TSQ_CHAOS_KILLS, TSQ_CHAOS_PAUSE and TSQ_CHAOS_SEED make it longer, fiercer or different.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support.harness import ROOT, name_of, until
from tests.support.killer import WEIGHTS
from tsq import TsqError
from tsq.client.index import read_index
from tsq.index.schema import UNFOLDED
from tsq.linux import tree

USUAL_KILLS = 30
KILLS = int(os.environ.get("TSQ_CHAOS_KILLS", USUAL_KILLS))
SEED = int(os.environ.get("TSQ_CHAOS_SEED", 1))
PAUSE = float(os.environ.get("TSQ_CHAOS_PAUSE", 0.4))
BACKLOG, BULK, SAMPLES = 30, 2500, 9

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


def reap(killer):
    """The orphans that this process has adopted, which would slow every look at /proc."""
    for child in psutil.Process().children():
        is_ours = name_of(child) == "tsq" or child.pid == killer.pid  # Popen waits for those.
        if not (is_ours or tree.is_alive(child)):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)


def submit(queue, over, acknowledged):
    chance = random.Random(f"{SEED} {queue.home.parent.name == 'nobody'}")
    while not over.is_set():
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
        while not over.is_set() and backlog(queue) > BACKLOG and queue.daemon:
            time.sleep(0.1)


def backlog(queue):
    with read_index(queue.queue.home) as index:
        return index.tallies().get(UNFOLDED, {}).get("queued", 0)


def insist(tsq, *words):
    """For a command that may be given twice."""
    return until(lambda: (done := tsq(*words, status=None)).returncode == 0 and done, 600)


def serve(tsq, over):
    """Returns how many servers were released. Each must end by itself."""
    released = 0
    while not (released and over.is_set()):
        options = ["add", "--once", "-G", 0, "-N", 0, "-e", f"ROUND={released}"]
        line = "echo up; sleep 6000"
        server = insist(tsq, *options, "--hold", "--ready", "up", "--shell", line).stdout.strip()
        for client in "ab":
            line = f"sleep 0.3; test $TSQ_SERVER_PORT # {client}"
            insist(tsq, *options, "--needs", server, "--shell", line)
        while tsq.job(server).state == "held":
            tsq("release", server, status=None)
        released += 1
        over.wait(5)
    return released


def change_in_bulk(tsq, over):
    """Whether or not its client lives to hear of it, a change reaches every job or none."""
    chance, changes = random.Random(SEED), 0
    kinds = "SELECT DISTINCT state, json_extract(task, '$.timeout') FROM jobs WHERE sweep = 'bulk'"
    steps = [
        (["hold"], [("held", None)]),
        (["edit", "--timeout", 7], [("held", 7)]),
        (["kill"], [("cancelled", 7)]),
        (["retry"], [("queued", 7)]),
        (["kill"], [("cancelled", 7)]),
        (["rm"], []),
    ]
    insist(tsq, "pause", "--group", "bulk")
    while not (changes and over.is_set()):
        sweep = "--once", "-G", 0, "-n", "bulk", "--group", "bulk", "--param", f"n=1..{BULK}"
        insist(tsq, "add", *sweep, "true", "{n}")
        for words, expected in steps:
            while (before := tsq.sql(kinds)) != expected:
                client = tsq.spawn(*words, "bulk", stdout=subprocess.DEVNULL)
                if chance.random() < 0.3:
                    time.sleep(chance.uniform(0.1, 0.6))
                    client.kill()
                client.communicate()
                insist(tsq, "pause", "--group", "bulk")  # It waits for a change that is under way.
                assert tsq.sql(kinds) in [expected, *[before] * bool(client.returncode)]
            changes += 1
            over.wait(3)
    return changes


def search(tsq, over):
    """Returns the names of its searches. An add whose answer was lost may have been made."""
    names = []
    line = "echo {tsq.id}:{x} >> sampled; for n in $(seq 9); do echo acc={x}; sleep 0.1; done"
    options = "--param", "x=uniform(0,1)", "--samples", SAMPLES, "--search", "tpe", "--stop-early"
    while not (names and over.is_set()):
        names.append(name := f"search{len(names)}")
        while not tsq.queue.ids(name=name):
            words = "-G", 0, "-N", 0, "--max-parallel", 2, "-n", name, "--maximize", "acc"
            tsq("add", *words, *options, "--shell", line, status=None)
            insist(tsq, "pause", "--group", "bulk")  # It waits for an add that is under way.
        while tsq.queue.ids(name, state="queued,running") and not over.wait(0.5):
            pass
    return names


def check_searches(tsq, names):
    starts = Counter(Path("sampled").read_text().split())
    for name in names:
        jobs = tsq.queue.list(name)
        assert len({float(job.params["x"]) for job in jobs}) == len(jobs) == SAMPLES
        for job in jobs:
            history = tsq.queue.show(job.id)["history"]
            asked = sum(each["event"].startswith("asked to stop: ") for each in history)
            assert starts.pop(f"{job.id}:{job.params['x']}", 0) <= job.attempt <= 1 + asked
            assert job.cause in (None, "stopped_early", "runner_died"), job
            assert job.state != "succeeded" or job.metrics == {"acc": float(job.params["x"])}
    assert not starts


def requeue(tsq, over):
    chance = random.Random(SEED)
    while not over.is_set():
        with contextlib.suppress(TsqError, IndexError):
            tsq.queue.requeue(chance.choice(tsq.queue.ids(state="running")))
        over.wait(chance.uniform(0, 0.8))


def was_any_requeued(tsq):
    """Servers, their clients and searches do not count."""
    return tsq.sql(
        "SELECT 1 FROM attempts JOIN jobs ON id = job "
        "WHERE name GLOB 'k*' AND json_extract(attempts.outcome, '$.cause') = 'requeued'"
    )


def unfinished(queues):
    jobs = (job for each in queues for job in each.queue.list(state="queued,running"))
    return [f"{job!r}: {job.reason}" for job in jobs]


def check(queue, acknowledged, starts):
    """Returns how its jobs ended, and how the attempts before their last did."""
    everything, ends = queue.queue.list(), Counter()
    for job in (each for each in everything if not each.name):  # Servers and their clients.
        is_for_its_server = job.cause == "server_lost" or job.state == "skipped"
        assert job.state in ("succeeded", "lost") or is_for_its_server, job
    jobs = {job.id: job for job in everything if job.name and not job.sweep}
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
    if KILLS > USUAL_KILLS:
        signal.alarm(0)  # A long run may take more than the time that each test has.
    acknowledged = {tsq: {}, share(4, "reserve_after = 5\npreempt_pause = 0\n"): {}}
    for name in ("started", "collided", *(f"card{card}" for card in range(4))):
        Path(name).touch()
        Path(name).chmod(0o666)
    earlier = set(processes())
    for queue in acknowledged:
        queue("slots", 3)
    words = KILLS, PAUSE, SEED, *(each.pid for each in earlier)
    argv = [sys.executable, "-m", "tests.support.killer", *map(str, words)]
    killer, over = subprocess.Popen(argv, cwd=ROOT, stdout=subprocess.PIPE), threading.Event()

    def has_a_user_failed():
        return any(each.done() for each in users)

    def has_all_been_tried():
        return all(acknowledged.values()) and was_any_requeued(tsq)

    with ThreadPoolExecutor(6) as pool:
        users = [pool.submit(submit, queue, over, ids) for queue, ids in acknowledged.items()]
        users += [pool.submit(each, tsq, over) for each in (serve, change_in_bulk, search, requeue)]
        try:
            while killer.poll() is None and not has_a_user_failed():
                time.sleep(1)
                reap(killer)
            # In a short run, chance alone does not see to that.
            until(lambda: has_a_user_failed() or has_all_been_tried(), 180)
        finally:
            over.set()
            killer.terminate()
        _, _, servers, changes, searches, _ = (each.result() for each in users)
    assert killer.wait() == 0
    kills = Counter(json.loads(killer.communicate()[0]))
    for queue in acknowledged:
        queue("daemon", "restart")
    with contextlib.suppress(AssertionError):  # What is left, and why, says more.
        until(lambda: not unfinished(acknowledged), 180)
    assert not unfinished(acknowledged), "\n".join(unfinished(acknowledged))

    starts = Counter(Path("started").read_text().split())
    ends = sum((check(queue, each, starts) for queue, each in acknowledged.items()), Counter())
    check_searches(tsq, searches)
    assert ends["lost"] <= kills["runner"] + kills["launcher"]
    assert not Path("collided").read_text()
    assert kills.keys() == WEIGHTS.keys()
    assert ends["requeued"]
    for queue in acknowledged:
        queue("daemon", "stop")
    until(lambda: not set(processes()) - earlier)
    print(f"\n{kills.total()} kills {dict(kills)}; endings {dict(ends)}")
    print(f"{servers} servers, {len(searches)} searches, {changes} changes of {BULK} jobs each")
