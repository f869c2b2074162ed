"""What the users in the chaos test do until `over` is set, and what must then be true of it."""

import contextlib
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

from tests.support.harness import until
from tsq import Executor, TsqError
from tsq.index.opening import open_to_read
from tsq.index.schema import UNFOLDED

SEED = int(os.environ.get("TSQ_CHAOS_SEED", 1))
BACKLOG, BULK, SAMPLES, CALLS, CHUNK = 30, 2500, 9, 8, 4
LONGEST_WAIT = 600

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


# Its shell exits at once, and its work goes on.
BACKGROUND_JOB = """
echo {key} >> started
(while [ -n "$(cat /proc/$$/cmdline)" ]; do :; done 2> /dev/null
 for ((n = 0; n < 50000; n++)); do :; done; echo {key} >> worked; exit {code}) &
"""


def submit(queue, over, acknowledged):
    chance = random.Random(f"{SEED} {queue.home.name} {queue.home.parent.name == 'nobody'}")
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
    """It is read without tsq's client, which would take over from an older daemon."""
    sql = "SELECT sum(jobs) FROM tallies WHERE fold = ? AND state = 'queued'"
    with contextlib.closing(open_to_read(queue.queue.home.index)[0]) as index:
        return index.execute(sql, [UNFOLDED]).fetchone()[0] or 0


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


def see_through(tsq, number):
    """Retries a job until it is not lost. The delays of many `--retries` would take too long."""
    while (job := tsq.queue.wait(number, timeout=LONGEST_WAIT)).state in ("lost", "skipped"):
        tsq("retry", number, status=None)
    assert job.state == "succeeded", job
    return job


def work_in_the_background(tsq, over):
    """Returns how many jobs were not lost. Each ends only with its work, and as that does."""
    added = checked = 0
    while not (checked and over.is_set()):
        key, code = f"background{added}", added % 2 * 3
        line = BACKGROUND_JOB.format(key=key, code=code)
        number = insist(tsq, "add", "--once", "-G", 0, "-N", 0, "-n", key, "--shell", line).stdout
        job = tsq.queue.wait(int(number), timeout=LONGEST_WAIT)
        if job.state != "lost":
            assert (job.exit_code, key in Path("worked").read_text().split()) == (code, True), job
            checked += 1
        added += 1
        over.wait(1)
    return checked


def call_in_chunks(tsq, over):
    """Returns how many calls it made. Only one that an attempt's end cuts off is repeated."""
    calls, witness = 0, os.path.abspath("called")

    def square(x):
        with open(witness, "a") as file:
            file.write(f"{x}\n")
        time.sleep(0.1)
        return x * x

    while not (calls and over.is_set()):
        numbers, name = range(calls, calls + CALLS), f"chunks{calls}-"
        pool = Executor(gpus=0, slots=0, retries=1, name=name, once=True)
        futures = submit_for_certain(pool, square, numbers)
        for x, future in zip(numbers, futures, strict=True):
            error = future.exception(LONGEST_WAIT)
            assert error.job.state == "lost" if error else future.result() == x * x
        jobs = [see_through(tsq, number) for number in tsq.queue.select(f"{name}*")]
        assert [value for job in jobs for value in tsq.queue.value(job)] == [x * x for x in numbers]
        made = [x for x in map(int, Path(witness).read_text().split()) if x in numbers]
        assert CALLS <= len(made) <= CALLS + sum(job.attempt - 1 for job in jobs), jobs
        calls += CALLS
        over.wait(2)
    return calls


def submit_for_certain(pool, function, numbers):
    def try_once():
        with contextlib.suppress(TsqError):
            return pool.submit_each(function, numbers, chunksize=CHUNK)

    return until(try_once, LONGEST_WAIT)


def run_from_snapshots(tsq, over):
    """Returns how many pairs of jobs it ran. The second reads what the first has written."""
    tree, pairs = Path("tree").absolute(), 0
    subprocess.run(
        f"git init -q {tree}; cd {tree}; touch code; git add code", shell=True, check=True
    )
    train = "mkdir -p runs/a; cp code part; sleep 0.2; mv part runs/a/model; cp code last"
    evaluate = "cat runs/a/model last > score"
    while not (pairs and over.is_set()):
        (tree / "code").write_text(version := f"version {pairs}\n")
        options = ["--once", "--snapshot", "-G", 0, "-N", 0, "--retries", 1]
        options += ["-n", f"pair{pairs}", "-e", f"PAIR={pairs}", "--cwd", tree]
        first = int(insist(tsq, "add", *options, "--hold", "--shell", train).stdout)
        second = int(insist(tsq, "add", *options, "--after", first, "--shell", evaluate).stdout)
        (tree / "code").write_text("edited")
        while tsq.job(first).state == "held":
            tsq("release", first, status=None)
        for number in (first, second):
            see_through(tsq, number)
            attempts = tsq.queue.show(number)["attempts"]
            assert not [each for each in attempts if each["state"] == "failed"], attempts
        names = ("code", "runs/a/model", "last", "score")
        assert [(tree / name).read_text() for name in names] == [
            "edited",
            version,
            version,
            version * 2,
        ]
        if tsq.job(first).attempt == tsq.job(second).attempt == 1:
            assert sorted(os.listdir(tree)) == [".git", "code", "last", "runs", "score"]
        shutil.rmtree(tree / "runs")
        for leftover in set(tree.iterdir()) - {tree / "code", tree / ".git"}:
            leftover.unlink()
        pairs += 1
        over.wait(2)
    return pairs


def requeue(tsq, over):
    chance, requeues = random.Random(SEED), 0
    while not over.is_set():
        with contextlib.suppress(TsqError, IndexError):
            tsq.queue.requeue(chance.choice(tsq.queue.ids(state="running")))
            requeues += 1
        over.wait(chance.uniform(0, 0.8))
    return requeues


def check(queue, acknowledged, starts):
    """Returns how its jobs ended, and how the attempts before their last did."""
    everything, ends = queue.queue.list(), Counter()
    for job in (each for each in everything if not each.name):  # Servers and their clients.
        is_for_its_server = job.cause == "server_lost" or job.state == "skipped"
        assert job.state in ("succeeded", "lost") or is_for_its_server, job
    jobs = {job.id: job for job in everything if (job.name or "").startswith("k")}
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
