"""Two Unix users on one machine's cards."""

import json
import os
import re
import signal
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from tests.support import nvml
from tests.support.harness import until

# It fails if another job is on its card.
ALONE = "mkdir on$CUDA_VISIBLE_DEVICES && sleep 0.05 && rmdir on$CUDA_VISIBLE_DEVICES # {n}"
SLEEPS = "-G", 1, "--param", "n=600..611", "sleep", "{n}"


def running(queue):
    return [job for job in queue.queue.list(state="running") if job.pid]


def waits(tsq, name, jobs):
    until(lambda: {user.user: user.waiting for user in tsq.queue.users()}.get(name) == jobs)


def test_two_users_never_collide_on_a_card_and_the_other_goes_next(tsq, share):
    other = share(2)
    other.started(other.add("-G", 2, "sleep", "600"))
    for each in (tsq, other):
        each("add", "-G", 1, "-n", "s", "--param", "n=1..15", "--shell", ALONE)
    waits(tsq, "root", 15)
    other("kill", 1)
    for each in (tsq, other):
        each("wait", "s")
    # The second card is the other's to take at once, so either may be the first to start.
    first = tsq.job(1)
    earlier = [job for job in other.queue.list("s") if job.started_at < first.started_at]
    assert all(job.gpus != first.gpus for job in earlier)


def test_a_newcomer_gets_the_next_card_and_then_an_equal_share(tsq, share):
    other = share(4)
    tsq("add", "-n", "sweep", "--timeout", "2h", "-e", "TOKEN=hunter2", *SLEEPS)
    until(lambda: len(running(tsq)) == 4)
    other("add", *SLEEPS)
    other.says(1, "it is your turn next")
    tsq.says(5, "it is nobody's turn next")

    users = other.json("users")
    assert [(u["user"], u["gpus"], u["waiting"], u["next"]) for u in users] == [
        ("nobody", 0, 12, True),
        ("root", 4, 8, False),
    ]
    held = r"job 1\)?, sweep, for \d+s, until \d\d:\d\d at the latest"
    assert re.search(f"GPU 0: {held}", other("users").stdout)
    shown = other("gpus").stdout
    assert re.search(rf"leased by root \({held}", shown)
    assert shown.endswith("waiting: nobody (12 jobs), then root (8 jobs)\n")
    published = "".join(path.read_text() for path in Path("leases").glob("notice-*"))
    assert "sweep" in published
    assert not re.search(rf"sleep|hunter2|{Path.cwd()}|{tsq.home}", published)

    for job in (1, 2):
        tsq("kill", job)
        until(lambda job=job: len(running(other)) == job)
    tsq("kill", 3)
    tsq.started(5)
    assert (len(running(tsq)), len(running(other))) == (2, 2)


def test_a_preemptible_job_gives_way_and_comes_back(tsq, share):
    other = share(3)
    tsq.settings("[gpu]\npoll = 0.1\nmax = 1\npreempt_pause = 0")
    tsq("add", "--preemptible", *SLEEPS)
    until(lambda: len(running(tsq)) == 3)
    assert [(user.gpus, user.preemptible) for user in tsq.queue.users()] == [(0, 3)]
    gate = other.gate()
    other.started(other.add("-G", 1, *gate.argv))
    assert [job.state for job in tsq.queue.list("1-4")] == [
        "running",
        "running",
        "queued",
        "queued",
    ]
    gate.open()
    until(lambda: tsq.job(3).attempt == 2)
    assert [each["cause"] for each in tsq.json("show", 3)["attempts"]] == ["preempted", None]
    assert (tsq.job(1).attempt, tsq.job(2).attempt) == (1, 1)


@pytest.mark.parametrize("gpus", [1, 4])
def test_a_newcomer_starts_soon_behind_a_sweep_of_short_shared_jobs(tsq, share, gpus):
    other = share(4)
    tsq("add", "--vram", "7G", "--param", "n=1..900", "--shell", "sleep $((3 + {n} % 3))")
    tsq.wait(13)
    passed_before = len(tsq.queue.ids(state="succeeded"))
    other.started(other.add("-G", gpus, "sleep", "600"))
    assert len(tsq.queue.ids(state="succeeded")) < passed_before + 60  # Those of 20 seconds.


def test_a_runner_brings_back_a_killed_daemon_so_that_its_job_gives_way(tsq, share):
    other = share(1)
    tsq.started(tsq.add("-G", 1, "--preemptible", "sleep", "600"))
    tsq.kill_daemon()
    assert other.wait(other.add("-G", 1, "true"), timeout=60).state == "succeeded"


