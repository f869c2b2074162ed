"""A job that waits for other jobs, with the one slot that a queue has by default."""

import sys

import pytest

from tests.support.harness import until

CALLS = "import tsq; print(sum(tsq.Executor().map(abs, [-1, -2])))"


@pytest.mark.parametrize(
    "line",
    [
        f"{sys.executable} -c '{CALLS}'",
        "tsq run echo 3",
        "tsq wait $(tsq add --shell 'tsq run true') && echo 3",
        "tsq wait $(tsq add --after $(tsq add true) true) && echo 3",
    ],
    ids=["calls", "run", "two levels", "a parent of the awaited job"],
)
def test_it_lends_its_slot_to_those_jobs_and_to_no_other(tsq, line):
    tsq("pause")
    tsq.shell(line)
    tsq.add("sleep", "600")
    tsq("resume")
    job = tsq.wait(1)
    assert (job.state, tsq.log(1).splitlines()[-1]) == ("succeeded", "3")
    assert tsq.started(2).started_at >= job.ended_at


def test_a_job_that_adds_one_and_does_not_wait_keeps_its_slot(tsq):
    gate = tsq.gate()
    tsq.shell(f"tsq add true; {gate.line}")
    until(lambda: 2 in tsq.queue.ids() and (tsq.job(1).seconds or 0) > 2)
    assert tsq.job(2).state == "queued"


def test_a_bare_wait_in_a_job_does_not_wait_for_that_job(tsq):
    assert tsq.wait(tsq.shell("tsq add false; tsq wait")).exit_code == 1


SERVER = "sh -c 'echo up; sleep 600'"


def test_a_job_may_start_a_server_and_wait_for_its_client(tsq, make_gpus):
    make_gpus(1)
    adds = f"s=$(tsq add -G 1 --hold --ready up {SERVER}); c=$(tsq add --needs $s true)"
    assert tsq.wait(tsq.shell(f"{adds}; tsq release $s; tsq wait $c")).state == "succeeded"


def test_a_server_may_wait_for_a_job_while_it_loads(tsq, make_gpus):
    make_gpus(1)
    tsq.shell(f"tsq run -G 0 true && {SERVER}", "-G", 1, "--hold", "--ready", "up")
    client = tsq.add("--needs", 1, "true")
    tsq("release", 1)
    assert tsq.wait(client).state == "succeeded"


def test_a_preemptible_job_is_not_preempted_by_its_own_calls(tsq, make_gpus):
    make_gpus(1)
    job = tsq.wait(tsq.python(CALLS, "-G", 1, "-N", 1, "--preemptible"))
    assert (job.state, job.attempt) == ("succeeded", 1)
