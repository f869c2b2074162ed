"""`tsq -H HOST`, through a real sshd, behind a banner and a noisy .bashrc."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.harness import BIN, PATIENCE, name_of, until
from tests.support.terminal import Terminal
from tsq import Executor, Queue, TsqError, UsageError

H = ("-H", "gpu1")


@pytest.fixture
def gpu1(lab):
    return lab.host("gpu1", cards=2)


def await_sleep(host):
    """A shell loses a SIGINT that comes as it starts a program."""
    shell = psutil.Process(until(lambda: host.job(1).pid))
    until(lambda: "sleep" in map(name_of, shell.children()))


def test_a_job_gets_the_login_there_and_nothing_of_the_laptop(tsq, gpu1):
    tsq.settings("[hosts.gpu1]\nsetup = \"echo noise; export FROM_SETUP='a b'\"\n")
    words = ["a b", "", "$HOME", "*", "'\"", "é\n", "-H"]
    source = (
        "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"
    )
    add = ["add", "-G", 1, "-e", "GIVEN=1", sys.executable, "-c", source, *words]
    added = tsq(*H, *add, env={"MINE": "secret"})
    assert (added.stdout, added.stderr) == ("1\n", "")
    tsq("wait", env={"TSQ_HOST": "gpu1"})
    argv, cwd, env = json.loads(tsq("--host=gpu1", "log", 1).stdout)
    assert (argv, cwd) == (words, str(gpu1.project))
    assert (env["FROM_BASHRC"], env["FROM_SETUP"], env["GIVEN"]) == ("yes", "a b", "1")
    assert not env.keys() & {"MINE", "TSQ_HOST", "TSQ_SETUP", "TSQ_START", "TSQ_MARK"}
    assert not (tsq.home / "index.db").exists()
    assert (gpu1.directory / "sshd.log").read_text().count("Accepted publickey") == 1


def test_each_command_prints_and_exits_as_it_does_there(tsq, gpu1):
    line = "echo step 1 loss=0.{n}; echo step 2 loss=0.0{n}; exit $(({n} - 1))"
    tsq(*H, "add", "-n", "s", "--param", "n=1,2", "--shell", line)
    tsq(*H, "wait", status=1)
    gpu1.catch_up()
    for words in (
        *("list", "list --json", "show 2", "log 1", "log 9", "tail -n 1 2", "tail --each s"),
        *(
            "wait s",
            "wait --any s",
            "wait 9",
            "wait --where n=1 --json",
            "grep nothing",
            "grep loss",
        ),
        *("results --min loss", "metrics 1", "plot s", "plot s --json", "report", "files 1"),
        *("slots", "hold 1", "retry 2 --dry-run", "clone 1 --dry-run", "edit 2 -G 9", "rm 7"),
    ):
        here, there = (
            each(*first, *words.split(), status=None) for each, first in ((tsq, H), (gpu1, ()))
        )
        assert (here.stdout, here.stderr) == (there.stdout, there.stderr), words
        assert here.returncode == there.returncode, words


def test_bytes_and_statuses_pass_unchanged(tsq, gpu1):
    data = os.urandom(3 << 20)
    (gpu1.project / "data").write_bytes(data)
    tsq(*H, "add", "--from", "-", input="cat data\nsh -c 'exit 255'\n")
    tsq(*H, "wait", status=255)
    assert tsq(*H, "log", 1, text=False).stdout == data
    ran = tsq(
        *H, "run", "-G", 0, "sh", "-c", "cat; echo e >&2; exit 3", input=data, text=False, status=3
    )
    assert (ran.stdout, ran.stderr) == (data, b"e\n")
    gpu1.started(gpu1.add("-G", 1, "sleep", 600, cwd=gpu1.project))
    assert tsq(*H, "exec", 4, "--", "pwd").stdout == f"{gpu1.project}\n"


def test_top_and_run_have_the_terminal(tsq, gpu1):
    with Terminal("tsq", *H, "top") as terminal:
        terminal.expect("no jobs yet")
        terminal.type("q")
        terminal.read_to_end()
    assert terminal.process.returncode == 0
    line = "echo ready; read word; echo got $word at $(stty size); sleep 600"
    with Terminal("tsq", *H, "run", "-G", 1, "sh", "-c", line) as terminal:
        terminal.expect("ready")
        terminal.type("this\r")
        terminal.expect("got this at 24 80")
        await_sleep(gpu1)
        terminal.type("\x03")
        terminal.read_to_end()
    assert terminal.process.returncode == 130


def test_nothing_stays_there_once_the_caller_has_gone(tsq, gpu1):
    gpu1.started(gpu1.add("sleep", 600))
    for words in (["tail", "-f", 1], ["run", "-G", 1, "sleep", 600]):
        caller = tsq.spawn(*H, *words)
        until(lambda: gpu1.served() and (words[0] == "tail" or gpu1.queue.ids(state="running")[1:]))  # noqa: B023
        caller.send_signal(signal.SIGTERM)
        until(lambda: not gpu1.served())
    assert gpu1.wait(2).finished
    assert gpu1.job(1).state == "running"


def test_the_directory_is_mapped_and_a_missing_one_is_refused(tsq, lab, gpu1):
    (lab.project / "deep").mkdir()
    assert f"gpu1 has no directory {gpu1.project}/deep" in tsq.refuses(*H, "add", "pwd", cwd="deep")
    (gpu1.directory / "data/deep").mkdir(parents=True)
    tsq.settings(f'[hosts.gpu1]\npaths = {{ "~/project" = "{gpu1.directory}/data" }}\n')
    tsq(*H, "add", "pwd", cwd="deep")
    gpu1.wait(1)
    assert gpu1.log(1) == f"{gpu1.directory}/data/deep\n"


def test_python_has_a_queue_and_an_executor_there(tsq, gpu1):
    tsq.settings(f'[hosts.gpu1]\nsetup = "PATH={BIN}:$PATH"\n')
    queue = Queue(host="gpu1")
    jobs = queue.sweep(["echo", "loss={x}"], param={"x": [1, 2]})
    assert [job.state for job in queue.wait(jobs, timeout=PATIENCE)] == ["succeeded"] * 2
    assert queue.results(min="loss")[0]["metrics"] == {"loss": 1}
    with Executor(host="gpu1", gpus=1) as pool:
        where = pool.submit(lambda: (os.uname().nodename, os.getcwd()))
        assert list(pool.map(pow, [2, 3], [2, 2])) == [4, 9]
        assert isinstance(pool.submit(int, "x").exception(PATIENCE), ValueError)
    assert where.result() == ("gpu1", str(gpu1.project))
    with pytest.raises(UsageError, match=r"unknown option 'colour'.*gpu1 has tsq \d"):
        queue.add(["true"], colour="red")
    with pytest.raises(UsageError, match="must run on gpu1"):
        queue.lease()


def test_a_function_is_not_sent_to_another_python(tsq, gpu1):
    python = gpu1.directory / "python"
    python.write_text("""#!/bin/sh\necho '["/p", [3, 99], [], true]'\n""")
    python.chmod(0o755)
    tsq.settings(f'[hosts.gpu1]\nsetup = "PATH={gpu1.directory}:$PATH"\n')
    with pytest.raises(TsqError, match=r"gpu1 has Python 3\.99"):
        Executor(host="gpu1").submit(print)


