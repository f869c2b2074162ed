"""Several users' queues, each deciding for itself from leases and notices."""

import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.server import Server
from tsq.core.fairness import neighbours, notice
from tsq.core.fairness.neighbours import Lease
from tsq.core.fairness.notice import Listed, Notice, Overrun, Posted
from tsq.core.fairness.turns import Holder, Lapses, Neighbours, Reprieve, User, Want
from tsq.core.schedule.needs import Group, Need
from tsq.core.schedule.policy import Policy
from tsq.core.units import GIB, HOUR

ONE, FOUR, HALF = Need(1), Need(4), Need(1, 12 * GIB)
SPARE = ONE._replace(preemptible=True)


def busy(cards, need=ONE):
    server = Server(cards)
    server.add(1, need, 50)
    server.settle()
    return server


def end(server, *jobs):
    """Their owner's daemon hears of it first."""
    for job in jobs:
        server.cycle(server.running.pop(job).uid)
    return server.settle()


def test_a_lone_user_gets_every_card_and_a_newcomer_the_next():
    server = busy(4)
    assert server.held(1) == 4
    server.add(2, ONE, 50)
    server.settle()
    assert server.reasons[1][0].startswith("it is user2's turn next")
    end(server, 1, 2, 3, 4)
    assert (server.held(1), server.held(2)) == (2, 2)


def test_a_heavy_users_recent_use_counts_against_them():
    server = busy(4)
    server.advance(24 * HOUR)
    server.add(2, ONE, 50)
    server.settle()
    end(server, 1, 2, 3)
    assert server.held(2) == 3


@pytest.mark.parametrize(
    ("need", "policy"),
    [
        (ONE._replace(slots=1), Policy(0, HOUR)),
        (ONE._replace(group="g", slots=1), Policy(1, HOUR, groups={"g": Group(paused=True)})),
        (ONE, Policy(1, HOUR, max_cards=0)),
        (ONE, Policy(1, HOUR, site_max=0)),
        (ONE._replace(gpu_ids=("3",)), Policy(1, HOUR)),
        (Need(1, 80 * GIB), Policy(1, HOUR)),
        (SPARE, Policy(1, HOUR)),
    ],
)
def test_no_card_is_left_for_a_job_that_could_not_have_it(need, policy):
    server = busy(4)
    server.policies[2] = policy
    server.add(2, need)
    server.settle()
    server.running.pop(1)
    assert len(server.cycle(1).starts) == 1


def test_shared_cards_are_drained_for_an_overdue_job_of_another_user():
    server = busy(2, HALF)
    job = server.add(2, ONE)
    server.settle()
    end(server, 1)
    assert server.held(1) == 2
    server.advance(HOUR)
    server.settle()
    end(server, *(number for number, run in server.running.items() if run.cards == ["GPU-0"]))
    assert job in server.running


def behind_a_sweep(need):
    """Returns after how many seconds a second user's job starts behind shared 4-second jobs."""
    server = Server(4)
    server.usual_seconds[1] = 4
    server.add(1, Need(1, 7 * GIB), 9999)
    server.settle()
    for place, (job, run) in enumerate(server.running.items()):
        server.running[job] = run._replace(started_at=-place / 3)
    job = server.add(2, need)
    while job not in server.running:
        server.advance(server.now + 1 / 3)
        end(server, *(n for n, run in server.running.items() if server.now - run.started_at >= 4))
        assert server.now < 60
    return server.now


@pytest.mark.parametrize("need", [ONE, FOUR, Need(1, 20 * GIB)])
def test_short_shared_jobs_are_drained_within_seconds(need):
    assert behind_a_sweep(need) < 10


def test_cards_are_not_kept_while_that_would_cost_more_than_the_wait():
    server = Server(2)
    server.usual_seconds[1] = HOUR / 2
    server.add(1, ONE)
    server.settle()
    server.add(2, Need(2))
    passer = server.add(3, ONE)
    server.settle()
    assert passer in server.running
    # A card would now idle for 10 minutes, and two cards' worth of work has waited for 20.
    server.advance(HOUR / 3)
    del server.running[passer]
    late = server.add(3, ONE)
    server.settle()
    assert (late in server.running, "kept for user2" in server.reasons[3][0]) == (False, True)


