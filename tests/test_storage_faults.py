"""Full disks, shared home directories, and a damaged index."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.harness import Tsq, alive, until


def test_a_job_survives_a_full_disk_and_dispatch_says_why_it_pauses(tsq, small_disk):
    tsq, full, roomy = small_disk, tsq.gate(), tsq.gate()
    line = f"echo first; {full.line}; seq 200000; touch flooded; {roomy.line}; echo last; exit 3"
    tsq.prints(tsq.shell(line), "first")
    waiting = tsq.add("true")
    filler = tsq.fill_disk()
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


def test_a_result_is_kept_on_a_full_disk(tsq, small_disk):
    tsq, gate = small_disk, tsq.gate()
    tsq.started(tsq.shell(f"{gate.line}; exit 9"))
    tsq.fill_disk()
    gate.open()
    assert tsq.wait(1).exit_code == 9
    assert "full" in tsq.refuses("add", "true", env={"NEW": "context"}).replace("No space", "full")
    assert tsq.queue.ids() == [1]


@pytest.mark.parametrize("daemon", ["running", "killed"])
@pytest.mark.parametrize("output", ["", ">> $TSQ_HOME/../own"], ids=["log", "own file"])
def test_on_a_disk_that_a_job_keeps_full_one_can_look_kill_and_make_room(
    tsq, small_disk, daemon, output
):
    tsq, gate = small_disk, tsq.gate()
    tsq.wait(tsq.shell("head -c 3000000 /dev/zero"))
    flood = "import os\nwhile True:\n try: os.write(1, bytes(4096))\n except OSError: pass"
    tsq.started(tsq.shell(f"{gate.line}; exec {sys.executable} -c '{flood}' {output}"))
    if daemon == "killed":
        tsq.kill_daemon()
    gate.open()
    tsq.fill_disk()
    quiet = {"env": {"TSQ_AUTOSTART": "0"}}
    for _ in range(3):
        assert [job["state"] for job in tsq.json("list", **quiet)] == ["succeeded", "running"]
    assert "sound" in tsq("doctor", "--repair", status=None, **quiet).stderr
    tsq("kill", 2)
    until(lambda: tsq.job(2).state == "cancelled")
    tsq("rm", "1-2")
    assert (tsq.queue.ids(), os.listdir(tsq.home / "jobs")) == ([], [])
    assert tsq.wait(tsq.add("true")).state == "succeeded"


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


@pytest.mark.parametrize(
    "name",
    ["stopped", "index.db", "daemon.log", "jobs/mine", "service", "index.db-wal", "stopped.new"],
)
def test_a_name_that_is_someone_elses_is_refused_and_left_alone(tsq, name):
    tsq.has_damaged_index, path = True, tsq.home / name
    path.parent.mkdir(parents=True)
    if name == "index.db":
        tsq.sql("CREATE TABLE notes (text)")
    else:
        path.write_text("" if name == "stopped" else "mine")
    before = path.read_bytes()
    for words in (["add", "true"], ["list"], ["daemon", "stop"], ["doctor", "--repair"]):
        assert f"{name.partition('/')[0]} is not tsq's" in tsq.refuses(*words)
    assert (path.read_bytes(), len(os.listdir(tsq.home))) == (before, 1)


@pytest.mark.parametrize("how", ["moved", "deleted"])
def test_a_runner_never_publishes_into_a_new_queue_at_its_path(tsq, how):
    first, second, elsewhere = tsq.gate(), tsq.gate(), tsq.directory / "elsewhere"
    runner = tsq.started(tsq.add(*first.argv)).runner_pid
    tsq("daemon", "stop")
    tsq.home.rename(elsewhere)
    if how == "deleted":
        shutil.rmtree(elsewhere)
    tsq.started(tsq.shell(f"{second.line}; exit 3"))
    child = tsq.add("--after", 1, "-N", 0, "true")
    first.open()
    until(lambda: not alive(runner))
    assert [tsq.job(job).state for job in (1, child)] == ["running", "queued"]
    assert not (tsq.home / "jobs/1/1/result.json").exists()
    if how == "moved":
        assert Tsq(tsq.directory, elsewhere).job(1).state == "succeeded"
        # As a released runner would have written it.
        shutil.copy(elsewhere / "jobs/1/1/result.json", tsq.home / "jobs/1/1")
        tsq("slots", 1)
        assert tsq.job(1).state == "running"
    second.open()
    assert (tsq.wait(1).exit_code, tsq.wait(child).state) == (3, "skipped")


def test_a_result_from_a_newer_tsq_is_not_misread(tsq, no_autostart):
    gate = tsq.gate()
    tsq.started(tsq.add(*gate.argv))
    tsq.kill_daemon()
    gate.open()
    tsq.wait(1)
    result = tsq.home / "jobs/1/1/result.json"
    content = result.read_text()
    result.write_text(content.replace('"format": 1', '"format": 2'))
    tsq("daemon", "start")
    assert tsq.says(1, "result.json from a newer tsq").state == "running"
    result.write_text(content)
    assert tsq.wait(1).state == "succeeded"


def test_seconds_do_not_depend_on_the_time_of_day(tsq, needs):
    needs("faketime")
    clock, gate = tsq.directory / "clock", tsq.gate()
    clock.write_text("+0")
    variables = {"FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_NO_CACHE": "1"}
    line = "unset FAKETIME FAKETIME_SHARED; DONT_FAKE_MONOTONIC=1 exec tsq daemon start"
    subprocess.run(
        ["faketime", "-f", "+0", "sh", "-c", line], env=os.environ | variables, check=True
    )
    tsq.started(tsq.add(*gate.argv))
    clock.write_text("-1h")
    gate.open()
    job = tsq.wait(1)
    assert job.ended_at < job.started_at
    assert 0 <= job.seconds < 60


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
    assert {path.stat().st_mode & 0o777 for path in tsq.home.glob("index.db*")} == {0o600}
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
