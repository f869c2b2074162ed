"""What each release stored opens whole, whatever happens during the migration."""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.support import dying_daemon
from tests.support.harness import ROOT, Tsq
from tsq.index import access, migration, schema
from tsq.index.writer import Writer

FIXTURES = ROOT / "tests/fixtures"
MADE_IN = "/tmp/tsq-fixture"


def unfreeze(tsq, name, home, change=lambda content: content):
    """Returns a queue in `home` that is a copy of the fixture, with `change` made to each file."""
    shutil.copytree(FIXTURES / name / "queue", home, symlinks=True)
    shutil.copy(FIXTURES / name / "config.toml", os.environ["TSQ_CONFIG"])
    for path in home.rglob("*.json"):
        path.write_bytes(change(path.read_bytes()))
    with contextlib.closing(sqlite3.connect(home / "index.db")) as index:
        index.execute("PRAGMA journal_mode = WAL")
        index.executescript(change((FIXTURES / name / "index.sql").read_bytes()).decode())
    return Tsq(tsq.directory, home)


def rewrite_calls(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: change(archive.read(name)) for name in archive.namelist()}
    entries["caller"] = json.dumps([sys.path, ["-"]])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


@pytest.fixture
def second(tsq, monkeypatch):
    """The queue that a8d89b0 made; `make.sh` beside it lists its jobs.

    Its new place has a path as long as its old one, so even pickles can be moved byte for byte.
    """
    with tempfile.TemporaryDirectory(prefix="tsq", dir="/tmp") as name:
        assert len(name) == len(MADE_IN)
        place = Path(name)

        def move(content):
            return content.replace(MADE_IN.encode(), name.encode())

        queue = unfreeze(tsq, "format-1-a8d89b0", place / "queue", move)
        for path in (place / "queue/calls").iterdir():
            rewrite_calls(path, move)
        (place / "venv").symlink_to(sys.prefix)
        subprocess.run(["git", "init", "-q", place / "work"], check=True)
        monkeypatch.setenv("TSQ_HOME", str(queue.home))
        yield queue
        queue("daemon", "stop")
        queue.check_invariants()


def format_of(queue):
    with contextlib.closing(sqlite3.connect(queue.home / "index.db")) as index:
        return index.execute("PRAGMA user_version").fetchone()[0]


def test_each_fixture_has_a_test_here():
    assert sorted(each.name for each in FIXTURES.glob("format-*")) == [
        "format-1",
        "format-1-a8d89b0",
    ]


def test_the_first_releases_queue_opens_whole(tsq):
    old = unfreeze(tsq, "format-1", tsq.directory / "old")
    found = [(job.state, job.name, job.exit_code, job.attempt) for job in old.queue.list()]
    assert found == [
        ("succeeded", "prepare", 0, 1),
        ("failed", "lr-1", 1, 2),
        ("failed", "lr-2", 2, 1),
        ("skipped", None, None, 0),
        ("held", "later", None, 0),
    ]
    assert old.queue.log(2, attempt=1) == b"lr 1, attempt 1\n"
    assert old.job(4).reason == "job 2 failed"
    assert (old.queue.slots(), old.queue.show(5)["options"]) == (2, {"timeout": 3600})
    old("release", "later")
    assert (old.wait(5).state, old.log(5), old.add("true")) == ("succeeded", "from the past\n", 6)
    old("daemon", "stop")
    old.check_invariants()
    (old.home / "index.db").unlink()
    old("doctor", "--repair")
    assert old.job(2).params == {"lr": "1"}


def assert_reads_whole(queue):
    jobs = {job["id"]: job for job in queue.json("list")}
    assert [job["state"] for job in jobs.values()] == [
        *["succeeded", "succeeded", "failed"],
        *["held"] * 3,
        *["queued"] * 6,
        *["skipped", "held", "queued", "held", "succeeded"],
        *["held"] * 7,
    ]
    assert [jobs[job]["after"] for job in (7, 11, 13, 15)] == [[3, 4, 5, 6], [5], [3], [14]]
    assert (jobs[9]["reason"], jobs[13]["reason"]) == ("waits for jobs 4-6", "job 3 failed")
    assert [row["metrics"] for row in queue.json("results", "again")] == [{"loss": 0.1}]
    (group,) = queue.json("groups")
    assert (group["group"], group["slots"], group["held"]) == ("io", 3, 3)
    assert queue("slots").stdout == "2\n"


