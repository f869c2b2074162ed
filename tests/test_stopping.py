"""A stop lets a job save. tests/real has the same with the frameworks themselves."""

import signal
import sys
from pathlib import Path

import pytest

from tests.support.harness import alive

# As in torch: the worker catches the signal and dies of it, and then no save can finish.
TRAINER = """
import ctypes, os, signal, sys, time
named, tell = os.pipe()
if not (worker := os.fork()):
    ctypes.CDLL(None).prctl(15, b"pt_data_worker")
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    os.write(tell, b".")
    time.sleep(600)
def save(number, _):
    signal.signal(number, signal.SIG_DFL)
    time.sleep(float(sys.argv[1]))
    assert os.waitpid(worker, os.WNOHANG) == (0, 0), "DataLoader worker is killed by signal"
    print("saved")
    os.kill(worker, 9)
    os.wait()
    sys.exit()
signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGINT, save)
os.read(named, 1)
print("ready")
time.sleep(600)
"""
TRAIN = f"{sys.executable} train.py 1.5"
SPAWN = f"{sys.executable} -c 'import os; os.system(\"{TRAIN}\")'"


@pytest.mark.parametrize(
    ("line", "options"),
    [
        (TRAIN, []),
        (f"sh -c '{TRAIN}; echo next'; echo next", []),
        (f"{TRAIN} | tee out", []),
        (f"{TRAIN} | tee out", ["--stop-signal", "INT"]),
        (f"timeout 1h {TRAIN}", []),
        (SPAWN, []),
    ],
    ids=["alone", "shells", "tee", "tee and INT", "timeout", "parent without a handler"],
)
def test_the_handler_saves_while_its_helpers_live(tsq, line, options):
    Path("train.py").write_text(TRAINER)
    tsq.prints(tsq.shell(line, *options), "ready")
    tsq("kill", 1)
    assert (tsq.wait(1).state, tsq.log(1)) == ("cancelled", "ready\nsaved\n")
    assert not any("SIGKILL" in each for each in tsq.queue.show(1)["leftovers"])


def test_a_job_without_a_handler_stops_at_once(tsq):
    tsq.prints(tsq.shell("sleep 600 & echo $!; sleep 600 | cat", "--grace", "1h"), "\n")
    tsq("kill", 1)
    assert (tsq.wait(1).signal, alive(int(tsq.log(1)))) == (signal.SIGTERM, False)


def test_a_driver_gets_nowhere_with_its_next_run(tsq):
    # A second run has no handler yet, and would outlast the test unless it were stopped.
    once = "import os, time\nif os.path.exists('ran'): time.sleep(600)\nopen('ran', 'w').close()"
    Path("train.py").write_text(once + TRAINER)
    tsq.prints(tsq.shell(f"yes 0 | xargs -n1 {sys.executable} train.py", "--grace", "1h"), "ready")
    tsq("kill", 1)
    tsq.wait(1)
    assert [line for line in tsq.log(1).split("\n") if line in ("ready", "saved")] == [
        "ready",
        "saved",
    ]


def test_what_a_trap_starts_has_the_rest_of_the_grace(tsq):
    Path("train.py").write_text(TRAINER)
    tsq.prints(tsq.shell(f"trap 'sleep 1.5 && echo uploaded' TERM; {TRAIN}; exit"), "ready")
    tsq("kill", 1)
    tsq.wait(1)
    assert tsq.log(1) == "ready\nsaved\nuploaded\n"


def test_torchrun_is_told_the_grace_unless_the_submitter_chose(tsq):
    name = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
    tsq.wait(tsq.add("--grace", "90.5", "printenv", name))
    tsq.wait(tsq.add("--grace", "5m", "printenv", name, env={name: "7"}))
    tsq.wait(tsq.add("--grace", "5m", "tsq", "add", "--grace", "1", "printenv", name))
    tsq.wait(4)
    assert [tsq.log(job) for job in (1, 2, 4)] == ["91\n", "7\n", "1\n"]
