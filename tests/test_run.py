"""`tsq run`: the client is the runner."""

import signal
import subprocess
import sys

import psutil

from tests.support.harness import alive, kill, until
from tests.support.terminal import Terminal


def test_it_works_in_a_pipeline_and_logs_too(tsq, make_gpus):
    make_gpus(1)
    line = "tr a-z A-Z; echo on $CUDA_VISIBLE_DEVICES >&2; exit 3"
    done = tsq("run", "-G", "1", "--shell", line, input="hello\n", status=3)
    assert (done.stdout, done.stderr) == ("HELLO\n", "on 0\n")
    assert sorted(tsq.log(1).splitlines()) == ["HELLO", "on 0"]
    assert tsq.job(1).exit_code == 3


def test_it_takes_the_shells_redirections_as_any_program_would(tsq):
    def bash(line):
        return subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=60)

    assert bash("tsq run yes | head -n 1").stdout == "y\n"
    assert tsq.wait(1).signal == signal.SIGPIPE
    assert bash("tsq run cat <(echo given) > >(sleep 0.5; cat)").stdout == "given\n"
    assert bash("tsq run seq 300000 | wc -l").stdout == "300000\n"


def test_a_reader_that_stops_reading_does_not_disable_the_time_limit(tsq):
    both = "yes & yes >&2"
    run = tsq.spawn("run", "--timeout", "0.5", "--shell", both, stderr=subprocess.STDOUT)
    until(tsq.queue.ids)
    assert tsq.wait(1).cause == "timeout"
    run.communicate()
    assert run.returncode == 143


def test_pdb_works_and_ctrl_c_is_the_jobs_to_handle(tsq):
    source = "import time\nanswer = 42\nbreakpoint()\nprint('going')\nwhile True: time.sleep(0.01)"
    with Terminal("tsq", "run", sys.executable, "-c", source) as terminal:
        terminal.expect("(Pdb)")
        terminal.type("p answer + 1\n")
        terminal.expect("43")
        terminal.type("c\n")
        terminal.expect("going")
        terminal.type("\x03")
        terminal.expect("Program interrupted")
        terminal.type("import os; os._exit(0)\n")
        terminal.read_to_end()
    assert (terminal.process.returncode, tsq.job(1).state) == (0, "succeeded")


def test_ctrl_c_cancels_a_job_that_does_not_handle_it(tsq):
    with Terminal("tsq", "run", "--shell", "echo ready; exec sleep 600") as terminal:
        terminal.expect("ready")
        # bash loses a SIGINT that comes as it execs.
        until(lambda: (pid := tsq.job(1).pid) and psutil.Process(pid).name() == "sleep")
        terminal.type("\x03")
        terminal.read_to_end()
    assert (terminal.process.returncode, tsq.job(1).state) == (130, "cancelled")


def test_it_waits_its_turn_through_a_daemon_crash(tsq):
    gate = tsq.gate()
    tsq.add(*gate.argv)
    run = tsq.spawn("run", "echo", "my turn")
    until(lambda: len(tsq.queue.ids()) == 2)
    tsq.says(2, "waits for 1 slot")
    tsq.kill_daemon()
    until(lambda: tsq.daemon)
    gate.open()
    assert (run.communicate()[0], run.returncode) == ("my turn\n", 0)


def test_if_it_dies_while_it_waits_its_place_goes(tsq):
    tsq.add(*tsq.gate().argv)
    run = tsq.spawn("run", "true")
    until(lambda: len(tsq.queue.ids()) == 2)
    run.kill()
    assert (tsq.wait(2).state, tsq.job(2).started_at) == ("cancelled", None)
    until(lambda: not any((tsq.home / "waiters").iterdir()))


def test_kill_reaches_it_waiting_or_running(tsq):
    first = tsq.spawn("run", "sleep", "600")
    until(tsq.queue.ids)
    second = tsq.spawn("run", "true")
    until(lambda: len(tsq.queue.ids()) == 2)
    tsq.started(1)
    tsq("kill", "--all")
    assert (first.wait(30), second.wait(30)) == (143, 1)


def test_if_it_is_killed_while_running_its_job_is_ended(tsq):
    run = tsq.spawn("run", "sleep", "600")
    until(tsq.queue.ids)
    job = tsq.started(1)
    kill(run.pid)
    assert (tsq.wait(1).cause, alive(job.pid)) == ("runner_died", False)


def test_a_suspended_one_takes_no_turn_and_can_still_be_killed(tsq):
    gate = tsq.gate()
    tsq.add(*gate.argv)
    run = tsq.spawn("run", "sleep", "600")
    until(lambda: len(tsq.queue.ids()) == 2)
    tsq.says(2, "waits for 1 slot")
    run.send_signal(signal.SIGSTOP)
    tsq.says(2, "suspended")
    gate.open()
    assert tsq.wait(tsq.add("true")).state == "succeeded"
    run.send_signal(signal.SIGCONT)
    tsq.started(2)
    run.send_signal(signal.SIGSTOP)
    tsq("kill", 2)
    assert run.wait(30) == 143