def test_the_card_that_should_empty_first_is_the_one_that_is_drained():
    server = Server(2)
    server.add(3, HALF._replace(gpu_ids=("0",)))
    server.usual_seconds[1] = 4
    server.add(1, HALF, 50)
    server.settle()
    job = server.add(2, ONE)
    server.advance(3)
    server.settle()
    end(server, *(n for n, run in server.running.items() if run.uid == 1))
    assert server.running[job].cards == ["GPU-1"]


def test_no_cards_are_kept_for_a_user_who_would_lose_the_turn_once_they_were_empty():
    server = busy(4)
    server.means[2] = 1.5
    wide = server.add(2, FOUR)
    server.advance(HOUR / 100)
    server.policies[2] = Policy(1, reserve_after=0)
    server.settle()
    end(server, 1, 2, 3)
    assert (server.held(1), server.reasons[2][0].startswith("it is user1's turn")) == (4, True)
    server.advance(4 * HOUR)
    server.settle()
    end(server, *server.running)
    assert [*server.running] == [wide]


def test_two_wide_jobs_do_not_block_each_other():
    server = busy(4)
    first, second = server.add(2, FOUR), server.add(3, FOUR)
    server.advance(HOUR)
    server.settle()
    end(server, 1, 2, 3, 4)
    assert [*server.running] == [first]
    server.advance(2 * HOUR)
    end(server, first)
    assert [*server.running] == [second]


def test_a_short_job_may_use_cards_that_are_being_gathered():
    server = busy(2, ONE._replace(seconds=9 * HOUR))
    server.add(2, Need(2))
    server.advance(HOUR)
    server.settle()
    end(server, 1)
    short = server.add(3, ONE._replace(seconds=HOUR))
    server.settle()
    assert [*server.running] == [2, short]


def test_the_newest_preemptible_jobs_go_and_no_more_than_it_takes():
    server = Server(4)
    for uid in (1, 2, 1, 2):
        server.advance(server.now + 1)
        server.add(uid, SPARE)
        server.settle()
    server.add(3, Need(2))
    assert sorted(server.settle()) == [3, 4]
    server.add(3, ONE, 5)
    server.policies[3] = Policy(1, HOUR, max_cards=3)
    assert sorted(server.settle()) == [2, 3, 4]


def test_preemptible_jobs_fill_cards_that_are_being_gathered():
    server = busy(2)
    wide = server.add(2, Need(2))
    server.advance(HOUR)
    server.settle()
    end(server, 1)
    filler = server.add(3, SPARE)
    assert (server.settle(), filler in server.running) == ([], True)
    assert end(server, 2) == [filler]
    end(server, filler)
    assert [*server.running] == [wide]


def test_nothing_is_preempted_in_vain():
    server = Server(2)
    server.add(1, ONE)
    server.add(1, SPARE)
    server.settle()
    server.add(2, Need(2))
    assert server.settle() == []


def test_preemptible_jobs_are_outside_the_users_limit_but_within_the_sites():
    server = Server(4)
    server.policies[1] = Policy(1, HOUR, max_cards=1, site_max=3)
    server.add(1, SPARE, 4)
    server.settle()
    assert len(server.running) == 3
    job = server.add(1, ONE)
    (victim,) = server.settle()
    assert job not in server.running
    end(server, victim)
    assert (job in server.running, len(server.running)) == (True, 3)


def any_need(chance):
    sizes = chance.choice([1, 1, 2, 3]), chance.choice([0, 0, 6 * GIB, 12 * GIB])
    cards, seconds = chance.choice([None, None, ("0", "1", "2")]), chance.choice([0, HOUR])
    return Need(*sizes, cards, seconds=seconds, preemptible=chance.random() < 0.3)


@pytest.mark.parametrize("seeds", [range(20), range(80, 100)])
def test_queues_never_all_wait_for_each_other(seeds):
    for chance in map(random.Random, seeds):
        server, left = Server(4), [(chance.randint(1, 3), any_need(chance)) for _ in range(14)]
        while left or server.running:
            for _ in range(min(len(left), 3)):
                server.add(*left.pop())
            if server.running:
                del server.running[chance.choice([*server.running])]
            while victims := server.settle():
                for run in map(server.running.pop, victims):
                    server.add(run.uid, run.need)
            assert not any(server.cycle(uid).offered for uid in server.lines)
            server.advance(server.now + chance.choice([60, HOUR]))
        assert not any(line for lines in server.lines.values() for line in lines.values())


