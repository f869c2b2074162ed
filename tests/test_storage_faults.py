"""Full disks, shared home directories, and a damaged index."""

import os
import subprocess

import pytest

from tests.support.harness import Tsq, until


@pytest.fixture
def small_disk(tsq, needs):
    needs("mount", root=True)
    disk = tsq.directory / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk], check=True)
    yield Tsq(tsq.directory, disk / "queue")
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    filler = disk.home.parent / "filler"
    subprocess.run(f"cat /dev/zero > {filler}", shell=True, stderr=subprocess.DEVNULL)
    return filler


def test_a_job_survives_a_full_disk_and_dispatch_says_why_it_pauses(tsq, small_disk):
    tsq, full, roomy = small_disk, tsq.gate(), tsq.gate()
    line = f"echo first; {full.line}; seq 200000; touch flooded; {roomy.line}; echo last; exit 3"
    tsq.prints(tsq.shell(line), "first")
    waiting = tsq.add("true")
    filler = fill(tsq)
    full.open()
    until(lambda: os.path.exists("flooded"))
    tsq.says(waiting, "is full")
    assert "full" in tsq("doctor", status=1).stdout
    filler.unlink()
    roomy.open()
    assert tsq.wait(1).exit_code == 3
    assert "bytes were lost here: No space left on device]" in tsq.log(1)
    assert tsq.log(1).startswith("first\n")
    assert tsq.log(1).endswith("last\n")
    assert tsq.wait(waiting).state == "succeeded"


def test_a_result_waits_for_room_on_the_disk(tsq, small_disk):
    tsq, gate = small_disk, tsq.gate()
    tsq.started(tsq.shell(f"{gate.line}; exit 9"))
    filler = fill(tsq)
    gate.open()
    until((tsq.home / "jobs/1/1/result.json.new").exists)
    assert "full" in tsq.refuses("add", "true", env={"NEW": "context"}).replace("No space", "full")
    assert tsq.job(1).state == "running"
    filler.unlink()
    assert tsq.wait(1).exit_code == 9


def test_a_job_that_fills_the_disk_can_be_killed_and_removed(tsq, small_disk):
    tsq = small_disk
    tsq.wait(tsq.shell("head -c 3000000 /dev/zero"))
    flood = tsq.started(tsq.shell("head -c 20000000 /dev/zero; touch flooded; exec sleep 600"))
    until(lambda: os.path.exists("flooded"))
    tsq("kill", flood.id, status=None)
    until(lambda: not os.path.exists(f"/proc/{flood.pid}"))
    tsq("rm", 1)
    assert tsq.wait(flood.id).state == "cancelled"


def test_hosts_that_share_a_home_directory_have_a_queue_each(tsq, needs):
    needs("unshare", root=True)
    env = {key: value for key, value in os.environ.items() if key != "TSQ_HOME"}

    def on(host, line):
        argv = ["unshare", "--uts", "sh", "-ec", f"hostname {host}; {line}"]
        return subprocess.run(argv, env=env, capture_output=True, text=True, check=True)

    assert on("alpha", "tsq add true; tsq wait").stdout == "1\n"
    assert "alpha has a queue of its own" in on("beta", "tsq list").stderr
    assert on("beta", "tsq add true").stdout == "1\n"
    assert on("beta", "tsq list").stderr == ""


def overwrite(path):
    for suffix in ("-wal", "-shm"):
        path.with_name(path.name + suffix).unlink()
    path.write_bytes(b"not a database" * 1000)


def truncate(path):
    path.with_name(path.name + "-wal").unlink()
    path.write_bytes(b"")


@pytest.mark.parametrize("damage", [overwrite, truncate, os.unlink])
def test_repair_rebuilds_every_job_that_has_a_directory(tsq, damage):
    gate = tsq.gate()
    tsq.wait(tsq.shell("echo $KEPT; exit 3", "-n", "first", env={"KEPT": "yes"}))
    tsq("retry", 1)
    before = tsq.wait(1)
    tsq.started(tsq.shell(f"{gate.line}; exit 5"))
    tsq.add("true")
    tsq("daemon", "stop")
    damage(tsq.home / "index.db")
    for words in (["list"], ["add", "true"], ["tail", "1"]):
        assert "tsq doctor --repair" in tsq.refuses(*words)

    said = tsq("doctor", "--repair").stderr
    assert "rebuilt 2 jobs" in said
    assert "could not recover job 3" in said
    kept = [path for path in tsq.home.glob("index.db.damaged-*") if path.name[-1].isdigit()]
    assert len(kept) == (damage is not os.unlink)
    assert tsq.job(1) == before
    assert len(tsq.queue.show(1)["attempts"]) == 2
    assert tsq.job(2).state == "running"
    gate.open()
    assert tsq.wait(2).exit_code == 5
    assert tsq.add("true") == 4
    tsq("retry", "first")
    assert (tsq.wait(1).attempt, tsq.log(1)) == (3, "yes\n")
    assert "sound" in tsq("doctor", "--repair").stderr


def test_a_daemon_does_not_go_on_with_a_deleted_index(tsq):
    tsq.wait(tsq.add("true"))
    (tsq.home / "index.db").unlink()
    assert "tsq doctor --repair" in tsq.refuses("add", "true")
    until(lambda: not tsq.daemon)
    assert not (tsq.home / "index.db").exists()