def test_doctor_checks_the_way_there(tsq, gpu1):
    assert f"{gpu1.user_home}/.local/bin/tsq is tsq" in tsq(*H, "doctor").stdout
    assert "has tsq" in tsq(*H, "list", "--newer", status=2).stderr
    tsq.settings('[hosts.gpu1]\nsetup = "source no-such-file"\n')
    assert "setup line has failed: bash: no-such-file" in tsq(*H, "doctor", status=1).stdout
    tsq.settings('[hosts.gpu1]\nsetup = "PATH=/usr/bin:/bin"\n')
    (gpu1.user_home / ".local/bin/tsq").unlink()
    said = tsq(*H, "doctor", status=1).stdout
    assert "gpu1: has no tsq" in said
    assert "pipx install" in said


def test_a_bashrc_may_end_in_another_shell(tsq, gpu1):
    with (gpu1.user_home / ".bashrc").open("a") as file:
        file.write("case $- in *i*) exec sh ;; esac\n")
    assert tsq(*H, "add", "true").stdout == "1\n"


def test_the_users_own_checks_of_ssh_apply(tsq, lab, gpu1):
    (lab.directory / "known").write_text("")
    assert "Host key verification failed" in tsq.refuses(*H, "list", start_new_session=True)


@pytest.mark.parametrize("name", ["-oProxyCommand=touch pwned", "a;touch pwned", "me@-x", "a b"])
def test_a_name_is_never_an_option_of_ssh(tsq, name):
    assert "is no host's name" in tsq.refuses("-H", name, "list", status=2)
    assert os.listdir() == []


def test_what_a_host_prints_is_inert(tsq, gpu1):
    gpu1.add("--hold", "echo", "\x1b]0;title\x07")
    (gpu1.user_home / ".bashrc").write_text("printf '\\033]0;title\\007' >&2\n")
    for hosts in ("gpu1", "gpu1,gpu1"):
        done = tsq("-H", hosts, "list")
        assert "title" in done.stdout
        assert "\x1b" not in done.stdout + done.stderr


def test_slurm_is_used_from_a_laptop_and_from_another_login_node(tsq, lab, cluster):
    first = lab.login_node("login1")
    lab.login_node("login2", first.user_home)
    tsq.settings(f'[hosts.login1]\nsetup = "PATH={cluster.directory}/bin:$PATH"\n')
    tsq("-H", "login1", "add", "--backend", "slurm", "-G", 1, "printenv", "SLURM_JOB_ID")
    tsq("-H", "login1", "wait", 1)
    assert tsq("-H", "login2", "log", 1).stdout == f"{first.job(1).slurm_id}\n"

    line = f"cd project; MINE=kept {BIN}/tsq add printenv MINE && {BIN}/tsq wait && {BIN}/tsq list"
    login = f"PATH={os.environ['PATH']}; cd; {line}"
    assert "succeeded" in subprocess.check_output(["ssh", "login2", login], text=True)
    assert first.log(2) == "kept\n"
    assert not Path(first.home.parent, "login2").exists()


def test_ctrl_c_overtakes_input_that_nobody_reads(tsq, gpu1):
    with open("/dev/zero") as endless:
        run = tsq.spawn(*H, "run", "sh", "-c", "echo ready; sleep 600", stdin=endless)
    assert run.stdout.readline() == "ready\n"
    await_sleep(gpu1)
    run.send_signal(signal.SIGINT)
    assert run.wait(PATIENCE) == 130


def test_a_slow_login_is_waited_for(tsq, gpu1):
    (gpu1.user_home / ".bashrc").write_text("case $- in *i*) sleep 9 ;; esac\n")
    assert tsq(*H, "list", "--json").stdout == "[]\n"
