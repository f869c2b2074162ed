"""`--preemptible`: which job gives way, and when none may."""

import os

import pytest

from tests.support import nvml
from tsq.attempt import awaited
from tsq.core.fairness.notice import Listed, Notice
from tsq.core.fairness.turns import Reprieve, Want
from tsq.sharing import leases, notices

CARDS = [nvml.uuid(0), nvml.uuid(1)]
WAITING = Notice(wants=[Want(1, 0, CARDS, 0)])


class OtherQueue:
    """A queue that takes its lease and writes its notice only when the test says so."""

    def __init__(self, directory):
        self._directory, self.leases = directory, []
        self.publish = notices.Publisher(directory, None).publish

    def take_card_1(self):
        self.leases.append(leases.take(self._directory, CARDS[1], job=7, units=0, capacity=0))


@pytest.fixture
def other(machine):
    other = OtherQueue(machine.lease_directory)
    yield other
    for lease in other.leases:
        os.close(lease)


@pytest.fixture
def queue(with_cards):
    """Of two cards, its preemptible job 1 has the first."""
    queue = with_cards(2)
    queue.put(gpus=1, preemptible=True, on_finish="report")
    assert queue.job(1).gpus == [0]
    return queue


def test_a_preempted_job_comes_back_without_a_hook_or_a_retry(machine, queue):
    queue.put(gpus=0, after=1)
    queue.put(gpus=2)
    queue.obey(1)
    assert queue.states() == ["queued", "queued", "running"]
    queue.end(3)
    machine.pass_time(22)
    assert (queue.running(), queue.causes(1)) == ([1], ["preempted", None])
    assert (queue.hooks, queue.index.job(1).retried) == ([], 0)


def test_only_the_youngest_gives_way_however_long_it_takes_to_stop(machine, queue):
    queue.put(gpus=1, preemptible=True)
    queue.put(gpus=1)
    machine.pass_time(10)
    assert queue.stopping() == [2]
    queue.obey(2)
    assert (queue.running(), queue.stopping()) == ([1, 3], [])


def test_nothing_is_preempted_for_a_preemptible_job_or_in_vain(machine, queue):
    queue.put(gpus=1)
    queue.put(gpus=1, preemptible=True, priority=9)
    queue.put(gpus=2)
    machine.pass_time(10)
    assert (queue.running(), queue.stopping()) == ([1, 2], [])


def test_a_job_that_succeeds_before_it_hears_of_its_preemption_is_done(queue):
    queue.put(gpus=2)
    assert queue.stopping() == [1]
    queue.end(1)
    assert queue.states() == ["succeeded", "running"]


def test_nothing_is_preempted_for_a_card_whose_job_has_just_ended(machine, queue):
    queue.put(gpus=1)
    queue.put(gpus=1, after=2)
    machine.use_card(1, 8 * nvml.GIB)
    queue.gpus()  # The daemon's last reading now shows job 2's process.
    machine.use_card(1, 0)
    queue.end(2)
    assert (queue.job(3).gpus, queue.stopping()) == ([1], [])


def test_nothing_is_preempted_for_a_job_that_has_just_got_its_card(machine, queue, other):
    other.take_card_1()
    other.publish(WAITING)
    machine.pass_time(Reprieve.LONGEST - 1)
    assert queue.stopping() == []
    # So it was another job that got the card.
    other.publish(WAITING._replace(jobs=[Listed(7, CARDS[1:], 1)]))
    queue.gpus()
    assert queue.stopping() == [1]


def test_nor_for_one_that_gets_it_in_the_middle_of_a_cycle(machine, queue, other, monkeypatch):
    holdings, uid = leases.holdings, os.getuid()

    def overtaken(path, uuid):
        """The other queue takes the card between two of the daemon's readings of its lease."""
        found = holdings(path, uuid)
        if uuid == CARDS[1] and not other.leases:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(os, "getuid", lambda: uid)
                other.take_card_1()
        return found

    other.publish(WAITING)
    machine.now += 5
    queue.cycle()  # It asks for a scan, so the next cycle has a fresh one and may preempt.
    monkeypatch.setattr(leases, "holdings", overtaken)
    machine.settle()
    other.publish(Notice(jobs=[Listed(7, CARDS[1:], 1)]))
    assert (queue.gpus()[1].state, queue.stopping()) == ("leased", [])


def test_a_job_that_no_notice_ever_lists_only_delays_a_preemption(machine, queue, other):
    other.take_card_1()
    other.publish(Notice(wants=[Want(1, 0, CARDS[1:], 0)]))
    queue.put(gpus=1)
    assert queue.stopping() == []
    machine.pass_time(Reprieve.LONGEST + 3)
    queue.obey(1)
    assert queue.running() == [2]


@pytest.mark.parametrize("jobs", [1, 3])
def test_six_short_runs_cost_one_preemption_and_the_wait_grows(machine, with_cards, jobs):
    queue = with_cards(1)
    queue.sweep_of(jobs, gpus=1, preemptible=True, name="spare")

    def debug_for(seconds):
        job = queue.put(gpus=1)
        for each in queue.stopping():
            queue.obey(each)
        machine.pass_time(seconds)
        queue.end(job)

    debug_for(1)
    assert "was preempted, and waits until" in queue.reason(1)
    assert jobs == 1 or "after a preemption" in queue.reason(2)
    for _ in range(5):
        machine.pass_time(15)
        debug_for(30)
    machine.pass_time(22)
    assert (queue.running(), queue.causes(1)) == ([1], ["preempted", None])
    debug_for(1)
    machine.pass_time(35)
    assert queue.running() == []
    machine.pass_time(8)
    assert queue.running() == [1]
    assert queue.report("spare")["groups"][0]["preemptions"] == 2
    assert "cancelled" not in str(queue.show(1)["history"])


@pytest.mark.parametrize("holding", [{"slots": 1}, {"group": "g"}, {"ram": "20G"}])
@pytest.mark.parametrize("gpus", [0, 1])
def test_it_yields_whatever_it_holds(machine, with_cards, holding, gpus):
    queue = with_cards(2)
    queue.sweep_of(2, gpus=1, preemptible=True, **holding)
    queue.put(gpus=gpus, **holding)
    machine.pass_time(1)
    queue.obey(1)
    machine.pass_time(60)
    assert (queue.running(), queue.stopping()) == ([3], [])


@pytest.mark.parametrize("gpus", [0, 1])
def test_it_yields_host_memory_to_another_user(machine, share, gpus):
    ann, bob = share(3)
    ann.sweep_of(2, gpus=1, preemptible=True, ram="20G")
    bob.put(gpus=gpus, ram="20G")
    machine.pass_time(3)
    ann.obey(1)
    machine.pass_time(60)
    assert (ann.running(), bob.running()) == ([], [1])


def test_no_memory_is_yielded_to_a_job_that_has_no_card(machine, share):
    ann, bob = share(2)
    bob.put(gpus=1)
    ann.put(gpus=1, preemptible=True, ram="20G")
    bob.put(gpus=2, ram="20G")
    machine.pass_time(10)
    assert (ann.running(), ann.stopping()) == ([1], [])


def test_a_job_that_waits_for_another_still_yields_its_slot_to_a_third(machine, with_cards):
    queue = with_cards(2)
    queue.put(gpus=1, slots=1, preemptible=True)
    awaited.write(queue.runners[1].attempt, [queue.put(gpus=1)])
    os.utime(f"{queue.runners[1].attempt.path}/awaited.json", (machine.now, machine.now))
    queue.put(gpus=0)
    assert queue.stopping() == [1]
