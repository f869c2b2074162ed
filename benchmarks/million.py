"""A queue with a million finished jobs. Each function yields a label, a result and a target.

A few jobs really run, and are then copied, which takes a minute where running all would take hours.
"""

import contextlib
import os
import shutil
import sqlite3
import time
from pathlib import Path
from statistics import median

from benchmarks.queues import Tsq
from benchmarks.targets import start_time
from tests.support.harness import ROOT
from tsq.core.units import MIB

# Of each hundred jobs, a sweep has the first half, and its first ten have curves.
_SEED, _IN_THE_SWEEP, _WITH_CURVES = 100, 50, 10
_SECONDS_BETWEEN_COPIES = 3600
_COMMANDS = (
    "add --hold true",
    "list",
    "show 1",
    "results grid",
    "results grid --where n<=5",
    "list grid --where loss<1",
)


def _run_the_seed(queue):
    train = f"(($1 > {_WITH_CURVES})) || seq -f 'step=%g loss=0.25' 1000"
    sweep = "-n", "grid", "--param", f"n=1..{_IN_THE_SWEEP}"
    queue.run(*queue.add, *sweep, queue.script("train", train), "{n}")
    for number in range(_IN_THE_SWEEP, _SEED):
        queue.run(*queue.add, "-n", f"job{number}", "true")
    queue.run("tsq", "wait")
    queue.run("tsq", "daemon", "stop")


def _copy_rows(path, copies):
    """Adds so many copies of the finished jobs, each older than the last and under other names."""
    with contextlib.closing(sqlite3.connect(path)) as index, index:
        ((last,),) = index.execute("SELECT max(id) FROM jobs")
        changed = {
            **{column: f"{column} + :ids" for column in ("id", "batch", "position")},
            **{column: f"{column} || :suffix" for column in ("name", "sweep")},
            **{column: f"{column} - :seconds" for column in ("created_at", "ended_at")},
            "fold": "CASE WHEN fold < 0 THEN fold ELSE fold + :ids END",
        }
        columns = [changed.get(row[1], row[1]) for row in index.execute("PRAGMA table_info(jobs)")]
        statements = (
            f"INSERT INTO jobs SELECT {', '.join(columns)} FROM jobs NOT INDEXED "
            "WHERE id <= :last AND ended_at",
            "INSERT INTO events SELECT job + :ids, at, text FROM events CROSS JOIN jobs "
            "ON id = job WHERE job <= :last AND ended_at",
        )
        for copy in range(1, copies + 1):
            values = {"ids": copy * last, "suffix": f"-{copy}", "last": last}
            for sql in statements:
                index.execute(sql, values | {"seconds": copy * _SECONDS_BETWEEN_COPIES})
        index.execute(
            "UPDATE facts SET value = ? WHERE key = 'next_id'", ((copies + 1) * last + 1,)
        )


def _copy_curves(home, copies):
    for job in range(1, _WITH_CURVES + 1):
        files = list((home / f"jobs/{job}/1").iterdir())
        for copy in range(1, copies + 1):
            os.makedirs(directory := f"{home}/jobs/{job + copy * _SEED}/1")
            for file in files:
                os.link(file, f"{directory}/{file.name}")


def a_million(scale):
    with Tsq() as small, Tsq() as large:
        for queue in (small, large):
            _run_the_seed(queue)
        home, copies = Path(large.env["TSQ_HOME"]), scale(1_000_000 // _SEED) - 1
        _copy_rows(home / "index.db", copies)
        _copy_curves(home, copies)
        os.sync()
        starts = [start_time(queue, scale) for queue in (small, large)]
        times = {"The daemon's start": starts}
        for line in _COMMANDS:
            pairs = [
                [queue.run("tsq", *line.split()) for queue in (small, large)]
                for _ in range(scale(20))
            ]
            times[f"`{line}`"] = list(map(median, zip(*pairs, strict=True)))
        for label, (few, many) in times.items():
            result = f"{many * 1000:.0f} ms, {many / few:.2f} x with {_SEED} jobs"
            yield f"{label}, with 1,000,000 finished jobs", result, "1.5 x"


def migration(scale):
    fixture = ROOT / "tests/fixtures/format-1-a8d89b0"
    with Tsq() as queue:
        home = Path(queue.env["TSQ_HOME"])
        queue.run("tsq", "daemon", "stop")
        shutil.rmtree(home)
        (home / "jobs").mkdir(0o700, parents=True)
        with contextlib.closing(sqlite3.connect(home / "index.db")) as index, index:
            index.executescript((fixture / "index.sql").read_text())
            index.execute("PRAGMA foreign_keys = ON")
            index.execute("DELETE FROM jobs WHERE ended_at IS NULL")
            ((jobs,),) = index.execute("SELECT count(*) FROM jobs")
        _copy_rows(home / "index.db", scale(1_000_000) // jobs)
        size = (home / "index.db").stat().st_size
        began = time.perf_counter()
        queue.run("tsq", "daemon", "start")
        seconds = time.perf_counter() - began
        status = Path(f"/proc/{queue.daemon_pid()}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        result = f"{seconds:.1f} s and {peak / MIB:.0f} MiB, for an index of {size / MIB:.0f} MiB"
        yield "Migrating 1,000,000 jobs from format 1", result, "None"
