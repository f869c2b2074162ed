"""A job that is writing a save has time to finish it. These tests wait out the real grace."""

import sys
from pathlib import Path

TRAINER = """
import signal, sqlite3, sys, time
how, seconds, stopped = sys.argv[1], float(sys.argv[2]), []
signal.signal(signal.SIGTERM, lambda *_: stopped.append(time.monotonic()))
log = open(f"{how}.log", "w", buffering=1)
early = open("early", "wb", buffering=0) if how == "already-open" else None
tracker = sqlite3.connect("mlflow.db", isolation_level=None) if how == "only-logs" else None
tracker and tracker.execute("CREATE TABLE metrics (value)")
print("ready")
while not stopped:
    time.sleep(0.05)
one_file = open("weights", "wb") if how == "one-file" else None
while time.monotonic() < stopped[0] + seconds:
    log.write("still here " * 20 + "\\n")
    if how == "shards":
        with open(f"shard-{time.monotonic()}", "wb") as shard:
            shard.write(bytes(20_000))
    early and early.write(bytes(50_000))
    if tracker:
        tracker.execute("INSERT INTO metrics VALUES (1)")
    time.sleep(1 if tracker else 0.1)
print("saved")
"""


def start(tsq, how, seconds, *options):
    Path("train.py").write_text(TRAINER)
    job = tsq.add("-N", 0, *options, sys.executable, "train.py", how, seconds)
    tsq.prints(job, "ready")
    return job


def test_the_default_grace_lasts_while_a_save_is_written_and_a_given_one_is_exact(tsq):
    start(tsq, "one-file", 36)
    start(tsq, "shards", 36)
    start(tsq, "only-logs", 600)
    start(tsq, "one-file", 600, "--grace", "30s")
    start(tsq, "one-file", 600)
    start(tsq, "already-open", 36)
    tsq("edit", 5, "--grace", "30s")
    tsq("kill", "1-6")
    tsq.says(1, "saving: cancelled by tsq kill")
    jobs = tsq.wait("1-6", timeout=90)
    assert ["saved" in tsq.log(job.id) for job in jobs] == [True, True, False, False, False, True]
    endings = [job.reason.removeprefix("cancelled by tsq kill").split(" after ")[0] for job in jobs]
    assert endings == ["", "", "; it had not exited", *["; its save was cut short"] * 2, ""]
    assert tsq.json("clone", 4, "--dry-run")[0]["options"]["grace"] == 30
    assert "grace" not in tsq.json("clone", 1, "--dry-run")[0]["options"]


def test_a_cut_save_shows_in_the_history_the_list_the_report_and_a_message(tsq, inbox):
    tsq.settings(inbox.settings)
    start(tsq, "one-file", 600, "--grace", 2)
    tsq("requeue", "--hold", 1)
    tsq.becomes(1, "held")
    assert "its last save was cut short" in tsq("list").stdout
    assert "put back by tsq requeue; its save was cut short after" in tsq("show", 1).stdout
    assert "a save was cut short: job 1" in tsq("report").stdout
    assert "cut short" in inbox.expect("could not finish its save")
