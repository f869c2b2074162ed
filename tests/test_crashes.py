"""No crash of the daemon, a runner or the machine loses a job or runs one twice."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import dying_daemon, nvml
from tests.support.harness import READY_THEN_SLEEP, Tsq, alive, kill, until

COUNT = "echo $TSQ_JOB_ID >> runs"


def runs(tsq):
    return sorted(map(int, (tsq.directory / "work/runs").read_text().split()))


def test_concurrent_adds_start_one_daemon_and_never_share_a_card(tsq, make_gpus):
    make_gpus(4)
    tsq.settings("")
    gate = tsq.gate()
    line = f"card=on$CUDA_VISIBLE_DEVICES; mkdir $card && {gate.line} && sleep 0.05 && rmdir $card"
    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(lambda _: tsq.shell(line, "-G", "1"), range(40)))
    assert sorted(ids) == list(range(1, 41))
    until(lambda: len(os.listdir()) == 4)
    gate.open()
    jobs = tsq.json("wait", "1-40")
    assert {job["gpus"][0] for job in jobs} == {0, 1, 2, 3}
    assert all(job["gpu_uuids"] == [nvml.uuid(job["gpus"][0])] for job in jobs)
    assert (tsq.home / "daemon.log").read_text().count(" serves ") == 1
    assert psutil.Process(tsq.daemon).name() == "tsq-daemon"


def test_jobs_outlive_a_killed_daemon_and_are_adopted(tsq, make_gpus, monkeypatch):
    make_gpus(2)
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    tsq("daemon", "start")
    gate = tsq.gate()
    short = tsq.shell(f"{COUNT}; echo before; {gate.line}; echo after; exit 7", "-G", "1")
    long = tsq.shell(f"{COUNT}; exec sleep 600", "-G", "1")
    queued = [tsq.shell(COUNT, "-G", "1") for _ in range(3)]
    survivor = tsq.started(long)
    tsq.prints(short, "before")
    assert psutil.Process(survivor.runner_pid).name() == "tsq-runner"
    tsq.kill_daemon()

    listing = tsq("list", "--json")
    assert [job["state"] for job in json.loads(listing.stdout)] == ["running"] * 2 + ["queued"] * 3
    assert "daemon is not running" in listing.stderr
    follower = tsq.spawn("tail", "-f", short)
    assert follower.stdout.readline() == "before\n"
    gate.open()
    assert (follower.stdout.read(), follower.wait()) == ("after\n", 0)
    assert tsq.json("show", short)["exit_code"] == 7
    assert "TSQ_AUTOSTART" in tsq.refuses("add", "true")
    assert tsq.json("daemon", "status")["running"] is False

    tsq("daemon", "start")
    assert [tsq.wait(job).gpus for job in queued] == [tsq.job(short).gpus] * 3
    assert (tsq.job(long).pid, tsq.job(long).gpus) == (survivor.pid, survivor.gpus)
    tsq("kill", long)
    assert tsq.wait(long).state == "cancelled"
    assert not alive(survivor.pid)
    assert runs(tsq) == [1, 2, 3, 4, 5]


STARTS, ENDS = "UPDATE jobs SET .*state = 'running',", "UPDATE jobs SET .*state = 'failed',"
STEPS = {
    "leased": [STARTS],
    "directory made": ["open .*jobs/1/1/lock"],
    "locked": ["open .*jobs/1/1/control"],
    "control opened": [STARTS, "COMMIT"],
    "launch committed": [STARTS, "send_fds [1-9]"],
    "handed over": [STARTS, "send_fds [1-9]", "sent"],
    "result seen": [ENDS],
    "ending written": [ENDS, "UPDATE gate_parents"],
    "dependents freed": [ENDS, "COMMIT"],
    "ending committed": ["subprocess.*tsq.hook"],
    "hook started": ["subprocess.*tsq.hook", "SELECT"],
    "hook done": ["DELETE FROM hooks", "COMMIT"],
}


@pytest.mark.parametrize("step", STEPS)
def test_the_daemon_may_die_after_any_step(tsq, make_gpus, monkeypatch, step):
    make_gpus(1)
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    daemon = dying_daemon.start(tsq, *STEPS[step])
    hook = "echo $TSQ_EXIT_CODE >> hook"
    tsq.shell(f"{COUNT}; exit 7", "-G", "1", "--hold", "--on-finish", hook)
    tsq.shell(COUNT, "-G", "1", "--after-any", "1")
    tsq("release", 1)
    assert daemon.wait(40) == -signal.SIGKILL
    tsq("daemon", "start")
    assert tsq.wait(2).state == "succeeded"
    assert (tsq.job(1).exit_code, tsq.job(1).attempt, runs(tsq)) == (7, 1, [1, 2])
    until(lambda: not tsq.sql("SELECT * FROM hooks"))
    assert set((tsq.directory / "work/hook").read_text().split()) == {"7"}


def test_a_runner_restarts_a_crashed_daemon(tsq):
    gate = tsq.gate()
    tsq.started(tsq.add(*gate.argv))
    tsq.shell(COUNT)
    tsq.kill_daemon()
    gate.open()
    until(lambda: tsq.job(2).finished)
    assert runs(tsq) == [2]


def test_a_stopped_daemon_stays_stopped_until_someone_wants_it(tsq):
    gate = tsq.gate()
    runner = tsq.started(tsq.add(*gate.argv)).runner_pid
    tsq.add("true")
    tsq("daemon", "stop")
    gate.open()
    until(lambda: not alive(runner))
    assert "daemon is not running" in tsq("list").stdout
    assert tsq("daemon", "status", status=1).stdout == "not running\n"
    tsq("wait", 2)


def test_list_restarts_a_crashed_daemon_only_if_work_is_unfinished(tsq):
    tsq.add("--hold", "true")
    tsq.kill_daemon()
    tsq("list")
    assert tsq.daemon
    tsq("kill", 1)
    tsq.kill_daemon()
    tsq("list")
    assert not tsq.daemon


def test_wait_outlasts_a_restart(tsq):
    gate = tsq.gate()
    tsq.add(*gate.argv)
    waiter = tsq.spawn("wait", tsq.shell("exit 5"))
    tsq("daemon", "restart")
    tsq.kill_daemon()
    gate.open()
    assert waiter.wait(40) == 5


def test_a_hung_daemon_is_given_up_on_and_reads_still_work(tsq):
    tsq.prints(tsq.shell(f"echo hello; {tsq.gate().line}"), "hello")
    hung = tsq.daemon
    os.kill(hung, signal.SIGSTOP)
    assert "running" in tsq("list").stdout
    assert tsq("tail", 1).stdout == "hello\n"
    assert "is unknown; run tsq daemon restart" in tsq.refuses("add", "true")
    os.kill(hung, signal.SIGCONT)
    assert tsq.add("true") == 2
    os.kill(hung, signal.SIGSTOP)
    tsq("daemon", "restart")
    assert tsq.daemon != hung
    assert tsq.job(1).state == "running"


def test_a_daemon_started_by_a_job_is_not_part_of_it(tsq, no_autostart):
    gate = tsq.gate()
    job = tsq.started(tsq.shell(f"{gate.line}; x=$(TSQ_AUTOSTART=1 tsq add sleep 600)"))
    tsq.kill_daemon()
    gate.open()
    assert tsq.wait(job.id).state == "succeeded"
    assert tsq.queue.show(job.id)["leftovers"] == []
    assert "TSQ_JOB_ID" not in psutil.Process(tsq.daemon).environ()
    assert alive(tsq.started(2).pid)


def test_a_killed_runner_leaves_no_process_and_keeps_its_card_until_then(tsq, make_gpus):
    make_gpus(1)
    other = Tsq(tsq.directory, tsq.directory / "other")
    children = "env -i setsid sleep 600 & echo $!; sleep 600 >/dev/null 2>&1 & echo $!"
    job = tsq.shell(f"{children}; echo ready; wait", "-G", "1")
    tsq.prints(job, "ready")
    pids = [tsq.started(job).pid, *map(int, tsq.log(job).split()[:2])]
    tsq("daemon", "stop")
    kill(tsq.job(job).runner_pid)
    assert tsq.job(job).state == "running"
    other.says(other.add("-G", "1", "true"), "leased by")
    tsq("daemon", "start")
    ended = tsq.wait(job)
    assert (ended.state, ended.cause, ended.exit_code) == ("lost", "runner_died", None)
    assert not any(map(alive, pids))
    assert len(tsq.queue.show(job)["leftovers"]) == 3
    assert other.wait(1).state == "succeeded"


def test_a_killed_launcher_is_replaced(tsq):
    tsq.wait(tsq.add("true"))
    kill(tsq.helpers("tsq-launcher")[0].pid)
    assert tsq.wait(tsq.add("true")).state == "succeeded"


def crash_everything(tsq, job):
    tsq.kill_daemon()
    kill(job.runner_pid)
    kill(job.pid)


def test_after_a_reboot_running_jobs_are_lost_and_queued_ones_resume(tsq):
    job = tsq.started(tsq.add("sleep", "600"))
    tsq.shell(COUNT)
    token = until(lambda: psutil.Process(job.pid).environ().get("TSQ_TOKEN"))
    crash_everything(tsq, job)
    tsq.sql("UPDATE jobs SET launch = json_set(launch, '$.boot', 'an earlier boot') WHERE id = 1")
    lookalike = subprocess.Popen(["sleep", "600"], env={"TSQ_TOKEN": token, "PATH": os.defpath})
    assert (tsq.job(1).state, tsq.job(1).cause) == ("lost", "reboot")
    assert tsq.wait(2).state == "succeeded"
    assert (tsq.job(1).state, tsq.job(1).cause, lookalike.poll()) == ("lost", "reboot", None)


@pytest.mark.parametrize("blank", [b"", bytes(400)])
def test_a_result_that_a_power_cut_has_left_blank_is_no_result(tsq, blank):
    crash_everything(tsq, tsq.started(tsq.add("sleep", "600")))
    tsq.sql("UPDATE jobs SET launch = json_set(launch, '$.boot', 'an earlier boot')")
    (tsq.home / "jobs/1/1/result.json").write_bytes(blank)
    assert (tsq.wait(1).state, tsq.job(1).cause) == ("lost", "reboot")


def test_a_reused_pid_is_never_signalled(tsq):
    job = tsq.started(tsq.add("sleep", "600"))
    crash_everything(tsq, job)
    stranger = subprocess.Popen(["sleep", "600"], start_new_session=True)
    for name, key in (("started", "runner_pid"), ("live.json", "pid")):
        path = tsq.home / "jobs/1/1" / name
        long_ago = {key: stranger.pid, "born": 1}
        path.write_text(json.dumps(json.loads(path.read_text()) | long_ago))
    tsq("kill", 1)
    assert tsq.wait(1).state == "lost"
    assert stranger.poll() is None


def test_an_orderly_shutdown_lets_a_job_save_and_marks_it_failed(tsq):
    job = tsq.shell(f"trap 'echo saved; exit 0' TERM; {READY_THEN_SLEEP}")
    tsq.add("true")
    tsq.prints(job, "ready")
    runner, daemon = tsq.started(job).runner_pid, tsq.daemon
    kill(daemon, signal.SIGTERM)
    kill(runner, signal.SIGTERM)
    ended = tsq.job(job)
    assert (ended.state, ended.cause, ended.exit_code) == ("failed", "reboot", 0)
    assert (tsq.log(job), tsq.daemon) == ("ready\nsaved\n", None)
    (tsq.home / "stopped").write_text('"an earlier boot"')
    tsq("list")
    until(lambda: tsq.job(2).state == "succeeded")


def test_launches_that_keep_failing_pause_dispatch_and_lose_nothing(tsq):
    tsq("add", "--hold", "--param", "n=1..4", "true", "{n}")
    for job in (1, 2, 3):
        (tsq.home / f"jobs/{job}").write_text("in the way")
    tsq("release", "1-4")
    until(lambda: "jobs cannot be launched" in tsq("daemon", "status").stdout)
    for job in (1, 2, 3):
        (tsq.home / f"jobs/{job}").unlink()
    jobs = tsq.wait("1-4")
    assert {(job.state, job.attempt) for job in jobs} == {("succeeded", 1)}


def test_a_dead_runners_job_is_found_even_without_its_token_or_its_pipe(tsq):
    job = tsq.started(tsq.shell("exec env -i sleep 600 >out 2>&1"))
    until(lambda: psutil.Process(job.pid).name() == "sleep")
    kill(job.runner_pid)
    assert (tsq.wait(1).state, alive(job.pid)) == ("lost", False)


def test_deleting_a_running_jobs_directory_does_not_start_it_again(tsq):
    job = tsq.started(tsq.shell(f"{COUNT}; echo ready; exec sleep 600"))
    tsq.prints(1, "ready")
    (tsq.home / "jobs/1").rename(tsq.directory / "doomed")
    shutil.rmtree(tsq.directory / "doomed")
    assert "directory was deleted" in tsq.wait(1).reason
    assert (runs(tsq), alive(job.pid)) == ([1], False)
