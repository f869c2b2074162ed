"""`--on-finish` and `--notify`."""

import subprocess

import apprise
import psutil
import pytest

from tests.support.harness import PATIENCE, kill, until
from tsq import Executor
from tsq.hook.__main__ import _room_for_the_body
from tsq.hook.fitting import fitted


def history(tsq, job):
    return "\n".join(each["event"] for each in tsq.queue.show(job)["history"])


def commands_that_run():
    descendants = psutil.Process().children(recursive=True)
    return [
        each.info["cmdline"] for each in psutil.process_iter(["cmdline"]) if each in descendants
    ]


def test_on_finish_runs_for_every_final_state(tsq):
    hook = ["--on-finish", "echo $TSQ_JOB_ID $TSQ_STATE ${TSQ_EXIT_CODE:--} ${TSQ_LOG##*/} >> seen"]
    tsq.add(*hook, "true")
    tsq.shell("exit 3", *hook)
    tsq.add(*hook, "--after", 2, "true")
    tsq("kill", tsq.add(*hook, "--hold", "true"))
    kill(tsq.started(tsq.add(*hook, "sleep", "600")).runner_pid)
    seen = tsq.directory / "work/seen"
    until(lambda: seen.exists() and seen.read_text().count("\n") == 5)
    assert sorted(seen.read_text().splitlines()) == [
        "1 succeeded 0 output.log",
        "2 failed 3 output.log",
        "3 skipped -",
        "4 cancelled -",
        "5 lost - output.log",
    ]


def test_a_hook_that_fails_or_hangs_holds_nothing_up_and_shows_in_the_history(tsq):
    hangs = "exec sleep 60$TSQ_JOB_ID"
    tsq.add("--on-finish", hangs, "true")
    tsq.add("--on-finish", "echo no such bucket; exit 2", "true")
    until(lambda: "--on-finish failed: exited with code 2: no such bucket" in history(tsq, 2))
    until(lambda: ["sleep", "601"] in commands_that_run())
    tsq.settings("[notify]\ntimeout = 1")
    tsq.add("--on-finish", hangs, "true")
    until(lambda: "--on-finish failed: took over 1s" in history(tsq, 3))
    until(lambda: ["sleep", "603"] not in commands_that_run())


def test_a_message_holds_the_result_but_neither_the_command_nor_the_log(tsq, inbox):
    tsq.settings(inbox.settings)
    source = "print('last words'); print('val_acc=0.5'); raise KeyError('lr')"
    tsq.queue.add(["python", "-c", source], notify=True, name="big", params={"lr": 0.1})
    message = inbox.expect("job 1 (big) failed")
    assert message.splitlines()[:-1] == ["lr=0.1", "KeyError: 'lr'", "val_acc=0.5"]


def test_secrets_are_masked_in_all_of_a_message(tsq, inbox):
    tsq.settings(f"{inbox.settings}log_lines = 5")
    line = 'echo last words $HF_TOKEN $MY_KEY {db}; echo "error: 401 for $2" >&2; exit 1'
    options = [
        "--notify",
        "-e",
        "MY_KEY=hush2",
        "--param",
        "db=pg://me:hush3@host",
        "-n",
        "to-hush4",
    ]
    command = ["sh", "-c", line, "sh", "--api-key", "hush4"]
    tsq("add", *options, *command, env={"HF_TOKEN": "hush1"})
    message = inbox.expect("sweep to-*** ended")
    assert "error: 401 for ***" in message
    assert "│ last words *** *** pg://me:***@host" in message
    assert "hush" not in str(inbox.messages)


def test_the_secrets_of_a_call_and_of_a_sourced_file_are_masked(tsq, inbox):
    tsq.settings(inbox.settings)
    (tsq.directory / "work/keys").write_text("export HF_TOKEN=hush1\n")
    tsq.shell('source keys; echo "error: $HF_TOKEN" >&2; false', "--notify")

    def ask(api_key):
        raise RuntimeError(f"{api_key} is wrong")

    Executor(notify=True).submit(ask, "hush2").exception()
    assert "error: ***" in inbox.expect("job 1 failed")
    assert "RuntimeError: *** is wrong" in inbox.expect("sweep ask ended")
    assert "hush" not in str(inbox.messages)


