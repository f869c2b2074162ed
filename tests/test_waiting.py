"""What a `wait` that names no job answers for."""

import os
import signal
import subprocess

import pytest

from tests.support.harness import PATIENCE, READY_THEN_SLEEP, until
from tsq.api import waiting
from tsq.client.index import read_index
from tsq.client.status import current
from tsq.home import unanswered
from tsq.linux import lineage

# It waits without answering for anything.
SETTLE = 'settle() { while [ -n "$(tsq list -q --state queued,running)" ]; do sleep 0.05; done; }\n'


def in_a_terminal(script):
    """Runs a script in a session of its own, and returns the lines that it printed."""
    done = subprocess.run(
        ["bash", "-c", f"{SETTLE}export -f settle\n{script}\ntrue"],
        start_new_session=True,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    return [line for line in done.stdout.splitlines() if not line.isdigit()]


def test_it_answers_once_for_a_job_that_failed_before_it_began(tsq):
    script = """
        id=$(tsq add sh -c 'exit 3'); settle; echo true | xargs tsq add
        timeout 60 tsq wait 2>&1; echo first $?; tsq wait; echo second $?
        tsq retry $id; settle; tsq wait; echo retried $?
        tsq add false; tsq wait 3; tsq wait; echo named $?"""
    said = ["tsq: job 1 failed: exited with code 3", "first 3", "second 0", "retried 3", "named 0"]
    assert in_a_terminal(script) == said


def test_a_script_answers_for_its_own_and_a_terminal_for_its_scripts_too(tsq):
    script = """
        bash -c "tsq add sh -c 'exit 4'; settle"
        bash -c 'tsq add true; tsq wait; echo script $?; tsq wait; echo again $?'
        setsid --wait bash -c 'tsq wait; echo another terminal $?'
        tsq wait; echo terminal $?"""
    assert in_a_terminal(script) == ["script 0", "again 0", "another terminal 0", "terminal 4"]


def test_what_was_cancelled_beforehand_does_not_count(tsq):
    gate = tsq.gate()
    tsq.add("--hold", "true")
    tsq.add("--after", 1, "true")
    tsq.prints(tsq.shell(f"trap '{gate.line}; exit 1' TERM; {READY_THEN_SLEEP}"), "ready")
    tsq.add("--after", 3, "true")
    tsq.add("true")
    tsq("kill", 1, 3)
    assert "timed out" in tsq("wait", "--timeout", 0.1, status=124).stderr
    gate.open()
    assert [job["id"] for job in tsq.json("wait")] == [5]


@pytest.mark.usefixtures("either_link")
def test_a_program_gets_its_own_jobs_however_early_they_ended(tsq):
    tsq.becomes(tsq.queue.add(["false"]).id, "failed")
    assert [job.state for job in tsq.queue.wait()] == ["failed"]
    assert tsq.queue.wait() == []


def test_the_record_of_a_long_loop_stays_small(tsq):
    home = tsq.queue.home
    home.create()
    own = lineage.of_this_process()
    for job in range(1, 5001):
        unanswered.note_added(home, [job], [f"{4_000_000 + job}.1.gone", *own])
    unanswered.note_answered(home, range(2, 5000))
    assert unanswered.of(home, own) == [1, 5000]
    assert (tsq.home / "unanswered").stat().st_size < 70_000


def test_it_needs_no_daemon_to_answer(tsq):
    gate = tsq.gate()
    tsq.started(tsq.shell(f"{gate.line}; exit 3"))
    os.kill(tsq.daemon, signal.SIGSTOP)
    gate.open()
    until(lambda: tsq.job(1).finished)
    assert tsq("wait", status=3).stderr == "tsq: job 1 failed: exited with code 3\n"
    assert tsq("wait").stderr == ""


def test_a_job_that_is_put_back_has_not_ended_for_a_reader_with_an_older_view(tsq):
    tsq.started(tsq.add("sleep", "600"))
    with read_index(tsq.queue.home) as older_view:
        job = older_view.job(1)
        tsq("requeue", "--hold", 1)
        tsq.becomes(1, "held")
        assert current(tsq.queue.home, older_view, job).state == "running"


@pytest.mark.parametrize("ids", [[1, 2], None])
def test_a_wait_goes_on_for_a_job_that_was_queued_again_meanwhile(tsq, ids):
    tsq("slots", 2)
    first, second = tsq.gate(), tsq.gate()
    tsq.shell(f"[ $TSQ_ATTEMPT = 2 ] && {second.line}")
    tsq.wait(1)
    tsq.add(*first.argv)
    looks = waiting.looks(tsq.queue.home, ids, timeout=40)
    assert next(looks).left == [2]
    tsq("retry", 1)
    first.open()
    assert next(look.left for look in looks if 2 not in look.left) == [1]
    second.open()
    assert ([look.left for look in looks][-1], tsq.job(1).state) == ([], "succeeded")
