"""tsq against its own targets. Each function yields a label, a result and a target."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median

from benchmarks import floor, forecast, sharing, simulation, sizing
from benchmarks.queues import Tsq, until
from tsq import Queue
from tsq.client import connection
from tsq.client.index import read_index
from tsq.core.units import DAY, MIB

_SERVICE = ("tsq-daemon", "tsq-launcher")


def against_python(queue, scale, *argv, before=None):
    """In turns, so that both see the same machine."""
    pairs = []
    for _ in range(scale(40)):
        if before:
            queue.run("tsq", *before.split())
        pairs.append((queue.run(*argv), queue.run(sys.executable, "-c", "pass")))
    ours, bare = map(median, zip(*pairs, strict=True))
    return f"{ours * 1000:.0f} ms, {ours / bare:.1f} x bare Python"


def cpu_seconds(processes):
    figures = (Path(f"/proc/{each.pid}/schedstat").read_text() for each in processes)
    return sum(int(text.split()[0]) for text in figures) / 1e9


def _pss(processes):
    return sum(process.memory_full_info().pss for process in processes) / MIB


def _idle_memory(queue):
    queue.run("tsq", "gpus")  # Or a new daemon's first probe might not have started yet.
    until(lambda: not queue.processes("tsq-probe"))
    until(lambda: queue.processes("tsq-launcher"))  # It may take longer to start than the probe.
    return _pss(queue.processes(*_SERVICE))


def start_time(queue, scale):
    """From starting the daemon's process until it has answered a request."""
    home, times = Queue(queue.env["TSQ_HOME"]).home, []
    for _ in range(scale(7)):
        queue.run("tsq", "daemon", "stop")
        began = time.perf_counter()
        queue.spawn(sys.executable, "-m", "tsq.daemon")
        until(lambda: connection.answers(home, 10))
        times.append(time.perf_counter() - began)
    return median(times)


def _drain_rate(queue, jobs):
    queue.run("tsq", "pause")
    queue.add_many(jobs, "-n", "drain")
    api, began = Queue(queue.env["TSQ_HOME"]), time.perf_counter()
    last = api.select("drain")[-1]
    api.resume()
    while True:  # `Queue.job` would make a forecast each time, with the cores that are being timed.
        with read_index(api.home) as index:
            if index.job(last).outcome:
                break
        time.sleep(0.02)
    return jobs / (time.perf_counter() - began)


def _xargs(queue, jobs):
    return queue.run("sh", "-c", f"seq {jobs} | xargs -P2 -n1 true")


def _drain(queue, scale):
    jobs, ours, theirs = scale(1000), [], []
    for _ in range(scale(5)):
        ours.append(_drain_rate(queue, jobs))
        theirs.append(jobs / _xargs(queue, jobs))
    return (
        f"{median(ours):.0f} jobs/s, {median(theirs) / median(ours):.1f} x the time of `xargs -P2`"
    )


def draining(scale):
    with Tsq() as queue:
        yield "Draining 1,000 empty jobs on 2 slots", _drain(queue, scale), "3 x"
        commit = "git add code; git -c user.name=b -c user.email=b commit -qm b"
        queue.run(
            "sh", "-ec", f"git init -q; mkdir code; seq -f code/%g 500 | xargs touch; {commit}"
        )
        yield "The same in a git work tree of 500 files", _drain(queue, scale), "None"
        jobs = scale(1000)
        for steps, label in enumerate(floor.STEPS):
            argv, ratios = [sys.executable, floor.__file__, str(steps), str(jobs)], []
            for _ in range(scale(5)):
                seconds = float(subprocess.check_output(argv, env=queue.env))
                ratios.append(seconds / _xargs(queue, jobs))
            yield f"Two workers that {label}", f"{median(ratios):.1f} x `xargs -P2`", "None"