def test_others_are_told_whose_daemon_was_stopped(tsq, share):
    other = share(1)
    tsq.started(tsq.add("-G", 1, "--preemptible", "sleep", "600"))
    tsq("daemon", "stop")
    other.says(other.add("-G", 1, "true"), "root's daemon is away")
    assert re.search(r"(?m)^root .* daemon away$", other("users").stdout)


def test_a_promise_of_host_memory_binds_another_user(tsq, share):
    other = share(1)
    most = psutil.virtual_memory().available * 6 // 10
    tsq.started(tsq.add("--ram", most, "sleep", "600"))
    tsq("daemon", "stop")
    other.says(other.add("--ram", most, "true"), "some is promised to root")
    tsq("kill", 1)
    assert other.wait(1).state == "succeeded"


def test_each_user_sees_the_others_true_hours_and_who_is_outside_tsq(tsq, share):
    other = share(3)
    job = other.wait(other.add("-G", 2, "sleep", "1"))
    other("clean", "--all")
    other("daemon", "stop")
    post(other, "bad", "[]").rename("leases/hours-bad")
    nvml.FakeGpus(Path("nvml"), 3).use(2, os.getpid(), 5 * nvml.GIB)
    by_name = {user["user"]: user for user in tsq.json("users", "--since", "30d")}
    assert by_name["nobody"]["gpu_hours"] * 3600 == pytest.approx(2 * job.seconds, abs=0.05)
    shown = tsq("users").stdout
    assert re.search(r"(?m)^root +0 \+1 outside tsq .* GPU 2$", shown)
    assert re.search(rf"GPU 2: pid {os.getpid()}, \S+, 5G, outside tsq", shown)


def test_a_killed_daemon_costs_one_short_pause(tsq, share):
    other = share(1)
    tsq.started(tsq.add("-G", 1, "sleep", "600"))
    tsq("add", "-G", 1, "--param", "n=1..10", "--shell", ALONE)
    other.add("-G", 1, "true")
    waits(tsq, "nobody", 1)
    os.kill(other.daemon, signal.SIGKILL)
    check_one_short_pause(tsq)


def check_one_short_pause(tsq):
    tsq("kill", 1)
    jobs = tsq.wait("2-11")
    assert {job.state for job in jobs} == {"succeeded"}
    starts = [tsq.job(1).ended_at, *(job.started_at for job in jobs)]
    gaps = [(b - a).total_seconds() for a, b in pairwise(map(datetime.fromisoformat, starts))]
    assert sum(gap > 3 for gap in gaps) <= 1 and max(gaps) < 15, gaps


WANT = {"gpus": 1, "vram": 0, "cards": [nvml.uuid(0)], "since": 0}
GREEDY = json.dumps({"poll": 0.1, "wants": [WANT], "waiting": 1})


def post(other, name, content):
    path = Path(f"leases/notice-{name}")
    path.write_text(content)
    path.chmod(0o644)
    os.chown(path, other.user.pw_uid, -1)
    return path


def test_bad_notices_and_stray_files_are_ignored(tsq, share):
    other = share(1)
    tsq.started(tsq.add("-G", 1, "sleep", "600"))
    tsq("add", "-G", 1, "--param", "n=1..10", "--shell", ALONE)
    for number in range(10_000):
        Path(f"leases/{'notice-' * (number % 2)}stray{number}").write_text("x")
    post(other, "cut", GREEDY[:-9])
    post(other, "huge", GREEDY + " " * 2**24)
    os.utime(post(other, "future", GREEDY), (time.time() + 9999,) * 2)
    post(other, "target", GREEDY).rename("target")
    os.symlink(Path("target").absolute(), "leases/notice-link")
    os.mkfifo("leases/notice-fifo")
    os.mkdir("leases/notice-directory")
    assert [user["user"] for user in tsq.json("users")] == ["root"]
    check_one_short_pause(tsq)


def test_escape_codes_in_a_neighbours_job_name_stay_text(tsq, share):
    other = share(1)
    other.started(other.add("-G", 1, "sleep", "600"))
    # A queue rewrites its notice only after it has started the job.
    until(lambda: re.search(r"job 1, for \d", tsq("users").stdout))
    os.kill(other.daemon, signal.SIGSTOP)
    (path,) = Path("leases").glob("notice-*")
    notice = json.loads(path.read_text())
    notice["jobs"][0]["name"] = "\x1b]0;title\x07\x9b2J\ud800" + "x" * 9999
    path.write_text(json.dumps(notice))
    for command in ("users", "gpus"):
        shown = tsq(command).stdout
        assert r"\x1b]0;title" in shown
        assert shown.replace("\n", "").isprintable() and len(shown) < 500