def assert_runs_to_its_end(queue):
    queue("release", "4-24")
    assert {job.state for job in queue.wait(["4-12", "14-24"])} == {"succeeded"}
    assert [queue.log(job) for job in (9, 12, 15, 16)] == [
        "gated 3\n",
        "each 3\n",
        "served\n",
        "as it was\n",
    ]
    assert (queue.queue.value(17), queue.queue.value(18)) == ((3, 1), b"loss=0.1\n")
    # The release's daemon was killed after the first four of these.
    assert [queue.log(job) for job in range(19, 25)] == [f"after {n}\n" for n in range(1, 7)]
    assert queue.add("true") == 25


def test_the_second_releases_queue_opens_whole_and_its_half_done_change_is_finished(second):
    assert_reads_whole(second)
    assert format_of(second) == schema.FORMAT
    assert_runs_to_its_end(second)
    second.wait(25)
    second("clean", "--all")
    assert os.listdir(second.home / "calls") == os.listdir(second.home / "jobs") == []


def test_the_migrated_tables_are_those_of_a_new_index(second):
    def tables(connection):
        names = connection.execute("SELECT type, name FROM sqlite_master ORDER BY name").fetchall()
        return [
            (kind, name, connection.execute(f"PRAGMA {kind}_info({name})").fetchall())
            for kind, name in names
        ]

    second("daemon", "start")
    with contextlib.closing(sqlite3.connect(":memory:")) as new:
        schema.create(new)
        with contextlib.closing(sqlite3.connect(second.home / "index.db")) as migrated:
            assert tables(migrated) == tables(new)


def test_it_is_read_without_a_daemon_and_left_as_it_is(second, monkeypatch):
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    assert_reads_whole(second)
    assert second.queue.value(17) == (3, 1)
    assert (second.daemon, format_of(second)) == (None, 1)


def test_a_copy_is_migrated_once_and_given_up_when_the_index_changes(second, monkeypatch):
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    made = []
    real = access.migrated_copy
    monkeypatch.setattr(access, "migrated_copy", lambda *given: made.append(1) or real(*given))
    assert second.queue.ids() == second.queue.ids() != []
    assert len(made) == 1
    with contextlib.closing(sqlite3.connect(second.home / "index.db")) as index, index:
        index.execute("UPDATE jobs SET name = 'renamed' WHERE id = 1")
    assert second.queue.job(1).name == "renamed"


def test_a_migration_tells_how_far_it_is(second, monkeypatch):
    monkeypatch.setattr(migration, "_JOBS_IN_A_PORTION", 6)
    fractions = []
    Writer(second.queue.home, note_migration=fractions.append).close()
    assert fractions == [0, 0.25, 0.5, 0.75, 1]


SLOW_MIGRATION = """
import select
from tsq.home import paths, presence
presence.note_migration(presence.take_lock(paths.Home()), 0.4)
print(flush=True)
while not select.select([0], [], [], 0)[0]:
    pass  # It computes, as a daemon that has not hung does.
"""


@pytest.fixture
def migrating(second):
    """A daemon that is 40% through the migration, until it is sent a line."""
    env, pipes = os.environ | {"TSQ_HOME": str(second.home)}, {"stdin": -1, "stdout": -1}
    with subprocess.Popen([sys.executable, "-c", SLOW_MIGRATION], env=env, **pipes) as daemon:
        daemon.stdout.readline()
        yield daemon
        daemon.kill()


