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
