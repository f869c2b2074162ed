"""This tsq takes over from each release's daemon, and that release is then told to upgrade."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import install, made_once
from tests.support.harness import PATIENCE, ROOT, Tsq
from tests.test_neighbours import ALONE
from tsq import TsqError, __version__

FIRST, SECOND = RELEASES = "8e81055", "a8d89b0"


def released(commit, needs):
    """Returns a directory with that release's source, and with its tsq installed in `.venv`."""
    if subprocess.call(["git", "-C", ROOT, "cat-file", "-e", commit], stderr=subprocess.DEVNULL):
        needs("the project's git history")

    def make(place):
        subprocess.run(f"git archive {commit} | tar x -C {place}", shell=True, cwd=ROOT, check=True)
        install(sys.executable, place / ".venv", place)

    return made_once(commit, make)


@pytest.fixture(params=RELEASES)
def old(request, tsq, needs):
    """Runs a release's command on the same queue. Its own methods still read with this tsq."""
    harness = Tsq(tsq.directory, tsq.home)
    harness.program = released(request.param, needs) / ".venv/bin/tsq"
    return harness


@pytest.fixture
def only_reading(tsq, monkeypatch):
    """Keeps this process from taking over, so that a test can watch the release at work."""
    monkeypatch.setattr("tsq.client.index._may_start_a_daemon", lambda home: False)


def version_of_daemon(tsq):
    return tsq.json("daemon", "status")["version"]


def test_a_queue_carries_on_through_the_upgrade(tsq, old, only_reading, make_gpus):
    make_gpus(2)
    subprocess.run("git init -q; echo queued > code", shell=True, check=True)
    gate = tsq.gate()
    add_another = f"{old.program} add --hold -G0 cat code"
    old.started(old.shell(f"{gate.line}; {add_another}", "-G", 1, "--snapshot"))
    running = old.started(old.shell("echo loss=0.5; sleep 600", "--vram", "8G"))
    old("add", "--after", 1, "-G", 1, "--timeout", 0, "--param", "n=1..2", "echo", "{n}")
    gate.open()
    old.wait(4)
    old.add("-G", 2, "true")
    old.add("--after-any", 2, "--retries", 1, "false")
    assert version_of_daemon(tsq) == "0.1.0"

    tsq("rm", 1)
    assert version_of_daemon(tsq) == __version__
    assert (tsq.job(2).state, tsq.job(2).pid) == ("running", running.pid)
    tsq.says(6, "needs 2 GPUs, 1 free")
    tsq("kill", 2)
    tsq("release", 5)
    jobs = tsq.wait("2-7")
    assert [job.state for job in jobs] == ["cancelled", *["succeeded"] * 4, "failed"]
    assert (tsq.log(5), tsq.job(7).attempt, tsq.job(2).metrics) == ("queued\n", 2, {"loss": 0.5})


def test_reading_takes_over_too_unless_no_daemon_may_be_started(tsq, old, only_reading):
    old("run", "echo", "hi")
    daemon, forbidden = tsq.daemon, {"TSQ_AUTOSTART": "0"}
    assert tsq("log", 1, env=forbidden).stdout == "hi\n"
    assert "run tsq daemon restart" in tsq.refuses("add", "true", env=forbidden)
    assert (tsq.daemon, old("log", 1).stdout) == (daemon, "hi\n")
    assert tsq("log", 1).stdout == "hi\n"
    assert version_of_daemon(tsq) == __version__


def test_many_new_clients_at_once_replace_the_daemon_once(tsq, old):
    old("pause")
    large = ["--param", "n=" + ",".join(["x" * 1000] * 100), "-e", "A=" + "y" * 100_000]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: tsq("add", *large, *large[2:] * 4, "echo", "{n}"), range(6)))
    assert len(tsq.queue.ids()) == 600
    assert (tsq.home / "daemon.log").read_text().count(f"tsq {__version__} serves") == 1


def test_the_release_is_then_told_to_upgrade_and_changes_nothing(tsq, old):
    tsq.started(tsq.add(*tsq.gate().argv))
    daemon = tsq.daemon
    for words in (["add", "true"], ["kill", 1], ["list"], ["pause"], ["gpus"]):
        assert "upgrade" in old.refuses(*words)
    assert (tsq.daemon, [job.state for job in tsq.queue.list()]) == (daemon, ["running"])
    tsq("daemon", "stop")
    assert "upgrade" in old.refuses("add", "true")
    assert tsq.job(1).state == "running"


