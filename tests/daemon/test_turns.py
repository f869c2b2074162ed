"""Two users' queues on one machine's cards."""

import pytest

from tests.daemon.rig import refusal
from tsq.attempt.directory import Live
from tsq.core.fairness.notice import Notice
from tsq.core.fairness.turns import Lapses, Want
from tsq.core.units import DAY, HOUR
from tsq.sharing import notices

# In so many seconds, each daemon that has GPU jobs has looked at the other's notice and acted.
A_LOOK = 2.5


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
    machine.pass_time(20 + A_LOOK)
    assert (ann.running(), ann.causes(3)) == ([1, 2, 3], ["preempted", None])
    assert (ann.job(1).attempt, ann.job(2).attempt) == (1, 1)


@pytest.mark.parametrize("gpus", [1, 4])
@pytest.mark.parametrize("is_a_sweep", [True, False])
def test_a_newcomer_starts_within_seconds_behind_short_shared_jobs(
    machine, share, gpus, is_a_sweep
):
    ann, bob = share(4)
    ann.pause()
    for _ in range(1 if is_a_sweep else 60):
        ann.sweep_of(60, vram="7G") if is_a_sweep else ann.put(vram="7G")
    ann.resume()

    def end_the_oldest():
        machine.pass_time(1 / 3)
        for job in ann.running():
            # The first twelve end one after another, so that no card empties by chance.
            if machine.now - ann.index.job(job).launch.at >= (
                4 if job > 12 else 2 + job * 5 % 12 / 3
            ):
                ann.end(job)

    for _ in range(15):
        end_the_oldest()
    bob.put(gpus=gpus)
    added_at = machine.now
    while not bob.running():
        end_the_oldest()
        assert machine.now < added_at + 10


def test_time_without_a_daemon_counts_by_the_jobs_own_times(machine, share):
    ann, bob = share(2)
    ann.put(gpus=2)
    machine.pass_time(A_LOOK)
    ann.is_frozen = True
    machine.now += 4 * HOUR
    half_life_of_two_cards = pytest.approx(5.77, abs=0.01)
    assert [(user.gpu_hours, user.away) for user in bob.users()] == [(half_life_of_two_cards, True)]
    bob.put(gpus=1)
    assert "ann's daemon is away" in bob.reason(1)
    bob.kill(1)

    ann.end(1)
    machine.now += 4 * HOUR
    ann.is_frozen = False
    machine.pass_time(A_LOOK)
    assert [2 * user.gpu_hours for user in bob.users()] == [half_life_of_two_cards]


def hours_since(queue, since):
    return sum(user.gpu_hours for user in queue.users(since=since))


def test_true_hours_count_each_job_by_its_share_and_outlast_clean(machine, with_cards):
    queue = with_cards(4)
    queue.put(gpus=2)
    queue.put(vram="6G")
    queue.put(gpus=1, preemptible=True)
    machine.now += 10 * HOUR
    for job in (1, 2, 3):
        queue.end(job)
    assert hours_since(queue, "30d") == pytest.approx(32.5, abs=0.001)
    assert hours_since(queue, "90m") == pytest.approx(3.25 * 1.5, abs=0.001)
    queue.clean(all=True)
    machine.now += 5 * DAY
    queue.put(gpus=1)
    machine.now += HOUR / 2
    queue.end(4)
    assert (hours_since(queue, "4d"), hours_since(queue, "90d")) == pytest.approx(
        (0.5, 33), abs=0.001
    )
    assert queue.sql("SELECT count(*) < 50 FROM gpu_time") == [(True,)]
    assert "90 days" in refusal(queue.users, since="91d")


@pytest.mark.parametrize("was_preemptible", [False, True])
def test_an_edit_of_preemptible_leaves_the_past_as_it_was(machine, with_cards, was_preemptible):
    queue = with_cards(2)
    queue.put(gpus=2, preemptible=was_preemptible)
    machine.now += 4 * HOUR
    queue.edit(1, preemptible=not was_preemptible)
    queue.end(1)
    expected = 0 if was_preemptible else 5.77
    assert sum(user.gpu_hours for user in queue.users()) == pytest.approx(expected, abs=0.01)


def test_a_job_with_no_end_of_steps_leaves_its_queues_notice_readable(machine, share):
    ann, bob = share(1)
    ann.sweep_of(2, gpus=1)
    ann.runners[1].attempt.write_live(Live(progress=[0.0, 10**12]))
    machine.pass_time(2 * A_LOOK)
    assert [user.waiting for user in bob.users()] == [1]
