"""A queue on a filesystem that several hosts mount."""

import os
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from tests.support.harness import ROOT, alive, until
from tsq import TsqError

# With its own name, pids and boot id, it differs from this host as a second machine does.
ANOTHER_MACHINE = """
hostname beta; cat /proc/sys/kernel/random/uuid > boot_id
mount --bind boot_id /proc/sys/kernel/random/boot_id
"""


@pytest.fixture(scope="session")
def other_locks(tmp_path_factory):
    library = tmp_path_factory.mktemp("locks") / "other_locks.so"
    source = ROOT / "tests/support/other_locks.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return lambda filesystem: {"LD_PRELOAD": str(library), "LOCKS": filesystem}


@pytest.fixture
def elsewhere(tsq, needs):
    needs("unshare", root=True)

    def run(line, setup=ANOTHER_MACHINE):
        argv = ["unshare", "--uts", "--pid", "--fork", "--mount-proc", "sh", "-ec", setup + line]
        return subprocess.run(argv, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("filesystem", ["ceph", "lustre"])
def test_the_daemon_is_found_where_a_lock_names_no_holder(tsq, other_locks, filesystem):
    env = other_locks(filesystem)
    adds = [tsq.spawn("add", "true", env=env) for _ in range(4)]
    assert [(add.communicate()[1], add.returncode) for add in adds] == [("", 0)] * 4
    first = tsq.daemon
    assert tsq.json("daemon", "status", env=env)["pid"] == first
    tsq("daemon", "restart", env=env)
    assert (alive(first), alive(tsq.daemon)) == (False, True)
    tsq("wait", env=env)
    tsq("daemon", "stop", env=env)
    assert tsq.daemon is None


def test_a_filesystem_without_locks_is_named(tsq, other_locks):
    for words in (["add", "true"], ["list"]):
        said = tsq.refuses(*words, env=other_locks("noflock"))
        assert f"the filesystem of {tsq.home} has no file locks" in said
        assert "-o flock" in said


def test_another_machine_opens_no_index_that_is_in_use(tsq, elsewhere):
    tsq.wait(tsq.add("true"))
    daemon = tsq.daemon
    for words in ("list", "show 1", "daemon status", "daemon stop", "doctor --repair"):
        done = elsewhere(f"tsq {words}")
        assert (done.returncode, done.stdout) == (1, ""), words
        assert f"is in use on {os.uname().nodename}; run tsq there" in done.stderr
    assert elsewhere("tsq daemon run").returncode == 78
    assert (tsq.daemon, (tsq.home / "stopped").exists()) == (daemon, False)
    tsq("daemon", "stop")
    assert "succeeded" in elsewhere("tsq list").stdout


def test_a_container_on_the_daemons_machine_uses_the_queue_but_signals_nobody(tsq, elsewhere):
    tsq("daemon", "start")
    setup = "hostname box\n"
    assert "succeeded" in elsewhere("tsq add true; tsq wait; tsq list", setup).stdout
    assert "is in use on" in elsewhere("tsq daemon restart", setup).stderr


def test_where_locks_are_local_a_queue_must_be_stopped_before_it_moves(tsq, elsewhere, monkeypatch):
    mount = SimpleNamespace(mountpoint="/", fstype="lustre", opts="rw,localflock")
    assert elsewhere("tsq add true; tsq wait").returncode == 0
    until(lambda: tsq.daemon is None)  # All that shows here is a lock that nobody holds.
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    for attempt in (tsq.queue.list, lambda: tsq.queue.add(["true"])):
        with pytest.raises(TsqError, match="may be in use on beta, which its mount option localf"):
            attempt()
    elsewhere("tsq daemon stop")
    assert tsq.wait(tsq.queue.add(["true"]).id).state == "succeeded"
