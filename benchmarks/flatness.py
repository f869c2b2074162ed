"""What must not grow with the work. Each function yields a label, a result and a target."""

import itertools
import os
import subprocess
import sys
import time
from statistics import median
from string import ascii_lowercase

from benchmarks.queues import Tsq, simulated_gpus, until
from benchmarks.targets import against_python, cpu_seconds
from tsq import Queue
from tsq.client.requests import ask
from tsq.core.units import MIB
from tsq.home.paths import Home
from tsq.protocol import verbs

# Each command, after what makes it do its work again.
_EVERYDAY = {
    "show 1": None,
    "log 1": None,
    "wait 1": None,
    "kill 3": "retry 3",
    "retry 4": "kill 4",
    "hold 5": "release 5",
    "edit 5 -p 1": None,
    "pause": "resume",
    "results": None,
    "report": None,
    "gpus": None,
}


def everyday(scale):
    with simulated_gpus(2) as variables, Tsq(slots=1, **variables) as queue:
        queue.run(*queue.add, "-G", "1", "echo", "loss=1")
        queue.run("tsq", "wait", "1")
        queue.run(*queue.add, "-G", "1", "-N", "1", "sleep", "3600")
        for _ in range(3):
            queue.run(*queue.add, "true")
        queue.run("tsq", "kill", "3")
        for line, before in _EVERYDAY.items():
            result = against_python(queue, scale, "tsq", *line.split(), before=before)
            yield f"`tsq {line.split()[0]}`", result, "4 x"


# It logs a point to a CSV every so many seconds.
_TRAINER = """
import itertools, sys, time
with open(f"metrics-{sys.argv[1]}.csv", "w", buffering=1) as file:
    print("step,loss", file=file)
    for step in itertools.count():
        print(f"{step},0.5", file=file)
        time.sleep(float(sys.argv[2]))
"""


def _share_of_a_core(queue, scale):
    time.sleep(scale(3000) / 100)
    ours, seconds = queue.processes("tsq-daemon", "tsq-launcher", "tsq-runner"), scale(4000) / 100
    began = cpu_seconds(ours)
    time.sleep(seconds)
    return f"{(cpu_seconds(ours) - began) / seconds:.1%} of a core"


def _start_trainers(queue, jobs, pause):
    (queue.directory / "train.py").write_text(_TRAINER)
    command = sys.executable, "train.py", "{n}", pause
    queue.run(*queue.add, "-N", "0", "--param", f"n=1..{jobs}", *command)
    api = Queue(queue.env["TSQ_HOME"])
    for job in range(1, jobs + 1):
        until(lambda job=job: api.job(job).metrics)


def watching(scale):
    with Tsq() as queue:
        _start_trainers(queue, scale(100), pause=3600)
        label = "Watching 100 sleeping jobs, each with a tracker's file"
        yield label, _share_of_a_core(queue, scale), "2%"
        for _ in range(scale(2000)):
            queue.spawn("sleep", "3600")
        yield "The same beside 2,000 other processes", _share_of_a_core(queue, scale), "2%"
    with Tsq() as queue:
        _start_trainers(queue, scale(100), pause=10)
        yield "The same if each logs a point every 10 s", _share_of_a_core(queue, scale), "None"


def _longest_add_during(queue, words):
    change, waits = queue.spawn("tsq", *words), []
    while not waits or change.poll() is None:
        waits.append(queue.run(*queue.add, "--hold", "true"))
    assert not change.wait()
    return max(waits)


