"""Bad input gets one clear line and queues nothing, and users' text stays text."""

import json
import os
import socket
import subprocess

import pytest

from tests.support.terminal import Terminal
from tsq import TsqError
from tsq.client import connection
from tsq.protocol import wire

HOSTILE = "[bold red]x[/] \x1b[31m\x1b]0;title\x07 \u202e \udcff\n'; DROP TABLE jobs; --"

REFUSALS = [
    (["frobnicate"], 2, "No such command"),
    (["add"], 2, "no command"),
    (["add", "--bogus", "true"], 2, "--bogus"),
    (["add", "-G"], 2, "requires an argument"),
    (["add", "-G", "many", "true"], 2, "not a whole number"),
    (["add", "-G", "3", "true"], 1, "needs 3 GPUs and this machine has 2"),
    (["add", "--gpu-ids", "5", "true"], 1, "there is no GPU 5"),
    (["add", "-G", "2", "--gpu-ids", "1", "true"], 1, "--gpu-ids leaves 1"),
    (["add", "--vram", "25G", "true"], 1, "--vram 25G fits on 0"),
    (["add", "--vram", "8", "true"], 2, "give a unit"),
    (["add", "-G", "0", "--vram", "1G", "true"], 2, "needs a GPU"),
    (["add", "-N", "2", "true"], 1, "needs 2 slots"),
    (["add", "--timeout", "5x", "true"], 2, "not a duration"),
    (["add", "--max-log", "big", "true"], 2, "not a size"),
    (["add", "--at", "25:00", "true"], 2, "not a time"),
    (["add", "--fail-on", "(", "true"], 2, "not a regular expression"),
    (["add", "--stop-signal", "NOPE", "true"], 2, "not a signal"),
    (["add", "-n", "3-9", "true"], 2, "would read as job ids"),
    (["add", "-n", "a,b", "true"], 2, "no comma"),
    (["add", "pyhton", "train.py"], 1, "not on your PATH"),
    (["add", "./absent"], 1, "does not exist"),
    (["add", "--cwd", "/absent", "true"], 1, "does not exist"),
    (["add", "python train.py | tee log"], 2, "--shell"),
    (["add", "--shell", "echo", "hi"], 2, "one argument"),
    (["add", "CUDA_VISIBLE_DEVICES=1", "true"], 2, "--gpu-ids"),
    (["add", "-e", "CUDA_VISIBLE_DEVICES=1", "true"], 2, "--gpu-ids"),
    (["add", "--after", "7", "true"], 1, "no job 7"),
    (["add", "--notify", "true"], 1, "[notify] urls"),
    (["add", "--sbatch=--mem=1G", "true"], 2, "--backend slurm"),
    (["add", "--param", "a=1,2", "true"], 2, "never used"),
    (["add", "--param", "a=1..99999999999", "echo", "{a}"], 2, "limit of 100,000"),
    (["add", "--param", "a=1..999", "--param", "b=1..999", "echo", "{a}{b}"], 2, "998,001 jobs"),
    (["add", "-n", "{a}", "--param", "a=x,2", "true"], 2, "would read as job ids"),
    (["add", "--from", "absent.txt"], 1, "cannot read"),
    (["add", "--from", "/dev/zero"], 2, "over the limit"),
    (["add", "--snapshot", "true"], 1, "git work tree"),
    (["run", "--retries", "1", "true"], 2, "does not apply to run"),
    (["run", "--backend", "slurm", "true"], 2, "does not apply to run"),
    (["tail"], 1, "empty"),
    (["tail", "9" * 30], 1, "no job"),
    (["show", "nobody"], 1, "no job named 'nobody'"),
    (["kill"], 2, "--all"),
    (["list", "--state", "done"], 2, "not one of"),
    (["gpus", "disable", "9"], 1, "names no GPUs"),
]


def test_each_refusal_is_one_line_and_queues_nothing(tsq, make_gpus, subtests):
    make_gpus(2)
    for words, status, text in REFUSALS:
        with subtests.test(" ".join(words)):
            assert text in tsq.refuses(*words, status=status)
    assert tsq.queue.list() == []
    assert tsq.add("true") == 1


