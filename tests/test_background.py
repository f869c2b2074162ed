"""What a job's shell leaves running when it exits."""

import signal
import socket
from pathlib import Path

import pytest

from tests.support.harness import alive, until

TRAIN = """
import os, sys, time
open("pid", "w").write(str(os.getpid()))
while not os.path.exists("end"):
    print("step", flush=True)
    time.sleep(0.1)
open("model", "w").close()
sys.exit(int(sys.argv[1]))
"""


def pid_of_training():
    return int(until(lambda: Path("pid").exists() and Path("pid").read_text()))


@pytest.fixture(autouse=True)
def _script(tsq):
    Path("train.py").write_text(TRAIN)


@pytest.mark.parametrize(
    "line",
    [
        "nohup python train.py 0 > log 2>&1 &",
        "(sleep 0.3; cd . && setsid python train.py 0) &",
        "(vmstat 1 2 >/dev/null; python train.py 0; echo done) &",
        "tail -f /dev/null & sh -c 'python train.py 0 &'; true",
    ],
)
def test_work_in_the_background_keeps_the_job_and_its_card(tsq, make_gpus, line):
    make_gpus(1)
    Path("run.sh").write_text(line)
    tsq.add("-G", 1, "bash", "run.sh")
    tsq.add("-G", 1, "test", "-e", "model")
    pid_of_training()
    assert "(pid " in tsq.says(1, "in the background").reason
    assert "in the background" in tsq("list").stdout
    assert [job.state for job in tsq.queue.list()] == ["running", "queued"]
    Path("end").touch()
    assert [(job.state, job.reason) for job in tsq.wait("1-2")] == [("succeeded", None)] * 2


def test_its_failure_fails_the_job_once_the_rest_has_finished_and_is_retried(tsq):
    tsq.shell("python -c 'raise KeyError(7)' & python train.py 0 >/dev/null &", "--retries", 1)
    tsq.prints(1, "KeyError")
    tsq.says(1, "python train.py 0 (pid")
    Path("end").touch()
    job = tsq.wait(1)
    assert (job.state, job.exit_code, job.attempt) == ("failed", 1, 2)
    assert job.reason == "python, in the background: KeyError: 7"
    assert Path("model").exists()


def test_a_scripts_kill_excuses_its_helper_and_not_its_training(tsq):
    Path("serve.py").write_text(
        "import signal, sys, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), sys.exit(1)))\n"
        "print('step 1/2'); time.sleep(600)\n"
    )
    tsq.shell("python serve.py & until [ -e end ]; do sleep 0.05; done; kill $!")
    assert tsq.end_once_sampled(1).state == "succeeded"
    tsq.shell('sleep 600 & trap "kill $!" EXIT; python train.py 3 &')
    assert tsq.wait(2).exit_code == 3


def test_limits_and_kill_still_apply(tsq):
    tsq.shell("python train.py 0 &")
    pid = pid_of_training()
    tsq.says(1, "in the background")
    tsq("edit", 1, "--timeout", 0.1)
    assert (tsq.wait(1).cause, alive(pid)) == ("timeout", False)
    tsq.says(tsq.shell("python train.py 0 &"), "in the background")
    tsq("kill", 2)
    assert tsq.wait(2).state == "cancelled"


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("python train.py 0 & until [ -s pid ]; do sleep 0.05; done; exit 3", "failed"),
        ("python train.py 0 & until [ -s pid ]; do sleep 0.05; done; kill $!", "succeeded"),
        (
            """python -c 'import os; os.system("python train.py 0 & """
            """until [ -s pid ]; do sleep 0.05; done")'""",
            "succeeded",
        ),
    ],
    ids=["a failed shell", "a helper that the script kills", "Python itself"],
)
def test_other_orphans_are_ended(tsq, line, state):
    assert tsq.wait(tsq.shell(line)).state == state
    assert not alive(pid_of_training())


def test_an_orphan_of_a_python_within_a_script_is_ended(tsq):
    Path("parent.py").write_text(
        "import os, subprocess, time\n"
        "subprocess.Popen(['python', 'train.py', '0'], stdout=subprocess.DEVNULL)\n"
        "print('step 1/2')\n"
        "while not os.path.exists('leave'): time.sleep(0.05)\n"
    )
    tsq.shell("python parent.py; echo done")
    until(lambda: tsq.job(1).progress)  # The runner has looked at its processes.
    Path("leave").touch()
    assert (tsq.wait(1).state, alive(pid_of_training())) == ("succeeded", False)


def test_only_what_is_idle_is_ended_after_the_quiet_seconds(tsq, make_gpus):
    gpus = make_gpus(2)
    gpus.set(0, utilization=0)
    tsq("slots", 4)
    idle = "python -c 'import signal; signal.pause()' &"
    tsq.started(tsq.shell(idle, "--gpu-ids", 1))
    gpus.set(1, utilization=90)
    with socket.create_server(("127.0.0.1", 0)) as server:
        asks = f"import socket; socket.create_connection({server.getsockname()}).recv(1)"
        tsq.shell(f'python -c "{asks}" &')
        tsq.shell(f"echo up; {idle}", "--ready", "up")
        connection, _ = server.accept()
        for job in (1, 2, 3):
            tsq.says(job, "in the background")
        tsq.shell("sleep 2; " + idle, "--gpu-ids", 0)
        tsq.shell("(while true; do date >> heartbeat; sleep 1; done) &")
        assert "was idle in the background, and was ended" in tsq.wait(4).reason
        assert (tsq.job(4).state, tsq.wait(5).state) == ("succeeded", "succeeded")
        assert [job.state for job in tsq.queue.list("1-3")] == ["running"] * 3
        connection.close()
    assert tsq.wait(2).state == "succeeded"


def test_tsq_run_waits_for_it_too_and_can_be_interrupted(tsq):
    run = tsq.spawn("run", "--shell", "python train.py 0 >/dev/null &")
    pid = pid_of_training()
    tsq.says(1, "in the background")
    run.send_signal(signal.SIGTERM)
    run.communicate()
    assert (run.returncode != 0, tsq.job(1).state, alive(pid)) == (True, "cancelled", False)