def bulk_changes(scale):
    lines = ["hold s", "release s", "edit s --timeout 1h", "kill s", "retry s", "kill s"]
    changes = [*map(str.split, lines), ["clean", "--all"]]
    with Tsq() as queue:
        queue.run("tsq", "pause")
        adding = queue.add_many(scale(100_000), "-n", "s")
        times = {words[0]: queue.run("tsq", *words) for words in changes}
        for name, seconds in times.items():
            result = f"{seconds:.2f} s, {seconds / adding:.2f} x adding them"
            yield f"`{name}` of 100,000 jobs", result, "0.5 x"
        queue.add_many(scale(100_000), "-n", "s")
        longest = max(_longest_add_during(queue, words) for words in changes)
        yield "Another client's `add` during those, at worst", f"{longest:.2f} s", "1 s"
        queue.add_many(scale(100_000), "-n", "s")
        seconds = queue.run("tsq", "edit", "s", "--", "echo", "edited")
        result = f"{seconds:.2f} s, {seconds / adding:.2f} x adding them"
        yield "Editing the command of 100,000 jobs", result, "none"


def _cycle(queue, scale):
    """From a request's being sent until it is answered, which is after a whole cycle."""
    home, times = Home(queue.env["TSQ_HOME"]), []
    for _ in range(scale(200)):
        time.sleep(0.01)
        began = time.perf_counter()
        ask(home, verbs.PING({}))
        times.append(time.perf_counter() - began)
    return median(times)


def many_lines(scale):
    kinds = {
        None: lambda _: {"vram": "8G", "timeout": 3600},
        "--timeout": lambda n: {"vram": "8G", "timeout": 3600 + n},
        "--vram": lambda n: {"vram": f"{8000 + n}M", "timeout": 3600},
    }
    for flag, options in kinds.items():
        with simulated_gpus(8) as variables, Tsq(**variables) as queue:
            queue.add_sleepers(8, "-G", "1")
            api = Queue(queue.env["TSQ_HOME"])
            for number in range(scale(2000)):
                api.submit(["true"], options(number * 7919 % 2000))
            seconds = _cycle(queue, scale)
        if flag is None:
            uniform = seconds
            continue
        result = f"{seconds * 1000:.1f} ms, {seconds / uniform:.1f} x a uniform queue's"
        yield f"A cycle with 2,000 waiting jobs that differ in `{flag}`", result, "3 x"


def _drain_a_file(scale, *options):
    """Returns how many of a long file's jobs run in a second, and the longest add meanwhile."""
    with simulated_gpus(4) as variables, Tsq(**variables) as queue:
        names = ("".join(letters) for letters in itertools.product(ascii_lowercase, repeat=4))
        lines = [f"true {name}.jpg\n" for name in itertools.islice(names, scale(20_000))]
        (queue.directory / "jobs").write_text("".join(lines))
        queue.run(*queue.add, *options, "--from", "jobs")
        began, adds = time.monotonic(), []
        for _ in range(scale(20)):
            time.sleep(0.5)
            adds.append(queue.run(*queue.add, "--hold", "true"))
        started = len(os.listdir(queue.directory / "queue/jobs"))
        return started / (time.monotonic() - began), max(adds)


def many_files(scale):
    whole, _ = _drain_a_file(scale, "-G", "1")
    auto, longest_add = _drain_a_file(scale, "--vram", "auto")
    result = f"{auto:.0f} jobs/s, {auto / whole:.2f} x the speed with `-G 1`"
    yield "Draining 20,000 lines with `--vram auto`", result, "0.5 x or more"
    yield "An `add` meanwhile, at worst", f"{longest_add:.2f} s", "0.3 s"


def _peak_memory(queue, *argv):
    """By way of a small process, since a child's peak starts from its parent's."""
    source = """import os, sys
_, _, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss, file=sys.stderr)"""
    done = subprocess.run(
        [sys.executable, "-c", source, *argv], env=queue.env, stdout=subprocess.DEVNULL, stderr=-1
    )
    return int(done.stderr.split()[-1]) * 1024


def long_listing(scale):
    with Tsq() as queue:
        queue.add_many(scale(100_000), "--hold")
        peak = _peak_memory(queue, "tsq", "list", "--json")
        yield "`list --json` of 100,000 jobs", f"{peak / MIB:.0f} MiB", "80 MiB"
