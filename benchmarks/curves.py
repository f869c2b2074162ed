"""What curves cost: to keep, to search and to draw."""

import json
import os
import subprocess
import sys
import time
from statistics import median

from benchmarks.queues import Tsq, until
from tsq.core.units import MIB
from tsq.home.programs import python_path

# Its accuracy is noise, with one peak at a step that is the job's own.
NOISY = r"""awk -v n="$1" -v steps="$2" 'BEGIN {
    srand(n)
    for (step = 1; step <= steps; step++)
        printf "step %d loss=%.4f val_acc=%.4f\n", step, rand(), step == n ? 0.99 : rand() * 0.9
}'"""
# Real steps are longer, and few open a file.
STEPS = """
import json, time
began = time.process_time()
for _ in range(2000):
    json.loads(json.dumps(list(range(2000))))
    open("/proc/self/stat").close()
print(time.process_time() - began)
"""


def _best_steps(queue):
    words = "tsq", "results", "--max", "val_acc", "--at-best", "--json"
    rows = json.loads(subprocess.check_output(words, env=queue.env))
    return {int(row["params"]["n"]): row["step"] for row in rows}


def many_curves(scale):
    runs, points = scale(1000), 10_000
    with Tsq(slots=2) as queue:
        script = queue.script("train", NOISY)
        queue.run(*queue.add, "--param", f"n=1..{runs}", script, "{n}", points)
        queue.run("tsq", "wait")
        assert _best_steps(queue) == {n: n for n in range(1, runs + 1)}
        for label, words in (
            ("The best step of 1,000 runs of 10,000 points", "results --max val_acc --at-best"),
            ("A plot of 20 of them", f"plot 1-{min(20, runs)} --metric val_acc"),
        ):
            seconds = median(queue.run("tsq", *words.split()) for _ in range(scale(7)))
            yield label, f"{seconds:.2f} s", "1 s"


def long_curves(scale):
    steps, sizes = scale(5_000_000), []
    with Tsq() as queue:
        line = f"{queue.script('train', NOISY)} 77 {steps}; touch done; sleep 600"
        queue.run(*queue.add, "--param", "n=77", "sh", "-c", line, "{n}")
        runner = until(lambda: queue.processes("tsq-runner"))[0]  # Any other is its own child.
        while not (sizes and (queue.directory / "done").exists()):
            sizes.append(runner.memory_info().rss / MIB)
            time.sleep(0.05)
        queue.run("tsq", "kill", "1")
        until(lambda: list(queue.directory.glob("queue/jobs/1/1/result.json")))
        assert _best_steps(queue) == {77: 77}
        stored = (queue.directory / "queue/jobs/1/1/curves").stat().st_size / MIB
        early = max(sizes[: len(sizes) // 4 + 1])
        result = f"{early:.0f} MiB in the first quarter, {max(sizes):.0f} MiB at most"
        yield "A runner over 10 million points", f"{result}; {stored:.1f} MiB stored", "Flat"


def _in_turns(queue, source, rounds):
    """Returns the wall time and the output of a Python, with the hook and then without."""
    attempt = queue.directory / "queue/jobs/1/1"
    attempt.mkdir(parents=True, exist_ok=True)
    hook = {"PYTHONPATH": os.pathsep.join(python_path()), "TSQ_TRACK": f"{attempt}/writes"}

    def run(variables):
        began = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", source], env=queue.env | variables)
        return time.perf_counter() - began, output

    return [(run(hook), run({})) for _ in range(rounds)]


def hook(scale):
    with Tsq() as queue:
        starts = _in_turns(queue, "pass", scale(200))
        more = median(hooked - bare for (hooked, _), (bare, _) in starts)
        yield "The hook, at a Python's start", f"{more * 1000:.1f} ms", "3 ms"
        runs = _in_turns(queue, STEPS, scale(20))
        hooked, bare = (min(float(each[1]) for each in side) for side in zip(*runs, strict=True))
        result = f"{(hooked - bare) / 2000 * 1e6:.1f} µs, or {hooked / bare - 1:.1%}"
        yield f"The hook, in a step of {bare / 2:.1f} ms that opens a file", result, "1%"
