"""A change to many jobs is one transaction, as any other is."""

import signal

from tests.support import dying_daemon
from tsq.client.read.overview import Sweep, overview


def sweep(tsq, name, size, *options):
    tsq("add", "-n", name, *options, "--param", f"n=1..{size}", "true", "{n}")


def test_a_crash_undoes_the_whole_change_and_its_client_makes_it_again(tsq):
    sweep(tsq, "s", 3000, "--hold")
    tsq("daemon", "stop")
    daemon = dying_daemon.start(tsq, "UPDATE jobs SET task.*WHERE id = 2500")
    edited = "SELECT count(*) FROM jobs WHERE task LIKE '%echo%'"
    refusal = tsq.refuses("edit", "s", "--", "echo", "{n}", env={"TSQ_AUTOSTART": "0"})
    assert (daemon.wait(), tsq.sql(edited)) == (-signal.SIGKILL, [(0,)])
    assert "whether this was done is unknown" in refusal

    daemon = dying_daemon.start(tsq, "UPDATE jobs SET task.*WHERE id = 2500")
    tsq("edit", "s", "--", "echo", "{n}")
    assert daemon.wait() == -signal.SIGKILL
    assert tsq.sql(edited) == tsq.sql("SELECT count(*) FROM events") == [(3000,)]


def test_a_refusal_of_the_last_job_changes_nothing(tsq):
    sweep(tsq, "s", 2500, "--hold")
    tsq("kill", "1-2499")
    assert "job 2500 did not end yet; use tsq kill first" in tsq.refuses("rm", "s")
    assert len(tsq.queue.ids()) == 2500


def test_a_server_comes_back_with_a_client_among_many(tsq):
    tsq.add("--hold", "-N0", "--ready", "up", "--shell", "echo up; sleep 600")
    sweep(tsq, "s", 1000, "--hold")
    tsq.add("--needs", 1, "false")
    tsq("kill", "s")
    tsq("release", 1)
    assert tsq.wait(1).state == "succeeded"
    tsq("pause")
    assert len(tsq("retry", "1-1002").stdout.split()) == 1002


def test_the_overview_counts_the_finished_sweeps_that_it_does_not_read(tsq):
    for number in range(6):
        tsq.queue.sweep(["true", "{n}"], param={"n": range(11)}, hold=True, name=f"s{number}")
    tsq.add("--hold", "true")
    for name in ("s1", "s2", "s3", "s4"):
        tsq("kill", name)
    view = overview(tsq.queue.home, finished=2)
    sweeps = [row.example.job.sweep for row in view.rows if isinstance(row, Sweep)]
    assert sweeps == ["s3", "s4", "s0", "s5"]
    assert (view.tally, view.hidden) == ({"held": 23, "cancelled": 44}, {"cancelled": 22})
