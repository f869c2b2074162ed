"""A GPU for a person: `tsq run`, leases and `tsq exec`."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.harness import PATIENCE, READY_THEN_SLEEP, Tsq, alive, until
from tests.support.terminal import Terminal


def test_run_shows_a_live_line_and_goes_ahead_of_its_owners_jobs(tsq, make_gpus):
    make_gpus(1)
    gate = tsq.gate()
    tsq.started(tsq.add("-G", 1, "--timeout", "2h", *gate.argv))
    tsq.add("-G", 1, "-p", 5, "sleep", "600")
    with Terminal(tsq.program, "run", "-G", 1, "echo", "mine", columns=120) as terminal:
        terminal.expect("waits for a GPU", times=3)
        assert re.search(
            r"job 3, \d+s: starts by \d\d:\d\d; waits for a GPU: job 1", terminal.plain
        )
        gate.open()
        assert terminal.read_to_end().endswith("\r\x1b[Kmine\r\n")


def test_run_estimates_its_start_from_another_queues_notice(tsq, make_gpus):
    make_gpus(1)
    other = Tsq(tsq.directory, tsq.directory / "other")
    other.started(other.shell("echo ' 10%|#  | 1/10 [01:00<2:00:00, 60s/it]'; sleep 600", "-G", 1))
    with Terminal(tsq.program, "run", "-G", 1, "true", columns=120) as terminal:
        terminal.expect("starts at about ")
        other("kill", 1)
        terminal.read_to_end()
    assert terminal.process.returncode == 0


def test_a_lease_goes_ahead_of_its_owners_jobs(tsq, make_gpus):
    make_gpus(1)
    tsq("add", "-G", 1, "--param", "n=600..602", "sleep", "{n}")
    tsq.started(1)
    holder = tsq.add("-G", 0, sys.executable, "-c", "import tsq\nwith tsq.Queue().lease(): pass")
    until(lambda: 5 in tsq.queue.ids())
    tsq("kill", 1)
    assert tsq.wait(holder).state == "succeeded"


def test_run_warns_before_its_time_limit(tsq):
    with Terminal(tsq.program, "run", "--timeout", "1h", "sh", "-c", "echo up; read x") as terminal:
        terminal.expect("up")
        tsq("edit", 1, "--timeout", "14s")
        terminal.expect("job 1 reaches its time limit in ")
        terminal.expect("tsq edit 1 --timeout")
        terminal.type("\n")
        terminal.read_to_end()
    assert "time limit" not in tsq.log(1)


@pytest.mark.parametrize("words", [["train.py"], ["-m", "pdb", "train.py"]])
def test_a_debugger_in_a_queued_job_fails_it_and_names_tsq_run(tsq, words):
    Path("train.py").write_text("def train():\n    breakpoint()\n    print('done')\ntrain()\n")
    job = tsq.wait(tsq.add(sys.executable, *words))
    assert (job.state, job.reason.endswith("use tsq run")) == ("failed", True)


def test_a_program_that_pdb_runs_to_its_end_has_succeeded(tsq):
    Path("train.py").write_text("print('done')")
    job = tsq.wait(tsq.add(sys.executable, "-m", "pdb", "-c", "continue", "train.py"))
    assert (job.state, "(Pdb)" in tsq.log(1)) == ("succeeded", True)


def test_exec_has_the_jobs_directory_variables_and_cards(tsq, make_gpus, either_link):
    make_gpus(2)
    Path("sub").mkdir()
    job = "--gpu-ids", 1, "--cwd", "sub", "-e", "OUT=run{tsq.id}", "sleep", "600"
    tsq.started(tsq.add(*job, env={"KEPT": "yes"}))
    line = "echo $PWD $OUT $KEPT $CUDA_VISIBLE_DEVICES $TSQ_JOB_ID."
    line += " $MINE $TSQ_RESULT $MASTER_PORT; exit 3"
    done = tsq("exec", 1, "--", "sh", "-c", line, env={"MINE": "no"}, status=3)
    assert done.stdout == f"{Path('sub').absolute()} run1 yes 1 1.\n"
    assert tsq.queue.exec(1, ["test", "-d", "../sub"]) == 0
    assert "put -- before" in tsq.refuses("exec", 1, "ls", status=2)
    assert "cannot run nosuch" in tsq.refuses("exec", 1, "--", "nosuch", status=125)
    assert "but held" in tsq.refuses("exec", tsq.add("--hold", "true"), status=125)
    assert tsq.job(1).state == "running"


def test_a_shell_beside_a_job_outlasts_ctrl_c_and_ends_with_the_job(tsq, monkeypatch):
    monkeypatch.setenv("SHELL", "sh")
    tsq.started(tsq.add("sleep", "600"))
    with Terminal(tsq.program, "exec", 1) as terminal:
        terminal.type("(echo in $TSQ_JOB_ID; exec sleep 600)\n")
        terminal.expect("in 1")
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("nohup sleep 600 & echo $! > pid; echo left $TSQ_JOB_ID\n")
        terminal.expect("left 1")
        tsq("kill", 1)
        assert "job 1 has ended" in terminal.read_to_end()
    tsq.wait(1)
    assert not alive(int(Path("pid").read_text()))


def test_what_a_command_has_left_beside_a_job_ends_with_the_job_too(tsq):
    gate = tsq.gate()
    tsq.started(tsq.add(*gate.argv))
    pid = int(tsq("exec", 1, "--", "sh", "-c", "setsid sleep 600 >/dev/null 2>&1 & echo $!").stdout)
    assert alive(pid)
    gate.open()
    assert (tsq.wait(1).state, alive(pid)) == ("succeeded", False)


def test_so_does_a_command_that_has_dropped_its_environment(tsq):
    tsq.started(tsq.add("sleep", "600"))
    beside = tsq.spawn("exec", 1, "--", "env", "-i", "sh", "-c", "echo up; exec sleep 600")
    assert beside.stdout.readline() == "up\n"
    tsq("kill", 1)
    assert "job 1 has ended" in beside.communicate(timeout=PATIENCE)[1]


def test_an_interactive_shell_is_hung_up_on_and_need_not_be_killed(tsq):
    with Terminal(tsq.program, "run", "--grace", "1h", "bash", "--norc") as terminal:
        terminal.type("echo in $TSQ_JOB_ID\n")
        terminal.expect("in 1")
        tsq("kill", 1)
        terminal.read_to_end()
    assert tsq.job(1).state == "cancelled"


def test_a_script_on_a_terminal_has_its_whole_grace(tsq):
    save = "end=$((SECONDS + 3)); while ((SECONDS < end)); do :; done; echo saved; exit"
    line = f"trap '{save}' TERM; {READY_THEN_SLEEP}"
    with Terminal(tsq.program, "run", "bash", "-c", line) as terminal:
        terminal.expect("ready")
        tsq("kill", 1)
        assert "saved" in terminal.read_to_end()


def test_disable_says_that_it_binds_one_queue(tsq, make_gpus):
    make_gpus(1)
    assert "only your queue" in tsq("gpus", "disable", 0).stderr
