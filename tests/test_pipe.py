"""`tsq api`, and the API that reaches the queue through it. `test_api.py` runs over it too."""

import concurrent.futures
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.harness import PATIENCE, alive, kill, until
from tsq import Executor, Job, TsqError, __version__
from tsq.api import channel, link, pipe

pytestmark = pytest.mark.usefixtures("over_a_pipe")
THIN = "import tsq.api.link; tsq.api.link.HAS_CLIENT = False\n"


def commands(parent=None):
    """The living processes of `tsq api` that this process, or that one, has started."""
    found = []
    for child in psutil.Process(parent).children():
        try:
            if child.cmdline()[-1:] == ["api"]:
                found.append(child.pid)
        except psutil.Error:
            continue
    return found


def test_a_thousand_futures_share_one_pipe_and_survive_its_death(tsq):
    pool = Executor(hold=True)
    futures = pool.submit_each(abs, range(-1000, 0))
    for command in commands():
        kill(command)
    tsq("release", 1, 2)
    assert [future.result(PATIENCE) for future in futures[:2]] == [1000, 999]
    for command in commands():
        kill(command)
    pool.shutdown(cancel_futures=True)
    assert all(future.cancelled() for future in futures[2:])
    assert 1 <= len(commands()) <= 2  # A second one, if cancelling took long.


def test_a_slow_call_holds_up_no_other_thread(tsq):
    gate = tsq.gate()
    tsq.wait(tsq.add("--on-finish", gate.line, "true"))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        removal = threads.submit(tsq.queue.rm, 1)  # It waits for the hook.
        until(lambda: pipe._pool_for(tsq.queue.home)._busy_since)
        assert (tsq.queue.ids(), removal.done()) == ([1], False)
        gate.open()
        assert removal.result(PATIENCE).ids == [1]


def test_pipes_that_are_left_over_are_ended(tsq):
    tsq.wait(tsq.add("echo", "hi"))
    streams = [tsq.queue.tail(1) for _ in range(4)]
    assert [b"".join(stream) for stream in streams] == [b"hi\n"] * 4
    assert len(commands()) == 2


def test_a_value_larger_than_a_piece_arrives_whole(tsq, monkeypatch):
    monkeypatch.setattr("tsq.api.returns._PIECE", 1000)
    assert Executor().submit(bytes, range(256)).result(PATIENCE) == bytes(range(256))
    assert Executor().submit(lambda: b"ab" * 5000).result(PATIENCE) == b"ab" * 5000


def test_a_change_whose_reply_is_lost_is_made_once(tsq, monkeypatch):
    subprocess.run("git init -q; touch code", shell=True, check=True)
    real = channel.Channel.ask

    def lose_the_reply(self, call):
        real(self, call)
        monkeypatch.setattr(channel.Channel, "ask", real)
        raise channel.Died

    monkeypatch.setattr(channel.Channel, "ask", lose_the_reply)
    assert tsq.queue.add(["true"], hold=True, snapshot=True).id == 1
    monkeypatch.setattr(channel.Channel, "ask", lose_the_reply)
    tsq.queue.edit(1, snapshot=True)
    assert tsq.queue.ids() == [1]
    assert len(list(tsq.home.glob("snapshots/*.json"))) == 1
    assert os.path.exists(tsq.queue.show(1)["snapshot"]["path"])


def test_a_command_that_keeps_dying_is_reported_with_its_last_words(tsq, monkeypatch):
    program = tsq.directory / "tsq"
    program.write_text("#!/bin/sh\necho 'No module named tsq' >&2\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tsq.directory))
    with pytest.raises(TsqError, match=r"died \(No module named tsq\)"):
        tsq.queue.list()


def test_following_a_log_holds_up_no_other_call_and_ends_with_its_reader(tsq):
    tsq.started(tsq.shell(f"echo hi; {tsq.gate().line}"))
    following = tsq.queue.tail(1, follow=True)
    assert next(filter(None, following)) == b"hi\n"
    assert tsq.queue.job(1).state == "running"
    assert len(commands()) == 2
    following.close()
    del following
    assert len(commands()) == 1
    with pytest.raises(TsqError, match="not a regular expression"):
        tsq.queue.grep("(")


def test_the_command_ends_when_its_caller_is_killed(tsq):
    tsq.started(tsq.add(*tsq.gate().argv))
    source = THIN + "list(tsq.Queue().tail(1, follow=True))"
    caller = subprocess.Popen([sys.executable, "-c", source])
    (command,) = until(lambda: commands(caller.pid))
    caller.kill()
    caller.wait()
    until(lambda: not alive(command))


def test_a_forked_child_gets_a_pipe_of_its_own(tsq):
    tsq.add("--hold", "true")
    source = f"""{THIN}
import multiprocessing
def state(_):
    return tsq.Queue().job(1).state
state(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(set(pool.map(state, range(20))), state(0))
"""
    printed = subprocess.check_output([sys.executable, "-c", source], text=True, timeout=60)
    assert printed == "{'held'} held\n"


def test_a_signal_handler_may_call_the_queue_in_the_middle_of_a_call(tsq):
    tsq.add("--hold", "true")
    assert tsq.queue.ids() == [1]
    (command,) = commands()
    os.kill(command, signal.SIGSTOP)
    seen = []

    def handler(*_):
        seen.append(tsq.queue.job(1).state)
        os.kill(command, signal.SIGCONT)

    def interrupt_the_call():
        until(lambda: not pipe._pool_for(tsq.queue.home)._idle)
        os.kill(os.getpid(), signal.SIGUSR1)

    earlier = signal.signal(signal.SIGUSR1, handler)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(interrupt_the_call)
        assert (tsq.queue.ids(), seen) == ([1], ["held"])
    signal.signal(signal.SIGUSR1, earlier)


def test_a_changed_setting_reaches_the_command(tsq, monkeypatch):
    assert tsq.queue.list() == []
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    with pytest.raises(TsqError, match="TSQ_AUTOSTART is 0"):
        tsq.queue.add(["true"])

    tsq("daemon", "start")
    monkeypatch.setenv("TSQ_CONFIG", "config.toml")
    tsq.queue.add(["true"], hold=True)
    (tsq.directory / "config.toml").write_text("[defaults]\nretries = 2")
    monkeypatch.chdir(tsq.directory)
    assert tsq.queue.show(tsq.queue.add(["true"], hold=True))["options"] == {"retries": 2}


def test_a_later_tsq_may_give_more_fields(tsq):
    job = tsq.queue.add(["true"], hold=True)
    fields = link.call(tsq.queue.home, "job", job=1)
    assert Job.from_fields(fields | {"invented_later": 1}) == job


def test_each_line_gets_a_reply_and_a_bad_one_an_error(tsq):
    tsq.wait(tsq.add("echo", "hi"))
    calls = [
        {"method": "find"},
        {"method": "log", "arguments": {"job": 1}},
        {"method": "job", "arguments": {"job": 9}},
        {"method": "job", "arguments": {"invented_later": 1}},
        {"method": "invented_later"},
        [],
    ]
    text = "".join(json.dumps(call) + "\n" for call in calls) + "{\n"
    replies = [json.loads(line) for line in tsq("api", input=text).stdout.splitlines()]
    assert replies[:6] == [
        {"tsq": __version__},
        {"result": [1]},
        {"more": True},
        {"more": True, "data": "aGkK"},
        {},
        {"error": "there is no job 9; see tsq list --all", "kind": "TsqError"},
    ]
    assert ["upgrade it" in reply["error"] for reply in replies[6:]] == [True, True, False, False]
