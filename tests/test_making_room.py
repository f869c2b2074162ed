"""`requeue`, `--preemptible`, `signal`, edits of a running job, groups and the site's settings."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.support import dying_daemon, nvml
from tests.support.harness import READY_THEN_SLEEP, Tsq, is_frozen, until
from tsq import UsageError

# As Lightning does, it exits with 0 after a stop.
TRAINER = f"trap 'exit 0' TERM; test $TSQ_ATTEMPT != 1 || {{ {READY_THEN_SLEEP}; }}"


def test_a_requeued_job_keeps_its_place_its_dependents_and_its_retries(tsq):
    tsq.shell(f"echo 1 >> order; {TRAINER}", "--on-finish", "echo hook >> hooks")
    tsq.shell("echo 2 >> order", "--after", 1)
    tsq.shell("echo 3 >> order")
    tsq.shell("echo 4 >> order")
    tsq.prints(1, "ready")
    tsq("urgent", 4)
    tsq("requeue", 1)
    tsq("wait", "1-4")
    assert Path("order").read_text().split() == list("14123")
    attempts = tsq.json("show", 1)["attempts"]
    assert [(each["state"], each["cause"], each["exit_code"]) for each in attempts] == [
        ("cancelled", "requeued", 0),
        ("succeeded", None, 0),
    ]
    until(lambda: Path("hooks").exists() and not tsq.sql("SELECT * FROM hooks"))
    assert (Path("hooks").read_text(), tsq.sql("SELECT max(retried) FROM jobs")) == (
        "hook\n",
        [(0,)],
    )
    assert "jobs that run" in tsq.refuses("requeue", 1)
    with pytest.raises(UsageError):
        tsq.queue.requeue(None)


def test_requeue_can_hold_and_a_kill_outranks_it(tsq):
    line = "trap '' TERM; echo up; sleep 600"
    tsq.prints(tsq.shell(line, "--grace", "1h"), "up")
    tsq("requeue", "--hold", "--grace", 0, 1)
    tsq.becomes(1, "held")
    tsq("release", 1)
    until(lambda: tsq.job(1).attempt == 2)
    tsq.prints(1, "up")
    tsq("requeue", 1)
    tsq("kill", 1)
    assert "stop already" in tsq.refuses("requeue", 1)
    tsq("kill", "--grace", 0, 1)
    assert (tsq.wait(1).state, tsq.job(1).cause, tsq.job(1).attempt) == ("cancelled", None, 2)


def test_a_job_in_a_terminal_is_not_requeued(tsq):
    run = tsq.spawn("run", "sleep", "600")
    until(tsq.queue.ids)
    tsq.started(1)
    assert "tsq run" in tsq.refuses("requeue", 1)
    tsq("kill", 1)
    run.communicate(timeout=40)


def test_an_ordinary_job_preempts_one_of_its_own_queue(tsq, make_gpus):
    make_gpus(1, "preempt_pause = 0")
    tsq.prints(tsq.shell(TRAINER, "-G", 1, "--preemptible", "-p", 9), "ready")
    assert tsq.wait(tsq.add("-G", 1, "true")).state == "succeeded"
    assert (tsq.wait(1).state, tsq.job(1).attempt) == ("succeeded", 2)
    assert "add -G 1" in tsq.refuses("add", "--preemptible", "true", status=2)
    for option in (["--preemptible", "-G", 1], ["--group", "g"]):
        assert "slurm" in tsq.refuses("add", "--backend", "slurm", *option, "true", status=2)


def test_a_signal_reaches_the_handler_and_spares_its_shell_and_workers(tsq):
    Path("train.py").write_text("""