def test_every_command_that_waits_for_a_migration_shows_its_progress(second, migrating):
    commands = [second.spawn(*words) for words in (["add", "--hold", "true"], ["list"])]
    for command in commands:
        assert command.stderr.readline() == "tsq: upgrading the queue's index (jobs go on): 40%\n"
    assert second.json("daemon", "status")["trouble"] == "the daemon is upgrading the index: 40%"
    migrating.communicate(b"\n")
    for command in commands:
        command.communicate(timeout=40)
        assert command.returncode == 0
    assert (format_of(second), second.job(25).state) == (schema.FORMAT, "held")


def test_a_migration_that_hangs_keeps_no_command_for_ever(second, migrating):
    migrating.send_signal(signal.SIGSTOP)
    change, reading = second.spawn("add", "true"), second.spawn("log", 1)
    assert "run tsq daemon restart" in change.communicate(timeout=40)[1]
    assert reading.communicate(timeout=40)[0] == "loss=0.1\n"


def test_a_command_that_waits_for_a_migration_does_not_undo_a_stop(second, migrating):
    change = second.spawn("add", "true")
    change.stderr.readline()
    second("daemon", "stop")
    assert "the daemon was stopped" in change.communicate(timeout=40)[1]
    assert (second.daemon, format_of(second)) == (None, 1)


def test_a_row_that_is_no_text_does_not_stop_the_migration(second):
    with contextlib.closing(sqlite3.connect(second.home / "index.db")) as index, index:
        index.execute("UPDATE jobs SET task = task || CAST(x'ff' AS TEXT) WHERE id IN (16, 17)")
        index.execute("DELETE FROM facts WHERE key = 'snapshots_noted'")
    second("daemon", "start")
    assert format_of(second) == schema.FORMAT


@pytest.mark.parametrize(
    "point",
    [
        ["DROP TABLE dependencies"],
        ["INSERT INTO gate_parents"],
        ["DELETE FROM facts", "COMMIT"],
        ["DELETE FROM facts", "COMMIT", "."],
        ["DELETE FROM facts WHERE key = 'unfinished_change'", "COMMIT"],
    ],
    ids=["begun", "halfway", "before its commit", "after its commit", "in the half-done change"],
)
def test_a_crash_during_the_migration_loses_nothing(second, point):
    assert dying_daemon.spawn(*point).wait(40) == -signal.SIGKILL
    assert_reads_whole(second)
    assert_runs_to_its_end(second)


def test_a_full_disk_during_the_migration_loses_nothing(tsq, small_disk):
    queue = unfreeze(tsq, "format-1", small_disk.home)
    filler = queue.fill_disk()
    subprocess.run(["truncate", "--size=-60K", filler], check=True)
    assert "it is unchanged, and needs" in queue.refuses("release", "later")
    assert queue.json("show", 5)["state"] == "held"
    assert queue("log", 2).stdout == "lr 1, attempt 2\n"
    filler.unlink()
    queue("release", "later")
    assert (queue.wait(5).state, len(queue.queue.list())) == ("succeeded", 5)
    queue.check_invariants()


HALF_DONE = {
    "kill": ({"grace": None}, "held", "cancelled"),
    "steer": ({"how": "release"}, "held", "queued"),
    "retry": ({"force": False, "unnamed": [], "servers": []}, "cancelled", "queued"),
    "remove": ({}, "cancelled", None),
}


@pytest.mark.parametrize("verb", HALF_DONE)
def test_every_kind_of_half_done_change_is_finished(second, verb):
    terms, before, after = HALF_DONE[verb]
    with contextlib.closing(sqlite3.connect(second.home / "index.db")) as index, index:
        change = "UPDATE facts SET value = json_set(value, '$.procedure', ?, '$.terms', json(?))"
        index.execute(f"{change} WHERE key = 'order'", (verb, json.dumps(terms)))
        index.execute("REPLACE INTO facts VALUES ('paused', 'true')")
        if before == "cancelled":
            ending = json.dumps({"state": before, "ended_at": 1})
            sql = "UPDATE jobs SET state = ?, ended_at = 1, outcome = ? WHERE id > 22"
            index.execute(sql, (before, ending))
    second("daemon", "start")
    states = {job.id: job.state for job in second.queue.list()}
    assert [states.get(job) for job in (22, 23, 24)] == ["held", after, after]