def test_no_notify_sends_nothing_about_that_job(tsq, inbox):
    tsq.settings(f"{inbox.settings}stuck_after = 0.2\n[defaults]\nnotify = true")
    stuck = "echo 'NCCL error: unhandled system error'; sleep 600"
    tsq.says(tsq.shell(stuck, "--no-notify", "-N", 0), "NCCL")
    tsq.shell(stuck, "-N", 0)
    inbox.expect("job 2 looks stuck")
    assert "--no-notify" in tsq("show", tsq("clone", 1, "--hold").stdout.strip()).stdout
    tsq("add", "--hold", "-n", "grid", "--param", "n=1,2", "echo", "loss=0.{n}")
    tsq("edit", 4, "--no-notify")
    tsq("kill", 1, 3)
    tsq("release", "grid")
    assert inbox.expect("sweep grid ended: 1 succeeded").endswith("\njob 5 n=2: loss=0.2")
    until(lambda: not tsq.sql("SELECT * FROM hooks"))
    assert len(inbox.messages) == 2


def test_a_sweep_sends_one_summary(tsq, inbox):
    tsq.settings(inbox.settings)
    tsq("add", "--notify", "-n", "grid", "--param", "n=0,3,0", "--shell", "exit {n}")
    assert inbox.expect("2 succeeded, 1 failed") == tsq("report", "grid").stdout.strip()
    assert "1 x exited with code 3: job 2 (n=3)" in tsq("report").stdout
    until(lambda: not tsq.sql("SELECT * FROM hooks"))
    assert len(inbox.messages) == 1


def test_a_lost_card_and_a_stuck_job_each_send_one(tsq, make_gpus, inbox):
    gpus = make_gpus(2, inbox.settings + "stuck_after = 0.2")
    tsq.started(tsq.shell("echo 'NCCL error: unhandled system error'; sleep 600", "-G", 1))
    gpus.set(1, error=15)
    assert "GPU is lost" in inbox.expect("GPU 1 is lost")
    assert "NCCL error" in inbox.expect("job 1 looks stuck")
    until(lambda: not tsq.sql("SELECT * FROM hooks"))
    tsq("daemon", "restart")
    tsq("gpus")
    assert (len(inbox.messages), tsq.sql("SELECT * FROM hooks")) == (2, [])


def test_a_message_that_cannot_be_sent_shows_in_the_history_without_its_address(tsq, inbox):
    tsq.settings(f"[notify]\nurls = ['{inbox.url}', '{inbox.url}broken-secret']")
    tsq.add("--notify", "true")
    until(lambda: "the message failed: could not send to address 2" in history(tsq, 1))
    assert "secret" not in history(tsq, 1) + (tsq.home / "daemon.log").read_text()


def test_rm_waits_for_a_hook_that_needs_the_log(tsq):
    gate = tsq.gate()
    tsq.wait(tsq.add("--on-finish", f"{gate.line}; cp $TSQ_LOG copy", "echo", "kept"))
    removal = tsq.spawn("rm", 1)
    with pytest.raises(subprocess.TimeoutExpired):
        removal.wait(1)
    gate.open()
    assert removal.wait(PATIENCE) == 0
    assert (tsq.directory / "work/copy").read_text() == "kept\n"
    tsq.add("--on-finish", "tsq rm $TSQ_JOB_ID", "true")
    until(lambda: not tsq.queue.ids())


def test_a_message_fits_the_limit_that_apprise_has_for_its_service():
    pushover = apprise.Apprise(f"pover://{'u' * 30}@{'t' * 30}")
    assert _room_for_the_body(pushover, "a title") == 1024


@pytest.mark.parametrize("most", [2000, 1024, 160])  # Discord, Pushover and an SMS.
def test_the_reason_outlasts_the_log_and_the_parameters(most):
    body = f"{'lr=0.1 ' * 70}\nCUDA out of memory"
    text = fitted(body, [f"line {number} {'x' * 200}" for number in range(15)], most)
    assert (len(text) <= most, "CUDA out of memory" in text) == (True, True)
    assert ("line 14" in text, "line 0" in text) == (most > 160, False)


def test_a_long_body_gives_way_to_the_logs_last_line():
    assert fitted(f"{'x' * 1100}\nexit code 1", ["a", "ValueError"], 1024).endswith("ValueError")
