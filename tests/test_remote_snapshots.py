"""Code goes to another machine with `--snapshot`, and files come back with `files --to`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tsq import Queue, TsqError
from tsq.api import link

H = ("-H", "gpu1")
TRAIN = f"""#!{sys.executable}
import os, sys
os.makedirs("runs/" + sys.argv[1])
with open("runs/" + sys.argv[1] + "/out", "w") as out:
    out.write(open("src/model").read() + open("table.csv").read())
"""


@pytest.fixture
def gpu1(lab):
    """It has no project yet."""
    machine = lab.host("gpu1")
    shutil.rmtree(machine.project)
    Path("src").mkdir()
    Path("src/model").write_text("first\n")
    Path("train").write_text(TRAIN)
    Path("train").chmod(0o755)
    Path(".gitignore").write_text("runs/\n")
    subprocess.run(
        "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a", shell=True
    )
    Path("table.csv").write_text("untracked\n")
    return machine


def test_the_code_is_sent_and_its_outputs_land_there_and_come_back(tsq, gpu1):
    tsq(*H, "add", "--snapshot", "--dry-run", "./train", "a")
    assert not gpu1.project.exists()
    assert "does not exist" in tsq.refuses(*H, "add", "--snapshot", "./typo.sh")
    assert os.listdir(gpu1.home / "snapshots") == []

    tsq(*H, "add", "--snapshot", "-n", "s", "--param", "x=a,b", "./train", "{x}")
    Path("src/model").write_text("second\n")
    tsq(*H, "add", "--snapshot", "--after-each", "s", "--shell", "cat src/model runs/{x}/out")
    tsq(*H, "wait")
    assert gpu1.log(4) == "second\nfirst\nuntracked\n"
    assert os.listdir(gpu1.project) == ["runs"]
    assert tsq(*H, "files", 2, "--to", "got").stdout == f"{Path.cwd()}/got/runs/b/out\n"
    assert Path("got/runs/b/out").read_text() == "first\nuntracked\n"
    Path("got/runs/b/out").write_text("mine")
    for _ in range(2):
        tsq("-H", "gpu1,gpu2", "files", "gpu1:2", "--to", "got")
    assert [each.read_text() for each in Path("got/runs/b").glob("out.*")] == ["mine"]
    ran = tsq(*H, "run", "--snapshot", "--cwd", Path.cwd() / "src", "sh", "-c", "cat model; >made")
    assert (ran.stdout, os.listdir(gpu1.project / "src")) == ("second\n", ["made"])


def test_an_older_checkout_there_is_neither_run_nor_overwritten(tsq, gpu1):
    (gpu1.project / "src").mkdir(parents=True)
    (gpu1.project / "data").mkdir()
    for name in ("src/model", "src/removed.py", "table.csv", "data/set"):
        (gpu1.project / name).write_text("theirs\n")
    line = "cat src/model table.csv data/set; ls src; echo new > src/model"
    tsq(*H, "add", "--snapshot", "--shell", line)
    gpu1.wait(1)
    assert gpu1.log(1).startswith("first\nuntracked\ntheirs\nmodel\n")
    assert "removed" not in gpu1.log(1)
    assert (gpu1.project / "src/model").read_text() == "theirs\n"


def test_only_what_has_changed_is_sent_again(tsq, gpu1, monkeypatch):
    Path("src/big.py").write_text("#" * (9 << 20))
    sent, real = [], link.call

    def call(home, method, /, **arguments):
        sent.append(len(arguments.get("data", b"")))
        return real(home, method, **arguments)

    monkeypatch.setattr(link, "call", call)
    queue = Queue(host="gpu1")
    queue.add(["cat", "src/model"], snapshot=True, hold=True)
    assert sum(sent) > 9 << 20
    sent.clear()
    Path("src/model").write_text("second\n")
    queue.edit(1, snapshot=True)
    assert sum(sent) == len("second\n")
    queue.release(1)
    assert queue.log(queue.wait(1)) == b"second\n"


@pytest.mark.parametrize("path", ["/p/../../pwned", "/p/link/pwned", "/", "/p/a\0b"])
def test_nothing_is_written_outside_the_directory(tsq, monkeypatch, path):
    Path("to").mkdir()
    Path("to/link").symlink_to("..")
    listed = [{"id": 1, "path": each, "state": "same"} for each in ("/p/good", path)]
    monkeypatch.setattr(link, "call", lambda _, method, **__: listed if method == "files" else "/p")
    with pytest.raises(TsqError, match="would not be within"):
        tsq.queue.files(1, to="to")
    assert (os.listdir(), os.listdir("to")) == (["to"], ["link"])


def test_a_job_never_runs_beside_a_snapshot_of_another_project(tsq, lab, gpu1):
    tsq(*H, "add", "--snapshot", "--hold", "true")
    other = lab.project.parent / "other"
    subprocess.run(["git", "init", "-q", other], check=True)
    for command in ("clone", "edit"):
        assert "send it from that project" in tsq.refuses(*H, command, 1, "--snapshot", cwd=other)
    tsq.refuses(*H, "run", "--snapshot", "--timeout", "soon", "true", status=2)
    assert len(list(gpu1.home.glob("snapshots/*.json"))) == 1


def test_data_that_stays_behind_is_named(tsq, gpu1):
    Path("init.npy").write_bytes(b"\0")
    assert "gpu1 lacks init.npy" in tsq(*H, "add", "--snapshot", "true").stderr
    (gpu1.project / "init.npy").touch()
    assert tsq(*H, "add", "--snapshot", "true").stderr == ""
