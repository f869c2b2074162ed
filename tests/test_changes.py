"""A command does all that it says, or nothing, and what an attempt ran stays its own."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest

from tests.support.harness import until
from tsq import TsqError
from tsq.client import connection
from tsq.core.job.record import Ended, Outcome, Task
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.dependencies import OPEN
from tsq.index.writer import Writer
from tsq.protocol import verbs


def sweep(tsq, name, size, *options, program="true"):
    tsq("add", "-n", name, *options, "--param", f"n=1..{size}", program, "{n}")


def states(tsq):
    return dict(tsq.sql("SELECT state, count(*) FROM jobs GROUP BY 1"))


def test_depending_on_a_sweep_costs_the_sum_of_the_two(tsq):
    sweep(tsq, "a", 2000, "--hold")
    sweep(tsq, "b", 2000, "--after", "a")
    rows = "SELECT (SELECT count(*) FROM dependencies) + (SELECT count(*) FROM gate_parents)"
    assert tsq.sql(rows) == [(4000,)]
    assert (tsq.job(4000).after, tsq.job(4000).reason) == (
        list(range(1, 2001)),
        "waits for jobs 1-2000",
    )
    tsq("kill", "a")
    assert (tsq.wait(4000).state, tsq.job(4000).reason) == ("skipped", "job 1 was cancelled")
    tsq("pause")
    assert len(tsq("retry", "a", "--with-dependents").stdout.split()) == 4000
    assert states(tsq) == {"queued": 4000}
    tsq("kill", "--all")
    tsq("clean", "--all")
    assert tsq.sql(rows) == [(0,)]


def test_jobs_behind_a_gate_are_steered_one_by_one(tsq):
    sweep(tsq, "a", 60, "--hold")
    sweep(tsq, "b", 200, "--after", "a")
    tsq("edit", 61, 62, "--after-any", "1-30")
    assert "wait for itself" in tsq.refuses("edit", 1, "--after", 120)
    tsq("kill", 1)
    tsq.wait(120)
    assert "would be skipped, as job 1" in tsq.refuses("retry", 63)
    tsq("retry", "--force", 63)
    assert [tsq.job(job).reason for job in (61, 63)] == ["waits for jobs 2-60"] * 2
    tsq("release", "a")
    assert {job.state for job in tsq.wait("61-63")} == {"succeeded"}
    assert states(tsq) == {"succeeded": 62, "cancelled": 1, "skipped": 197}


def test_what_a_job_still_waits_for_is_read_afresh_through_a_gate(tmp_path):
    index, task = Writer(Home(str(tmp_path))), Task(["true"], "/", "")
    shared = {"batch": 1, "state": "queued", "sweep": None, "priority": 0, "created_at": 0}
    with index.atomic():
        index.insert(((job, None, task) for job in range(1, 302)), 301, **shared)
        index.dependencies.replace(range(101, 301), "after", dict.fromkeys(range(1, 101), OPEN))
        index.dependencies.replace([301], "after", {300: OPEN})
        assert index.graph.open_ancestors([301]) == {*range(1, 101), 300}
        index.dependencies.settle([index.job(1)._replace(phase=Ended(Outcome("succeeded", 0)))])
        assert index.graph.open_ancestors([301]) == {*range(2, 101), 300}
    index.close()


def test_a_retry_with_one_refusal_queues_nothing(tsq):
    tsq("pause")
    sweep(tsq, "a", 1200)
    tsq("kill", tsq.add("true"))
    tsq.wait(tsq.add("--after", 1201, "true"))
    tsq("kill", "a")
    assert "job 1202 would be skipped" in tsq.refuses("retry", "a", 1202)
    assert states(tsq) == {"cancelled": 1201, "skipped": 1}


def test_no_job_starts_while_its_sweep_is_being_killed(tsq):
    sweep(tsq, "a", 20_000)
    until(lambda: tsq.job(3).finished)
    tsq("kill", "a")
    tsq("wait")
    ((began,),) = tsq.sql("SELECT min(ended_at) FROM jobs WHERE launch IS NULL")
    assert tsq.sql("SELECT id FROM jobs WHERE json_extract(launch, '$.at') > ?", began) == []


def test_an_answer_may_be_larger_than_a_socket_holds(tsq):
    sweep(tsq, "a", 50_000, "--hold")
    odd = list(range(1, 50_001, 2))
    tsq.queue.kill(odd)
    assert tsq.queue.clean(all=True).ids == odd


def test_clean_spares_a_job_that_was_retried_while_it_waited_for_a_hook(tsq):
    gate = tsq.gate()
    tsq.wait(tsq.shell("[ $TSQ_ATTEMPT = 2 ]", "--on-finish", gate.line))
    clean = tsq.spawn("clean", "--state", "failed")
    until(lambda: psutil.Process(clean.pid).net_connections("unix"))
    tsq("retry", 1)
    assert tsq.wait(1).state == "succeeded"
    gate.open()
    assert (clean.communicate()[0], tsq.queue.ids()) == ("removed 0 jobs\n", [1])
    assert (tsq.home / "jobs/1/1/output.log").exists()


def test_of_rm_and_retry_at_once_exactly_one_happens(tsq):
    def succeeds(change, job):
        try:
            change(job)
        except TsqError:
            return False
        return True

    tsq("add", "--param", "n=1..20", "--shell", "echo {n}; false")
    tsq("wait", "1-20", status=1)
    tsq("pause")
    with ThreadPoolExecutor(2) as pool:
        for job in range(1, 21):
            order = [tsq.queue.rm, tsq.queue.retry][:: (-1) ** job]
            removed, retried = list(pool.map(succeeds, order, [job] * 2))[:: (-1) ** job]
            assert removed != retried
            assert (tsq.home / f"jobs/{job}/1/output.log").exists() == retried
            assert (job in tsq.queue.ids()) == retried


def test_the_next_rm_deletes_what_an_interrupted_one_left(tsq):
    for _ in range(2):
        tsq.wait(tsq.add("true"))
    asked = {"selection": {"words": ["1"]}, "after_hooks": True}
    connection.exchange(tsq.queue.home, connection.encode(verbs.REMOVE(asked)), 30)
    assert (tsq.queue.rm(2).ids, os.listdir(tsq.home / "jobs")) == ([2], [])


def test_a_busy_daemon_is_waited_for(tsq, monkeypatch):
    sweep(tsq, "a", 30_000, "--hold")
    monkeypatch.setattr(connection, "PATIENCE", 0.005)
    monkeypatch.setattr(connection, "answers", asked := Mock(wraps=connection.answers))
    tsq.queue.kill("a")
    assert (asked.called, states(tsq)) == (True, {"cancelled": 30_000})


def test_a_daemon_that_does_not_answer_is_busy_while_it_computes_and_else_hung(tsq, monkeypatch):
    process = psutil.Popen(["yes"], stdout=subprocess.DEVNULL)
    monkeypatch.setattr(presence, "daemon_pid", lambda _: process.pid)
    until(is_waited_for := connection.patience_with(tsq.queue.home))
    process.suspend()
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    assert not is_waited_for()


def test_a_snapshot_is_kept_while_the_outcome_is_unknown(tsq, monkeypatch):
    subprocess.run("git init -q; touch code", shell=True, check=True)
    tsq("daemon", "start")
    os.kill(tsq.daemon, signal.SIGSTOP)
    monkeypatch.setattr(connection, "PATIENCE", 0.05)
    with pytest.raises(TsqError, match=r"is unknown; .* check with tsq list"):
        tsq.queue.add(["true"], snapshot=True)
    assert list(tsq.home.glob(f"snapshots/*{os.getcwd()}/code"))


def test_a_request_that_cannot_be_committed_leaves_no_trace(tsq, make_gpus):
    tsq.expects_tracebacks = True
    make_gpus(1)
    tsq("gpus")
    tsq.sql("CREATE TRIGGER no BEFORE INSERT ON requests BEGIN SELECT raise(ABORT, 'no'); END")
    assert "nothing was changed, as the daemon has met a bug" in tsq.refuses("gpus", "disable", 0)
    tsq.sql("DROP TRIGGER no")
    assert tsq.wait(tsq.add("-G", 1, "true")).state == "succeeded"


def test_a_finished_job_shows_what_it_ran_until_it_is_retried(tsq):
    tsq.wait(tsq.add("echo", "lr=0.1"))
    tsq("edit", 1, "--timeout", "1h", "--", "echo", "lr=0.5")
    shown = tsq.json("show", 1)
    assert (shown["command"], shown["options"]) == ("echo lr=0.1", {})
    assert "on retry   echo lr=0.5, with --timeout 1h00m" in tsq("show", 1).stdout
    tsq("edit", 1, "--ram", "1G")
    assert tsq.json("show", 1)["request"]["ram"] is None
    assert "lr=0.5, on 0 GPUs, 1 slot, 1G of host memory, with" in tsq("show", 1).stdout
    tsq("retry", "--force", 1)
    assert (tsq.wait(1).command, tsq.log(1)) == ("echo lr=0.5", "lr=0.5\n")
    commands = [each["command"] for each in tsq.json("show", 1)["attempts"]]
    assert commands == ["echo lr=0.1", "echo lr=0.5"]


def test_a_new_snapshot_keeps_the_way_to_the_outputs_in_the_old(tsq):
    subprocess.run("git init -q; touch code", shell=True, check=True)
    old = tsq.wait(tsq.shell("cat code > output", "--snapshot")).cwd
    tsq("edit", 1, "--snapshot")
    assert (tsq.job(1).cwd, sorted(os.listdir(old))) == (old, ["code", "output"])
    tsq("retry", "--force", 1)
    new = tsq.wait(1).cwd
    assert [each["cwd"] for each in tsq.json("show", 1)["attempts"]] == [old, new]
    assert (tsq.queue.rm(1).kept, os.listdir(tsq.home / "snapshots")) == ([], [])
    assert os.path.exists("output")


def test_on_a_full_disk_a_sweep_too_large_for_one_commit_can_be_killed_and_removed(tsq, small_disk):
    tsq = small_disk
    subprocess.run(["mount", "-o", "remount,size=60m", tsq.home.parent], check=True)
    tsq("pause")
    sweep(tsq, "s", 20_000)
    tsq("daemon", "restart")
    filler = tsq.fill_disk()
    tsq("kill", "19001-20000")
    assert len(tsq.queue.ids(state="cancelled")) == 1000
    filler.unlink()
    tsq("kill", "s")
    tsq.fill_disk()
    tsq("clean", "--all")
    assert tsq.queue.ids() == []


def test_a_new_limit_for_a_sweep_counts_the_members_that_run(tsq):
    tsq("slots", 3)
    sweep(tsq, "s", 6, "--hold")
    tsq("edit", "s", "--", *tsq.gate().argv)
    tsq("release", "s")
    tsq.started(3)
    tsq("edit", "s", "--max-parallel", 2)
    tsq("slots", 8)
    tsq.says(4, "at most 2 at once")
    tsq("edit", 4, "5-6", "--max-parallel", 4)
    tsq.says(5, "at most 4 at once")
    assert tsq.queue.ids(state="running") == [1, 2, 3, 4]
    assert "job 1 is running" in tsq.refuses("edit", 6, 1, "-p", 5, "--slots", 2)
    assert tsq.job(6).priority == 0


def test_a_limit_that_is_switched_off_splits_no_line(tsq):
    tsq("pause")
    tsq.shell("printf a >> order", "--timeout", 0)
    tsq.shell("printf b >> order", "-p", 5)
    tsq.shell("printf c >> order", "-p", 9)
    # As a released daemon spelt it.
    tsq.sql("UPDATE jobs SET need = replace(need, ',1,0,', ',1,0.0,') WHERE id = 3")
    tsq("resume")
    tsq("wait")
    assert Path("order").read_text() == "cba"
