"""A cut in the network loses nothing, and repeats nothing."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.harness import BIN, PATIENCE, until
from tests.support.terminal import Terminal
from tsq import Executor, Queue
from tsq.api import channel
from tsq.core.errors import OutcomeUnknown

H = ("-H", "gpu1")


@pytest.fixture
def gpu1(lab):
    return lab.host("gpu1")


def add_and_lose_the_answer(tsq, gpu1):
    gpu1("daemon", "start")
    os.kill(gpu1.daemon, signal.SIGSTOP)
    adding = tsq.spawn(
        *H, "add", "--hold", "--param", "x=uniform(0,1)", "--samples", 2, "echo", "{x}"
    )

    def has_asked_the_daemon(process):
        return any(each.is_socket() for each in Path(f"/proc/{process.pid}/fd").glob("[3-9]"))

    (served,) = until(gpu1.served)
    until(lambda: has_asked_the_daemon(served))
    gpu1.cut()
    os.kill(gpu1.daemon, signal.SIGCONT)
    until(gpu1.queue.ids)
    return adding


def test_an_add_whose_answer_was_lost_is_found_again(tsq, gpu1):
    adding = add_and_lose_the_answer(tsq, gpu1)
    first_try = psutil.Process(adding.pid).children()
    until(lambda: not any(each.is_running() for each in first_try))
    gpu1.mend()
    printed, said = adding.communicate()
    assert (printed, adding.returncode, gpu1.queue.ids()) == ("1\n2\n", 0, [1, 2])
    seed = said.split()[-1]
    draw = ["--param", "x=uniform(0,1)", "--samples", 2, "--search-seed", seed, "echo", "{x}"]
    assert [row["params"] for row in gpu1.json("add", "--dry-run", *draw)] == [
        job.params for job in gpu1.queue.list()
    ]


def test_or_else_it_is_said_to_be_unknown(tsq, gpu1):
    adding = add_and_lose_the_answer(tsq, gpu1)
    printed, said = adding.communicate()
    assert (printed, adding.returncode, gpu1.queue.ids()) == ("", 1, [1, 2])
    assert "whether this was done is unknown; check with tsq -H gpu1 list" in said


def test_wait_tail_and_futures_go_on_after_a_cut(tsq, gpu1, caplog):
    tsq.settings(f'[hosts.gpu1]\nsetup = "PATH={BIN}:$PATH"\n')
    gate = tsq.gate()
    line = f"seq 3; printf 4; {gate.line}; echo; seq 5 99999; [ $TSQ_ATTEMPT = 2 ]"
    tsq(*H, "add", "--retries", 1, "--shell", line)
    gpu1.prints(1, "4")
    future = Executor(host="gpu1", after_any=1).submit(pow, 2, 5)
    waiter = tsq.spawn(*H, "wait", 1)
    until(lambda: len(gpu1.served()) > 1)
    followers = [tsq.spawn(*H, "tail", "-f", *words, 1) for words in ([], ["--each"])]
    firsts = [each.stdout.readline() for each in followers]
    until(lambda: (gpu1.home / "jobs/1/1").exists() and waiter.poll() is None)

    gpu1.cut()
    gate.open()
    for process in (waiter, *followers):
        assert "trying again" in process.stderr.readline()
    gpu1.wait([1, 2])
    gpu1.mend()

    numbers = [str(number) for number in range(1, 100_000)] * 2
    whole, each = (first + one.stdout.read() for first, one in zip(firsts, followers, strict=True))
    assert whole.splitlines() == numbers
    assert each.splitlines() == [f"1: {number}" for number in numbers]
    assert [process.wait() for process in (waiter, *followers)] == [0, 0, 0]
    assert future.result(PATIENCE) == 32


def test_a_second_try_that_is_refused_does_not_hide_the_first(tsq, gpu1, monkeypatch):
    subprocess.run("git init -q; touch code", shell=True, check=True)
    (gpu1.project / "a.txt").touch()
    real = channel.Channel.ask

    def lose_the_first_answer(self, call):
        reply = real(self, call)
        if b'"method": "add"' in call and "error" not in reply:
            (gpu1.project / "a.txt").unlink()
            os.unlink(gpu1.queue.show(1)["snapshot"]["path"] + "/a.txt")
            raise channel.Died
        return reply

    monkeypatch.setattr(channel.Channel, "ask", lose_the_first_answer)
    with pytest.raises(OutcomeUnknown, match="a second try was refused"):
        Queue(host="gpu1").sweep(["cat", "{f}"], param=["f=files(*.txt)"], snapshot=True, hold=True)
    assert os.path.exists(gpu1.queue.show(1)["snapshot"]["path"] + "/code")


def test_a_terminal_is_never_stuck_on_a_lost_host(tsq, gpu1):
    with (
        Terminal("tsq", *H, "run", "sh", "-c", "echo ready; sleep 600") as run,
        Terminal("tsq", *H, "top") as top,
    ):
        run.expect("ready")
        top.expect("running")
        gpu1.cut()
        with Terminal("tsq", *H, "list") as listing:
            assert "gpu1: it does not answer" in listing.read_to_end()
        run.type("\x03")
        assert "gpu1 was lost, so" in run.read_to_end()
        # The cut may split one of the characters that it draws with.
        assert "\x1b[?1049ltsq: gpu1 was lost" in top.read_to_end(errors="replace")