import signal, subprocess
worker = subprocess.Popen(["sleep", "600"])
signal.signal(signal.SIGUSR1, lambda *_: print("saved", worker.poll()))
print("up")
worker.wait()""")
    tsq.prints(tsq.shell("python train.py | cat; echo over"), "up")
    assert "would end it" in tsq.refuses("signal", "USR2", 1)
    tsq("daemon", "stop")
    for times in (1, 2):
        assert tsq("signal", "USR1", 1).stderr == ""
        tsq.prints(1, "saved None\n" * times)
    assert tsq.job(1).state == "running"
    assert "not a signal" in tsq.refuses("signal", "USR9", 1, status=2)
    assert "all got it" in tsq("signal", "KILL", 1).stderr
    assert tsq.wait(1).signal == 9
    assert "jobs that run" in tsq.refuses("signal", "USR1", 1)


def test_a_shell_is_signalled_before_its_child_can_end_and_let_it_go_on(tsq, monkeypatch):
    tsq.shell("(sh -c 'echo up; exec sleep 600'; echo next); echo next")
    tsq.prints(1, "up")
    chain = [psutil.Process(tsq.started(1).pid)]
    for _ in range(2):
        chain += chain[-1].children()
    signalled = []
    with monkeypatch.context() as patch:
        patch.setattr(psutil.Process, "send_signal", lambda each, _: signalled.append(each))
        tsq.queue.signal("KILL", 1)
    assert (signalled, len(chain)) == (chain, 3)


def test_a_shell_that_traps_the_signal_gets_it(tsq):
    tsq.prints(tsq.shell(f"trap 'echo got' USR2; {READY_THEN_SLEEP}; wait"), "ready")
    assert tsq.queue.signal("usr2", 1) == {1: True}
    tsq.prints(1, "got")
    assert tsq.job(1).state == "running"


def test_a_running_jobs_limits_name_and_hook_change_at_once(tsq):
    tsq.started(tsq.add("--timeout", "1h", "sleep", "600"))
    assert "requeue --hold" in tsq.refuses("edit", 1, "--timeout", 1, "-N", 0)
    tsq("edit", 1, "--timeout", 1, "-n", "new", "-p", 3, "--on-finish", "touch hooked")
    job = tsq.wait(1)
    assert (job.cause, job.name, job.priority, job.attempt) == ("timeout", "new", 3, 1)
    until(Path("hooked").exists)


def test_a_limit_can_be_lifted_and_a_pattern_added(tsq):
    # The job freezes its runner, which so cannot act on the limit before the edit has come.
    line = "kill -STOP $PPID; while echo loss=nan; do sleep 0.1; done"
    tsq.shell(line, "--timeout", 4)
    runner = until(lambda: tsq.job(1).runner_pid)
    until(lambda: is_frozen(runner))
    tsq("edit", 1, "--timeout", 0, "--fail-on", "nan")
    until((tsq.home / "jobs/1/1/limits.json").exists)
    until(lambda: tsq.job(1).seconds > 4)
    os.kill(runner, signal.SIGCONT)
    assert tsq.wait(1).cause == "fatal_output"


@pytest.mark.parametrize(
    ("patterns", "words", "cause"),
    [
        (["edited: ", "COMMIT", "limits.json"], ["edit", 1, "--timeout", 1], "timeout"),
        (["put back", "COMMIT", "open"], ["requeue", 1], "requeued"),
    ],
)
def test_a_crash_after_the_commit_loses_neither(tsq, monkeypatch, patterns, words, cause):
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    daemon = dying_daemon.start(tsq, *patterns)
    tsq.prints(tsq.shell(TRAINER), "ready")
    client = tsq.spawn(*words)
    daemon.wait(40)
    tsq("daemon", "start")
    client.communicate(timeout=40)
    tsq.wait(1)
    assert tsq.json("show", 1)["attempts"][0]["cause"] == cause


def test_each_group_keeps_to_its_own_slots(tsq, make_gpus):
    make_gpus(2)
    for group, gpus in (("io", 0), ("eval", 1), ("", 0)):
        tsq.queue.sweep(["sleep", "{n}"], param={"n": [600, 601]}, gpus=gpus, group=group)
    tsq.says(4, "waits for 1 slot in eval (1 of 1 taken)")
    until(lambda: tsq.queue.ids(state="running") == [1, 3, 5])
    tsq("pause", "--group", "eval")
    for group in ("io", "eval"):
        tsq("slots", 2, "--group", group)
    tsq.started(2)
    tsq.says(4, "its group is paused; run tsq resume --group eval")
    tsq("daemon", "restart")
    assert tsq.json("groups")[0] == {
        "group": "eval", "slots": 2, "paused": True, "queued": 1, "held": 0, "running": 1,
    }  # fmt: skip
    assert "did you mean eval?" in tsq("resume", "--group", "evl").stderr
    tsq("resume", "--group", "eval")
    assert (tsq.started(4).group, tsq.job(6).state) == ("eval", "queued")
    assert (tsq("slots").stdout, tsq("slots", "--group", "io").stdout) == ("1\n", "2\n")
    assert tsq("list", "-q", "--group", "io").stdout == "1\n2\n"
    assert "tsq slots N --group io" in tsq.refuses("add", "--group", "io", "-N", 3, "true")


def site(text):
    Path(os.environ["TSQ_SITE_CONFIG"]).write_text(text)


def test_a_user_can_only_narrow_the_sites_limits(tsq, make_gpus):
    site("[gpu]\nmax = 2\nallow = [1, 2, 3]\n[defaults]\ntimeout = '1h'\nretries = 1")
    allowed = [nvml.uuid(card) for card in (3, 2, 0)]
    make_gpus(4, f"max = 4\nallow = {allowed}\n[defaults]\nretries = 2")
    assert [gpu.state for gpu in tsq.queue.gpus()] == ["disabled"] * 2 + ["free"] * 2
    job = tsq.started(tsq.add("-G", 1, "sleep", "600"))
    assert (job.gpus, tsq.json("show", 1)["options"]) == ([3], {"retries": 2, "timeout": 3600})

    site("[gpu]\nmax = 1")
    assert "[gpu] max is 1" in tsq.refuses("add", "-G", 2, "true")
    tsq.says(tsq.add("-G", 1, "--preemptible", "true"), "the site's [gpu] max")
    other = Tsq(tsq.directory, tsq.directory / "other")
    other.says(other.add("-G", 1, "true"), "the site's [gpu] max")

    tsq("edit", 1, "--preemptible")
    assert other.wait(1).state == "succeeded"

    site("[gpu]\nmax = 0\nfrom_a_later_release = 1")
    assert "[gpu] max is 0" in tsq.refuses("add", "-G", 1, "true")
    site("[gpu]\nmaxx = 1")
    assert "site.toml" in tsq("add", "-G", 1, "true").stderr
    assert "site.toml" in tsq.says(3, "is not a setting").reason
    assert "maxx" in tsq("doctor", status=1).stdout