def test_a_turn_lapses_only_if_nothing_starts():
    lapses, started = Lapses(), [Holder(1, 7, "GPU-0")]
    for now, holders in ((0, []), (9, started), (18, started)):
        lapses.note({1: 10}, holders, now)
    assert not lapses.is_passed_over(1, 18)
    lapses.note({1: 10}, started, 20)
    assert lapses.is_passed_over(1, 21)
    assert not lapses.is_passed_over(1, 21 + Lapses.PASSED_OVER_FOR)


def test_only_an_unlisted_job_of_a_user_who_waits_may_count_twice():
    unlisted, wants = Holder(1, 7, "GPU-0"), [Want(1, 0, ["GPU-1"], 0)]
    waiting = Neighbours(others=[User(1, wants=wants)], holders=[unlisted])
    assert waiting.may_count_a_job_twice
    assert Neighbours(User(1), holders=[unlisted], other_queues=wants).may_count_a_job_twice
    assert not Neighbours(User(1, wants=wants), holders=[unlisted]).may_count_a_job_twice
    assert not waiting._replace(holders=[unlisted._replace(started_at=1)]).may_count_a_job_twice
    assert not waiting._replace(others=[User(1), User(2, wants=wants)]).may_count_a_job_twice


def test_a_stream_of_unlisted_jobs_puts_off_each_preemption_only_so_long():
    reprieve, users = Reprieve(), [User(1, wants=[Want(1, 0, ["GPU-1"], 0)])]

    def is_granted(now, jobs):
        holders = [Holder(1, now, "GPU-0")]
        return reprieve.is_granted(jobs, Neighbours(others=users, holders=holders), now)

    assert [now for now in range(20) if is_granted(now, [1])] == list(range(Reprieve.LONGEST))
    assert not is_granted(20, [])
    assert is_granted(21, [2])
    assert not reprieve.is_granted([2], Neighbours(others=users), 22)


def test_held_cards_are_counted_from_the_leases_and_a_users_queues_as_one():
    jobs = [Listed(1, ["a"], 0, vram=6), Listed(2, ["a"], 0, vram=2), Listed(9, ["c"], 0)]
    posted = [Posted(1, Notice(mean=1, jobs=jobs), 0), Posted(1, Notice(mean=2), 4 * HOUR)]
    leases = {"a": Lease(0.5, [(1, 1), (1, 2)]), "b": Lease(1, [(2, 1)])}
    held = neighbours.holders(leases, posted, str)
    assert [(each.share, each.is_lasting) for each in held] == [(0.375, 0), (0.125, 0), (1, 1)]
    assert {u.uid: (u.held, u.mean) for u in neighbours.users(held, posted, str).values()} == {
        1: (0.5, 2),
        2: (1, 0),
    }


GOOD = Notice(1, 0.5, [Want(1, 0, ["GPU-0"], 5)], 2, 3, [Listed(1, ["GPU-0"], 5, "name", 9)])
GOOD = GOOD._replace(overruns=[Overrun(1, "GPU-0", 5, 2, 1)])
JUNK = st.sampled_from(
    [None, True, -1, 10**400, math.nan, math.inf, "x", [], [[]], [1], {}, 0, 2**49]
)


@given(st.sampled_from(["", "wants", "jobs", "overruns"]), st.data())
def test_a_notice_with_any_value_is_ignored_or_harmless(part, data):
    assert notice.decode(GOOD.encode()) == GOOD
    fields = json.loads(GOOD.encode())
    kind = {"": Notice, "wants": Want, "jobs": Listed, "overruns": Overrun}[part]
    (fields[part][0] if part else fields)[data.draw(st.sampled_from(kind._fields))] = data.draw(
        JUNK
    )
    server = busy(1)
    if found := notice.decode(json.dumps(fields).encode()):
        server.notices[2] = found
    server.running.pop(1)
    plan = server.cycle(1)
    assert len(plan.starts) + len(plan.offered) == 1 or "kept for" in server.reasons[1][0]
