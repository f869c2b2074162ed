"""The least that a queue in Python could do: `python -m benchmarks.floor STEPS JOBS`.

Two workers run `true`, with no daemon, no scheduler and no supervision. `STEPS` says how much of
what lets a job outlive a crash they do besides.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

STEPS = ("only start `true`", "also make its files", "also commit a row for it")
_FILES = ("spec.json", "lock", "started", "output.log", "live.json", "result.json")
_WORKERS = 2


def _make_files(directory):
    os.makedirs(directory)
    os.mkfifo(f"{directory}/control")
    for name in _FILES:
        with open(f"{directory}/{name}", "wb", buffering=0) as file:
            file.write(b"{}" if name.endswith(".json") else b"")


def _work(place, jobs, steps):
    index = sqlite3.connect(f"{place}/index-{jobs.start}.db", isolation_level=None)
    index.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (id)")
    for job in jobs:
        if steps >= 1:
            _make_files(f"{place}/{job}/1")
        if steps >= 2:
            index.execute("INSERT INTO t VALUES (?)", (job,))
        subprocess.run(["true"], check=True)


def main(steps, jobs):
    with tempfile.TemporaryDirectory() as place, ProcessPoolExecutor(_WORKERS) as pool:
        began = time.perf_counter()
        shares = [range(first, jobs, _WORKERS) for first in range(_WORKERS)]
        for work in [pool.submit(_work, place, share, steps) for share in shares]:
            work.result()
        print(time.perf_counter() - began)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
