"""Kills daemons, runners and their helpers at random under load, then checks the promises.

Three queues share the cards. The first one's user does all that is in `support/chaos.py`. The
second is another Unix user's, and the third is upgraded from the last release halfway through.
TSQ_CHAOS_KILLS, TSQ_CHAOS_PAUSE and TSQ_CHAOS_SEED make it longer, fiercer or different.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support import chaos
from tests.support.harness import ROOT, Tsq, name_of, until
from tests.support.killer import WEIGHTS
from tests.test_upgrade import SECOND, released
from tsq import __version__
from tsq.home import presence
from tsq.linux import tree

USUAL_KILLS = 30
KILLS = int(os.environ.get("TSQ_CHAOS_KILLS", USUAL_KILLS))
PAUSE = float(os.environ.get("TSQ_CHAOS_PAUSE", 0.4))
WORK = {
    "servers": chaos.serve,
    "changes in bulk": chaos.change_in_bulk,
    "searches": chaos.search,
    "background jobs": chaos.work_in_the_background,
    "calls in chunks": chaos.call_in_chunks,
    "pairs of snapshots": chaos.run_from_snapshots,
    "requeues": chaos.requeue,
}


class Upgraded(Tsq):
    """It has settings of its own, since the release would refuse those of today."""

    def __call__(self, *words, **options):
        env = {"TSQ_CONFIG": str(self.directory / "upgraded.toml")}
        return super().__call__(*words, env=env, **options)


def processes():
    return [each for each in psutil.Process().children(recursive=True) if tree.is_alive(each)]


def reap(killer):
    """The orphans that this process has adopted, which would slow every look at /proc."""
    for child in psutil.Process().children():
        is_ours = name_of(child) == "tsq" or child.pid == killer.pid  # Popen waits for those.
        if not (is_ours or tree.is_alive(child)):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)


def was_any_requeued(tsq):
    """Servers, their clients and searches do not count."""
    return tsq.sql(
        "SELECT 1 FROM attempts JOIN jobs ON id = job "
        "WHERE name GLOB 'k*' AND json_extract(attempts.outcome, '$.cause') = 'requeued'"
    )


def unfinished(queues):
    jobs = (job for each in queues for job in each.queue.list(state="queued,running"))
    return [f"{job!r}: {job.reason}" for job in jobs]


def test_no_promise_is_broken_by_random_kills(tsq, share, needs):
    if KILLS > USUAL_KILLS:
        signal.alarm(0)  # A long run may take more than the time that each test has.
    neighbour = share(4, "reserve_after = 5\npreempt_pause = 0\n")
    upgraded = Upgraded(tsq.directory, tsq.directory / "upgraded")
    (tsq.directory / "upgraded.toml").touch()
    upgraded.program = released(SECOND, needs) / ".venv/bin/tsq"
    acknowledged = {tsq: {}, neighbour: {}, upgraded: {}}
    for name in ("started", "worked", "collided", *(f"card{card}" for card in range(4))):
        Path(name).touch()
        Path(name).chmod(0o666)
    earlier = set(processes())
    for queue in acknowledged:
        queue("slots", 3)
    halfway = tsq.directory / "halfway"
    words = KILLS, PAUSE, chaos.SEED, halfway, *(each.pid for each in earlier)
    argv = [sys.executable, "-m", "tests.support.killer", *map(str, words)]
    killer, over = subprocess.Popen(argv, cwd=ROOT, stdout=subprocess.PIPE), threading.Event()

    def has_a_user_failed():
        return any(each.done() for each in [*submitters, *work.values()])

    def upgrade_if_due():
        if halfway.exists() and acknowledged[upgraded] and upgraded.program != tsq.program:
            upgraded.program = tsq.program
            shutil.copy(os.environ["TSQ_CONFIG"], tsq.directory / "upgraded.toml")

    def has_all_been_tried():
        upgrade_if_due()
        is_upgraded = presence.read_status(upgraded.queue.home).get("version") == __version__
        return is_upgraded and all(acknowledged.values()) and was_any_requeued(tsq)

    with ThreadPoolExecutor(len(acknowledged) + len(WORK)) as pool:
        submitters = [
            pool.submit(chaos.submit, queue, over, ids) for queue, ids in acknowledged.items()
        ]
        work = {name: pool.submit(each, tsq, over) for name, each in WORK.items()}
        try:
            while killer.poll() is None and not has_a_user_failed():
                time.sleep(1)
                reap(killer)
                upgrade_if_due()
            # In a short run, chance alone does not see to that.
            until(lambda: has_a_user_failed() or has_all_been_tried(), 180)
        finally:
            over.set()
            killer.terminate()
        for each in submitters:
            each.result()
        done = {name: each.result() for name, each in work.items()}
    assert killer.wait() == 0
    kills = Counter(json.loads(killer.communicate()[0]))
    for queue in acknowledged:
        queue("daemon", "restart")
    with contextlib.suppress(AssertionError):  # What is left, and why, says more.
        until(lambda: not unfinished(acknowledged), 180)
    assert not unfinished(acknowledged), "\n".join(unfinished(acknowledged))

    starts = Counter(Path("started").read_text().split())
    ends = sum(
        (chaos.check(queue, each, starts) for queue, each in acknowledged.items()), Counter()
    )
    chaos.check_searches(tsq, done["searches"])
    assert ends["lost"] <= kills["runner"] + kills["launcher"]
    assert not Path("collided").read_text()
    assert kills.keys() == WEIGHTS.keys()
    assert ends["requeued"]
    for queue in acknowledged:
        queue("daemon", "stop")
    until(lambda: not set(processes()) - earlier)
    print(f"\n{kills.total()} kills {dict(kills)}; endings {dict(ends)}")
    print(done | {"searches": len(done["searches"])})
