"""Work that every queue can do. Each function returns seconds."""

import fcntl
import itertools
import time
from statistics import median

from benchmarks.queues import until


def _stamps(path, count):
    until(lambda: path.exists() and len(path.read_text().split()) >= count)
    return [float(word) for word in path.read_text().split()]


def one_add(queue, scale):
    job = queue.script("job", "true")
    return median(queue.run(*queue.add, job) for _ in range(scale(40)))


def add_to_start(queue, scale):
    job, delays = queue.script("job", "echo $EPOCHREALTIME >> started"), []
    for count in range(1, scale(20) + 1):
        began = time.time()
        queue.run(*queue.add, job)
        delays.append(_stamps(queue.directory / "started", count)[-1] - began)
        time.sleep(0.05 + 0.03 * (count % 7))  # So as not to fall in step with a polling loop.
    return median(delays)


def end_to_next_start(queue, scale):
    stamp = "echo $EPOCHREALTIME >> stamps"
    job = queue.script("job", f"{stamp}; flock -s gate sleep 0.$((RANDOM % 3 + 1)); {stamp}")
    jobs = scale(10) + 1
    with open(queue.directory / "gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        for number in range(jobs):
            queue.add_in_turn(job, number == 0)
    stamps = _stamps(queue.directory / "stamps", 2 * jobs)
    return median([after - before for before, after in itertools.pairwise(stamps)][1::2])


def shell_loop(queue, scale):
    job, jobs = queue.script("job", "echo 1 >> done"), scale(100)
    began = time.perf_counter()
    queue.run("bash", "-ec", f"for i in {{1..{jobs}}}; do {' '.join(queue.add)} {job}; done")
    _stamps(queue.directory / "done", jobs)
    return time.perf_counter() - began


def list_queued(queue, scale):
    job = queue.script("job", "sleep 3600")
    for number in range(scale(500)):
        queue.add_in_turn(job, number == 0)
    return median(queue.run(*queue.list) for _ in range(scale(10)))


# The label, the work, and the slots that it runs with.
ROWS = [
    ("One add", one_add, 2),
    ("From add to the job's start", add_to_start, 2),
    ("From one job's end to the next one's start", end_to_next_start, 1),
    ("100 short jobs from a shell loop, until all are done", shell_loop, 2),
    ("Listing 500 queued jobs", list_queued, 1),
]
