"""Two users' queues on one machine's cards."""

import pytest

from tsq.core.fairness.notice import Notice
from tsq.core.fairness.turns import Lapses, Want
from tsq.sharing import notices

# In so many seconds, each daemon that has GPU jobs has looked at the other's notice and acted.
A_LOOK = 2.5


@pytest.fixture
def share(machine):
    def make(cards):
        machine.install_cards(cards)
        return machine.new_queue("ann"), machine.new_queue("bob")

    return make


def test_a_newcomer_gets_the_next_card_and_then_an_equal_share(machine, share):
    ann, bob = share(4)
    ann.sweep_of(12, gpus=1)
    bob.sweep_of(12, gpus=1)
    machine.pass_time(A_LOOK)
    assert "it is your turn next" in bob.reason(1)
    assert "it is bob's turn next" in ann.reason(5)
    shares = []
    for job in (1, 2, 3):
        ann.end(job)
        machine.pass_time(A_LOOK)
        shares.append((len(ann.running()), len(bob.running())))
    assert shares == [(3, 1), (2, 2), (2, 2)]


def test_two_users_take_one_card_by_turns(machine, share):
    ann, bob = share(1)
    ann.sweep_of(4, gpus=1)
    bob.sweep_of(4, gpus=1)
    users = []
    for seconds in [4, 8, 8, 8, 8]:
        machine.pass_time(seconds)
        (holder,) = (queue for queue in (ann, bob) if queue.running())
        users.append(holder.user)
        holder.end(*holder.running())
    assert users == ["ann", "bob", "ann", "bob", "ann"]


def test_cards_are_gathered_for_another_users_wide_job(machine, share):
    ann, bob = share(2)
    for queue in (ann, bob):
        queue.settings("[gpu]\nreserve_after = 0")
    ann.sweep_of(12, gpus=1)
    bob.put(gpus=2)
    ann.cancel(1)
    machine.pass_time(A_LOOK)
    assert "GPU 0 kept for bob" in ann.reason(3)
    ann.cancel(2)
    machine.pass_time(A_LOOK)
    assert (ann.running(), bob.running()) == ([], [1])
    bob.end(1)
    machine.pass_time(A_LOOK)
    assert ann.running() == [3, 4]


def check_one_short_pause(machine, ann, patience):
    """Ann's next job waits out Bob's turn, and those after it start at once."""
    ann.end(1)
    machine.pass_time(patience / 2)
    assert (ann.running(), "bob's turn" in ann.reason(2)) == ([], True)
    machine.pass_time(patience / 2 + A_LOOK)
    for job in (2, 3, 4):
        assert ann.running() == [job]
        ann.end(job)


def test_a_frozen_daemon_costs_one_short_pause(machine, share):
    ann, bob = share(1)
    bob.settings("[gpu]\npoll = 1")
    ann.sweep_of(9, gpus=1)
    bob.put(gpus=1)
    machine.pass_time(A_LOOK)
    bob.is_frozen = True
    check_one_short_pause(machine, ann, Notice(poll=1).patience)


def test_a_turn_that_is_never_taken_lapses_for_a_while(machine, share, monkeypatch):
    ann, bob = share(1)
    ann.sweep_of(9, gpus=1)
    machine.pass_time(A_LOOK)
    greedy = Notice(poll=1, wants=[Want(1, 0, [machine.cards[0].uuid], 0)], waiting=1)
    publisher, cycle = notices.Publisher(machine.lease_directory, None), ann.cycle

    def cycle_with_a_fresh_notice(*requests):
        with bob.as_its_daemon():
            publisher.publish(greedy)
        cycle(*requests)

    monkeypatch.setattr(ann, "cycle", cycle_with_a_fresh_notice)
    check_one_short_pause(machine, ann, greedy.patience)
    machine.now += Lapses.PASSED_OVER_FOR
    ann.end(5)
    assert (ann.running(), "bob's turn" in ann.reason(6)) == ([], True)


def test_a_user_at_their_own_limit_keeps_no_card_from_others(machine, share):
    ann, bob = share(3)
    bob.settings("[gpu]\nmax = 1")
    bob.sweep_of(4, gpus=1)
    ann.sweep_of(4, gpus=1)
    machine.pass_time(A_LOOK)
    assert (ann.running(), bob.running()) == ([1, 2], [1])


def test_a_preemptible_job_gives_way_to_another_user_and_comes_back(machine, share):
    ann, bob = share(3)
    ann.settings("[gpu]\nmax = 1")
    for _ in range(4):
        ann.put(gpus=1, preemptible=True)
    assert [(user.gpus, user.preemptible) for user in ann.users()] == [(0, 3)]
    bob.put(gpus=1)
    machine.pass_time(A_LOOK)
    assert ann.stopping() == [3]
    ann.obey(3)
    machine.pass_time(A_LOOK)
    assert (ann.running(), ann.stopping(), bob.running()) == ([1, 2], [], [1])
    bob.end(1)
    machine.pass_time(A_LOOK)
    assert (ann.running(), ann.causes(3)) == ([1, 2, 3], ["preempted", None])
    assert (ann.job(1).attempt, ann.job(2).attempt) == (1, 1)
