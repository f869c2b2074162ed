"""This tsq beside the released one, each as client and as daemon."""

import os
import subprocess
import sys

import pytest

from tests.conftest import install
from tests.support.harness import ROOT, Tsq, until
from tsq import Executor

pytestmark = pytest.mark.xdist_group("releases")
RELEASE = "8e81055"


@pytest.fixture(scope="session")
def released_program(tmp_path_factory, needs):
    if subprocess.call(["git", "-C", ROOT, "cat-file", "-e", RELEASE], stderr=subprocess.DEVNULL):
        needs("the project's git history")
    if sys.version_info >= (3, 15) or not hasattr(os, "memfd_create"):
        pytest.skip("the release does not run on this Python")
    place = tmp_path_factory.mktemp("released")
    subprocess.run(f"git archive {RELEASE} | tar x -C {place}", shell=True, cwd=ROOT, check=True)
    return install(sys.executable, place / ".venv", place) / "tsq"


@pytest.fixture
def old(tsq, released_program):
    released = Tsq(tsq.directory, tsq.home)
    released.program = released_program
    return released


def test_a_queue_carries_on_through_the_upgrade(tsq, old, make_gpus):
    make_gpus(2)
    subprocess.run("git init -q; echo queued > code", shell=True, check=True)
    gate = tsq.gate()
    old.started(old.shell(f"{gate.line}; tsq add --hold -G0 cat code", "-G", 1, "--snapshot"))
    old.started(old.add("--vram", "8G", "sleep", "600"))
    old("add", "--after", 1, "-G", 1, "--timeout", 0, "--param", "n=1..2", "echo", "{n}")
    gate.open()
    old.wait(4)
    old.add("-G", 2, "true")
    old.add("--after-any", 2, "--retries", 1, "false")
    tsq("daemon", "restart")
    tsq.says(6, "needs 2 GPUs, 1 free")
    tsq("kill", 2)
    tsq("rm", 1)
    tsq("release", 5)
    jobs = tsq.queue.wait("2-7", timeout=40)
    assert [job.state for job in jobs] == ["cancelled", *["succeeded"] * 4, "failed"]
    assert (tsq.log(5), tsq.job(7).attempt) == ("queued\n", 2)


@pytest.mark.parametrize("newer", ["client", "daemon"])
def test_either_side_may_be_the_newer(tsq, old, make_gpus, newer):
    make_gpus(1)
    client, daemon = (tsq, old) if newer == "client" else (old, tsq)
    daemon("daemon", "start")
    pid = tsq.daemon
    client("add", "--hold", "-n", "s", "--param", "n=1..3", "--shell", "printf {n} >> order; false")
    client.add("--after", "s", "true")
    client("urgent", 3, 2)
    client("edit", 1, "-n", "first")
    client("release", "s")
    client("wait", 4, status=1)
    client("wait", "s", status=1)
    assert (tsq.directory / "work/order").read_text() == "321"
    assert "would be skipped" in client.refuses("retry", 4)
    assert "wait in this queue" in client.refuses("hold", 1)
    client("pause")
    assert client("retry", "s", "--with-dependents").stdout == "1\n2\n3\n4\n"
    assert "kill" in client.refuses("rm", 1)
    assert client.json("list")[3]["reason"] == "waits for jobs 1-3"
    client("kill", "--all")
    assert client.json("clean", "--state", "cancelled") == [1, 2, 3, 4]
    client("resume")
    assert client("run", "-G", 1, "echo", "hi").stdout == "hi\n"
    assert (client.json("gpus")[0]["index"], client.json("show", 5)["exit_code"]) == (0, 0)
    assert (os.listdir(tsq.home / "jobs"), tsq.daemon) == (["5"], pid)


def test_the_releases_jobs_have_results_and_its_daemon_refuses_what_it_would_get_wrong(tsq, old):
    old("add", "-n", "s", "--param", "n=1,2", "--shell", "seq 99999; echo loss=0.{n}")
    old("wait", "s")
    assert [row["metrics"] for row in tsq.json("results", "s")] == [{"loss": 0.1}, {"loss": 0.2}]
    assert tsq("report").stdout == "s  2 succeeded\n"
    for words in (["add", "echo", "{tsq.id}"], ["add", "--once", "true"], ["clone", 1]):
        assert "tsq daemon restart" in tsq.refuses(*words)
    tsq("daemon", "restart")
    assert "kept no template" in tsq.refuses("clone", 1, "--param", "n=3", status=2)
    assert tsq.wait(int(tsq("clone", 2).stdout)).metrics == {"loss": 0.2}


def test_a_released_neighbour_takes_no_turns_and_shares_no_card(tsq, old, share):
    other = share(2, "reserve_after = 0\n")
    old.started(old.add("-G", 1, "sleep", "600"))
    other.add("-G", 2, "true")
    line = "mkdir on$CUDA_VISIBLE_DEVICES && sleep 0.05 && rmdir on$CUDA_VISIBLE_DEVICES # {n}"
    for each in (other, old):
        each("add", "-G", 1, "-n", "s", "--param", "n=1..8", "--shell", line)
    for each in (other, old):
        each("wait", "s")
    assert [(user["user"], user["gpus"]) for user in other.json("users")][-1] == ("root", 1)


def test_a_released_daemon_leaves_a_groups_jobs_waiting(tsq, old):
    tsq("pause")
    tsq.add("--group", "io", "true")
    old("daemon", "restart")
    old("resume")
    old.started(old.add("sleep", "600"))
    assert "tsq daemon restart" in tsq.refuses("requeue", 2)
    assert "tsq daemon restart" in tsq.refuses("pause", "--group", "io")
    assert tsq.job(1).state == "queued"
    tsq("daemon", "restart")
    assert tsq.wait(1).state == "succeeded"
    assert "earlier tsq" in tsq.refuses("edit", 2, "--timeout", 1)
    tsq("requeue", "--hold", 2)
    tsq.says(2, "held")


def test_jobs_behind_a_gate_wait_out_a_released_daemon(tsq, old):
    tsq("add", "-n", "a", "--hold", "--param", "n=1..101", "true", "{n}")
    tsq("add", "-n", "b", "--after", "a", "--param", "n=1..100", "true", "{n}")
    tsq("kill", 201)
    old("daemon", "restart")
    old("release", "a")
    old("wait", "a")
    assert len(old.json("list", "--state", "queued")) == 99
    assert "tsq daemon restart" in tsq.job(102).reason
    assert "tsq daemon restart" in tsq.refuses("retry", 201)
    old("rm", "a")
    tsq("daemon", "restart")
    until(lambda: len(tsq.queue.ids(state="succeeded")) == 99)


def test_functions_and_leases_work_under_the_released_daemon(tsq, old, make_gpus):
    make_gpus(1)
    old("daemon", "start")
    pid = tsq.daemon
    with Executor(gpus=1) as pool:
        assert list(pool.map(lambda n: n * 2, [1, 2])) == [2, 4]
        assert isinstance(pool.submit(int, "x").exception(), ValueError)
    with tsq.queue.lease() as cards:
        assert (cards[0].index, old.json("list")[3]["state"]) == (0, "running")
    tsq.wait(4)
    tsq("clean", "--all")
    assert (os.listdir(tsq.home / "calls"), tsq.daemon) == ([], pid)