def test_a_program_that_an_earlier_job_may_build_gets_a_warning(tsq):
    gate = tsq.gate()
    tsq.shell(f"{gate.line}; cp /bin/true made")
    assert "earlier job may make it" in tsq("add", "./made").stderr
    assert "not on your PATH" in tsq.refuses("add", "pyhton")
    assert "earlier job may make it" in tsq("add", "--after", 1, "pyhton").stderr
    gate.open()
    assert tsq.wait(2).state == "succeeded"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"[defaults]\ntimout = '1h'", "[defaults] timout is not a setting; did you mean timeout?"),
        (b"[gpu]\nmax = 'two'", "[gpu] max: 'two' is not a whole number"),
        (b"[defaults]\nshell = true", "[defaults] shell is not a setting"),
        (b"timeout = '1h'", "timeout is not a section"),
        (b"[gpu", "not valid TOML"),
        ("[gpu]".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_setting_names_the_file_and_the_key(tsq, content, text):
    (tsq.directory / "config.toml").write_bytes(content)
    error = tsq.refuses("add", "true")
    assert text in error
    assert str(tsq.directory / "config.toml") in error
    assert tsq.queue.list() == []


def test_an_unwritable_queue_directory_is_named(tsq):
    assert "/proc/queue" in tsq.refuses("add", "true", env={"TSQ_HOME": "/proc/queue"})


def test_a_long_and_odd_path_works_as_a_queue_directory(tsq):
    env = {"TSQ_HOME": str(tsq.directory / ("q?#% \udcff" + "x" * 200))}
    tsq("add", "echo", "hi", env=env)
    tsq("wait", env=env)
    assert tsq("log", env=env).stdout == "hi\n"
    assert os.stat(env["TSQ_HOME"]).st_mode & 0o777 == 0o700


def test_an_index_from_a_newer_tsq_is_left_alone(tsq):
    tsq.wait(tsq.add("true"))
    tsq("daemon", "stop")
    tsq.sql("PRAGMA user_version = 999")
    for words in (["list"], ["add", "true"], ["doctor", "--repair"]):
        assert "newer tsq" in tsq.refuses(*words)
    assert tsq.sql("SELECT count(*) FROM jobs") == [(1,)]


def send_raw(tsq, data):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(30)
    directory = tsq.queue.home.open_directory()
    client.connect(tsq.queue.home.socket(directory))
    os.close(directory)
    try:
        client.sendall(data)
    except BrokenPipeError:
        pass
    return client


def test_malformed_requests_do_not_disturb_the_daemon(tsq):
    tsq("daemon", "start")
    daemon = tsq.daemon
    half_sent = [send_raw(tsq, wire.encode({"verb": "ping"})[:-5]) for _ in range(200)]
    submitter = {"env": {"A": 1}, "umask": 0, "rlimits": {}}
    add = {"use": "add", "commands": [["true"]], "options": {"cwd": "/"}, "submitter": submitter}
    messages = [
        [],
        {},
        {"verb": "__init__", "arguments": {}},
        {"verb": "kill", "arguments": {"selection": {"ids": [[]]}, "grace": None}},
        {"verb": "configure", "arguments": {"slots": "x"}},
        {"verb": "configure", "arguments": {"slots": 1 << 80}},
        {"verb": "configure", "arguments": {}, "id": {}},
        {"verb": "add", "arguments": add},
        {"verb": "add", "arguments": add | {"commands": [[1]]}},
    ]
    garbled = wire.encode("abc")[:-6] + b"\xff" * 5 + b"\n"
    too_long = b"x" * (wire.MAX_REQUEST_BYTES + 1)
    for data in [*map(wire.encode, messages), garbled, too_long]:
        with send_raw(tsq, data) as client:
            assert "error" in wire.decode(client.recv(1 << 16))
    for data in [b"\xff\x00\n", b"[" * 100_000 + b"\n", b"tsq 0.0.1 0\n\n"]:
        with send_raw(tsq, data) as client:
            assert "upgrade it" in json.loads(client.makefile().readline())["error"]
    assert tsq.wait(tsq.add("true")).id == 1
    assert tsq.daemon == daemon
    for client in half_sent:
        client.close()


def test_only_the_owner_may_connect(tsq, needs):
    needs(root=True)
    tsq("daemon", "start")
    directory = tsq.queue.home.open_directory()
    for path in (tsq.home, tsq.home / "daemon.sock"):
        path.chmod(0o777)
    with socket.socket(socket.AF_UNIX) as client:
        os.seteuid(65534)
        try:
            client.connect(tsq.queue.home.socket(directory))
        finally:
            os.seteuid(0)
        assert b"another user's" in client.makefile("rb").read()


def test_a_request_sent_twice_is_carried_out_once(tsq, monkeypatch):
    tsq("daemon", "start")
    exchange = connection.exchange

    def lose_the_first_answer(*arguments):
        exchange(*arguments)
        monkeypatch.setattr(connection, "exchange", exchange)
        tsq.kill_daemon()
        raise connection.Interrupted

    monkeypatch.setattr(connection, "exchange", lose_the_first_answer)
    assert tsq.queue.add(["true"]).id == 1
    assert tsq.queue.ids() == [1]


def test_the_api_refuses_what_no_shell_could_type(tsq):
    for command, options in [(["a\0b"], {}), (["echo", "x" * 200_000], {}), (["true"], {"gpu": 1})]:
        with pytest.raises(TsqError):
            tsq.queue.add(command, **options)


def test_hostile_text_is_inert_in_tables_and_valid_in_json(tsq):
    name = HOSTILE.replace(",", "")
    line = 'printf "ValueError: %s\\n" "$1"; exit 1'
    job = tsq.wait(tsq.add("-n", name, "sh", "-c", line, "sh", HOSTILE))
    for words in (["list"], ["show", name, "--env"], ["wait", name]):
        done = tsq(*words, status=None, env={"COLUMNS": "300"})
        assert "[bold red]x[/]" in done.stdout + done.stderr
        assert all(line.isprintable() for line in (done.stdout + done.stderr).split("\n"))
    (shown,) = tsq.json("list")
    json.dumps(shown, ensure_ascii=False).encode("utf-8")
    assert shown["argv"][-1] == HOSTILE.replace("\udcff", "\ufffd")
    pasted = subprocess.run(["bash", "-c", shown["command"]], capture_output=True)
    assert pasted.stdout == tsq.queue.log(job)


@pytest.mark.parametrize("columns", [40, 80])
def test_list_fits_the_terminal_and_is_coloured_only_there(tsq, columns):
    tsq.started(tsq.add("-n", "実験" * 30, *tsq.gate().argv, "x" * 300))
    tsq.add("true")
    with Terminal("tsq", "list", columns=columns) as terminal:
        output = terminal.read_to_end()
    assert "\x1b[36mrunning" in output
    assert "waits for 1 slot" in output
    assert max(map(len, terminal.plain.replace("実験", "wide").splitlines())) <= columns
    with Terminal("env", "NO_COLOR=1", "tsq") as terminal:
        assert "\x1b" not in terminal.read_to_end()
    assert "\x1b" not in tsq("list").stdout


def test_a_directory_that_holds_other_things_keeps_its_mode(tsq):
    (tsq.directory / "work/notes").touch()
    os.chmod(".", 0o1777)
    assert "anyone may write" in tsq.refuses("add", "true", env={"TSQ_HOME": "."})
    os.chmod(".", 0o755)
    tsq("run", "true", env={"TSQ_HOME": "."})
    modes = {name: os.stat(name).st_mode & 0o777 for name in (".", "jobs", "contexts", "index.db")}
    assert modes == {".": 0o755, "jobs": 0o700, "contexts": 0o700, "index.db": 0o600}