@pytest.mark.parametrize("old", [SECOND], indirect=True)
def test_the_two_apis_each_say_in_one_line_what_to_upgrade(tsq, old, over_a_pipe, monkeypatch):
    tsq("daemon", "start")
    programs = install(sys.executable, tsq.directory / "training", old.program.parents[2] / "api")
    source = """
import tsq
for use in (tsq.Queue().list, lambda: tsq.Executor().submit(abs, 1)):
    try:
        use()
    except tsq.TsqError as error:
        print(error)
"""
    said = subprocess.check_output([programs / "python", "-c", source], text=True).splitlines()
    assert ["upgrade" in line for line in said] == [True, True]

    monkeypatch.setenv("PATH", f"{old.program.parent}:{os.defpath}")
    with pytest.raises(TsqError, match="tsq is older than this tsq-api; upgrade it"):
        tsq.queue.list()


@pytest.mark.parametrize("old", [FIRST], indirect=True)
def test_what_the_first_release_did_not_keep_is_read_afresh_or_refused(tsq, old, only_reading):
    old("add", "-n", "s", "--param", "n=1,2", "--shell", "seq 99999; echo loss=0.{n}")
    old("wait", "s")
    old.started(old.add("sleep", "600"))
    assert [row["metrics"] for row in tsq.json("results", "s")] == [{"loss": 0.1}, {"loss": 0.2}]
    assert "earlier tsq" in tsq.refuses("edit", 3, "--timeout", 1)
    tsq("requeue", "--hold", 3)
    tsq.says(3, "held")
    assert "kept no template" in tsq.refuses("clone", 1, "--param", "n=3", status=2)
    assert tsq.wait(int(tsq("clone", 2).stdout)).metrics == {"loss": 0.2}


def test_jobs_behind_a_gate_that_the_first_release_overlooked_go_on(tsq, needs):
    first, second = Tsq(tsq.directory, tsq.home), Tsq(tsq.directory, tsq.home)
    first.program, second.program = (released(each, needs) / ".venv/bin/tsq" for each in RELEASES)
    second("add", "-n", "a", "--hold", "--param", "n=1..2000", "true", "{n}")
    second("add", "-n", "b", "--after-any", "a", "--param", "n=1..6", "true", "{n}")
    first("daemon", "restart")
    first("kill", "a")
    first("rm", "1-1000")
    assert len(first.json("list", "--state", "queued")) == 6
    assert [job.state for job in tsq.wait("b")] == ["succeeded"] * 6


def test_a_neighbour_who_has_not_upgraded_shares_no_card(tsq, old, only_reading, share):
    other = share(2, "reserve_after = 0\n")
    old.started(old.add("-G", 1, "sleep", "600"))
    line = "mkdir on$CUDA_VISIBLE_DEVICES && sleep 0.05 && rmdir on$CUDA_VISIBLE_DEVICES # {n}"
    for each in (other, old):
        each("add", "-G", 1, "-n", "s", "--param", "n=1..8", "--shell", line)
    for each in (other, old):
        each("wait", "s")
    assert {user["user"]: user["gpus"] for user in other.json("users")}["root"] == 1
    assert version_of_daemon(tsq) == "0.1.0"


def test_a_neighbour_on_the_last_release_shares_no_card_and_reads_the_notices(
    tsq, needs, make_gpus
):
    make_gpus(1)
    Path(os.environ["TSQ_SITE_CONFIG"]).write_text(
        "[gpu]\nguaranteed = 1\nshort = { gpus = 0, timeout = 1 }"
    )
    neighbour = Tsq(tsq.directory, tsq.directory / "neighbour")
    neighbour.program = released(SECOND, needs) / ".venv/bin/tsq"
    tsq.started(tsq.add("-G", 1, "--preemptible", "--ram", "50M", "sleep", "600"))
    for each in (neighbour, tsq):
        each("add", "-G", 1, "-n", "s", "--param", "n=1..8", "--shell", ALONE)
    assert neighbour.spawn("wait", "s").wait(PATIENCE) == 0
    tsq("wait", "s")
    assert tsq.queue.show(1)["attempts"][0]["cause"] == "preempted"
    assert "publishes no hours" in tsq("users", "--since", "1d").stderr