def empty_and_full(scale):
    many = scale(100_000)
    with Tsq() as queue:
        yield "Daemon and helpers, idle", f"{_idle_memory(queue):.0f} MiB", "37 MiB"
        yield "`tsq add`, empty queue", against_python(queue, scale, *queue.add, "true"), "2.2 x"
        empty_start = start_time(queue, scale)

        queue.add_many(many, "--hold", "-n", "finished")
        queue.run("tsq", "kill", "finished")
        queue.run(*queue.add, "--hold", "-n", "parent", "true")
        queue.add_many(many // 2, "--after", "parent")
        queue.run(*queue.add, "-N", "2", "sleep", "3600")
        queue.add_many(many // 2, "-N", "2")
        for words, target in (("add -N 2 true", "2.2 x"), ("list", "3.5 x"), ("tail 1", "4 x")):
            label = f"`tsq {words.split()[0]}`, 100,000 queued and 100,000 finished"
            yield label, against_python(queue, scale, "tsq", *words.split()), target
        yield "Daemon and helpers, 100,000 queued", f"{_idle_memory(queue):.0f} MiB", "80 MiB"

        running = scale(50)
        until(lambda: len(queue.processes("tsq-runner")) == 1)
        time.sleep(scale(5))  # By then it has sampled its job.
        yield "A runner, alone", f"{_pss(queue.processes('tsq-runner')):.1f} MiB", "6 MiB"
        queue.run(*queue.add, "-N", "0", "--param", f"n=2..{running}", "sleep", "3600.{n}")
        until(lambda: len(queue.processes("sleep")) == running)
        time.sleep(scale(5))
        each = _pss(queue.processes("tsq-runner")) / running
        yield "A runner, one of 50", f"{each:.1f} MiB", "6 MiB"
        full_start = start_time(queue, scale)
        result = f"{full_start * 1000:.0f} ms, {full_start / empty_start:.1f} x an empty start"
        yield "Restart with 100,000 jobs, 50 running", result, "3 x"


def blocked(scale):
    with Tsq(slots=3) as queue:
        queue.run("tsq", "pause")
        queue.add_many(scale(50_000), "-N", "3")
        queue.run(*queue.add, "--hold", "-n", "parent", "true")
        queue.add_many(scale(50_000), "--after", "parent")
        queue.run("tsq", "slots", "2")
        yield "Draining them behind 100,000 blocked jobs", _drain(queue, scale), "3 x"


def bulk_add(scale, tsp_add):
    with Tsq() as queue:
        each = median(queue.add_many(scale(10_000), "--hold") for _ in range(3)) / scale(10_000)
    ratio = f", {each / tsp_add:.3f} x one `tsp` add" if tsp_add else ""
    yield "Adding 10,000 jobs in one call", f"{each * 1e6:.0f} µs a job{ratio}", "0.2 x"


def _log_speed(queue, line, rounds, **options):
    api, ours, direct = Queue(queue.env["TSQ_HOME"]), [], []
    for _ in range(rounds):
        direct.append(queue.run("sh", "-c", f"{line} > direct"))
        (queue.directory / "direct").unlink()
        job = api.wait(api.add(["sh", "-c", line], **options))
        ours.append(job.seconds)
        api.rm(job)
    return f"{median(ours):.2f} s, {median(direct) / median(ours):.2f} x the speed of a plain file"


def big_log(scale):
    zeros = f"dd if=/dev/zero bs=64K count={scale(16384)} status=none"
    steps = f"yes 'Epoch 2/50 step 100/1000 loss=0.3121 lr=0.0003' | head -c {scale(1024)}M"
    with Tsq() as queue:
        yield "A job that writes 1 GB", _log_speed(queue, zeros, scale(11)), "0.5 x or more"
        yield "1 GB of training steps", _log_speed(queue, steps, scale(11)), "0.5 x or more"


def long_life(scale):
    with Tsq() as queue:
        _drain_rate(queue, scale(10_000))
        before = _idle_memory(queue)
        _drain_rate(queue, scale(50_000))
        after = _idle_memory(queue)
        yield (
            "Memory over 50,000 more finished jobs",
            f"{before:.1f} to {after:.1f} MiB",
            "no growth",
        )
        service, seconds = queue.processes(*_SERVICE), scale(60)
        began = cpu_seconds(service)
        time.sleep(seconds)
        yield "Idle daemon", f"{(cpu_seconds(service) - began) / seconds:.4%} of a core", "0.1%"


def packing(scale):
    seeds = range(scale(5))
    ours, fifo = (
        median(simulation.excess(seed, scale(600), strictly_in_order) for seed in seeds)
        for strictly_in_order in (False, True)
    )
    result = f"{ours:.1%} over the lower bound; first-in-first-out {fifo:.1%}"
    yield "A simulated mix on 8 cards", result, "3%"


def forecasting(scale):
    for name, case in forecast.CASES.items():
        errors = sorted(forecast.error(seed, *case) for seed in range(scale(100)))
        high = errors[len(errors) * 9 // 10]
        result = f"{median(errors):.1%} at the median; {high:.0%} at the 90th percentile"
        yield f"Error of the forecast, {name}", result, "15%"


def experiments(scale):
    with Tsq(slots=4) as queue:
        steps = "seq -f 'step=%g loss=0.25 lr=1e-3' 20000; echo val_acc=0.$1"
        script = queue.script("train", steps)
        queue.run(*queue.add, "-n", "s", "--param", f"n=1..{scale(1000)}", script, "{n}")
        queue.run("tsq", "wait", "s")
        words = "tsq", "results", "--max", "val_acc"
        seconds = median(queue.run(*words) for _ in range(scale(7)))
        yield "`tsq results` of 1,000 jobs", f"{seconds:.2f} s", "1 s"
        for name in ("summary.json", "curves"):
            for path in Path(queue.env["TSQ_HOME"]).glob(f"jobs/*/1/{name}"):
                path.unlink()
        result = f"{queue.run(*words):.1f} s at first, and then {queue.run(*words):.2f} s"
        yield "The same, of jobs that an earlier release ran", result, "None"
        many = f"n=1..{max(20, scale(100_000))}"
        queue.run(*queue.add, "--timeout", "1h", "--param", many, "sleep", "9{n}")
        yield (
            "`tsq list` with a forecast of 100,000 jobs",
            against_python(queue, scale, "tsq", "list"),
            "3.5 x",
        )


def fairness(scale):
    runs = [sharing.run(seed, scale(3) * DAY) for seed in range(scale(3))]
    for name in sharing.BACKLOGGED:
        shares = [each[0][name] for each in runs]
        result = f"{min(shares):.0%} to {max(shares):.0%} of an equal share"
        yield f"Seven users: the one with {name}", result, "90% to 110%"
    idle, unfilled, alone = (mean(each[part] for each in runs) for part in (1, 2, 3))
    yield "Seven users: idle cards", f"{idle:.1%}", "5%"
    result = f"{unfilled:.1%}; in one queue {alone:.1%}"
    yield "Seven users: cards with no ordinary job", result, "5 points more"


def auto_vram(scale):
    excess = [sizing.excess(seed, scale(600)) for seed in range(scale(20))]
    result = (
        f"{median(excess):.1%} at the median; {mean(excess):.1%} mean; {max(excess):.0%} at worst"
    )
    yield "`--vram auto` over the ideal size, 600 small jobs", result, "10%"
    repeats = sizing.repeats(0, scale(600))
    yield (
        "`--vram auto`, 600 jobs from 2G to 20G",
        f"all succeed, with {repeats} reruns",
        "all succeed",
    )


def many_rows(scale):
    rows = [(f"{n}e-9", n) for n in range(scale(100_000))]
    files = {
        "csv": ["lr,seed", *(f"{lr},{n}" for lr, n in rows)],
        "yaml": [f"- lr: {lr}\n  seed: {n}" for lr, n in rows],
    }
    with Tsq() as queue:
        for kind, lines in files.items():
            (queue.directory / f"rows.{kind}").write_text("\n".join(lines))
            seconds = queue.run(
                *queue.add, "--hold", "--params", f"rows.{kind}", "true", "{tsq.args}"
            )
            yield f"Adding 100,000 rows of {kind.upper()}", f"{seconds:.1f} s", "10 s"
