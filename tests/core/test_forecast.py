"""The scheduler, run forward."""

import math

import pytest

from tsq.core.gpu.cards import Card
from tsq.core.schedule.estimates import Estimate, Times
from tsq.core.schedule.forecast import RunningJob, WaitingJob, forecast
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.machine import Resident, fit_together, idle_offer, with_tenants
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.scheduler import Waiting, schedule
from tsq.core.units import GIB

CARDS = [idle_offer(Card(f"GPU-{n}", n, memory_total=24 * GIB)) for n in range(2)]
POLICY = Policy(1, 3600)
ONE, TWO, HALF, CPU = Need(1), Need(2), Need(1, 12 * GIB), Need(slots=1)


def coming(job, need, seconds, **more):
    return WaitingJob(Waiting((0, job), job, 0), need, job, Estimate(seconds), **more)


def spans(*jobs, going=()):
    return {job: span[:2] for job, span in forecast(going, jobs, CARDS, POLICY, 0).items()}


def test_jobs_take_cards_as_they_come_free():
    running = RunningJob(Resident(1, ONE, ["GPU-0"], -5), 10)
    found = spans(coming(2, TWO, 5), coming(3, HALF, 30), coming(4, HALF, 20), going=[running])
    assert found == {1: (-5, 10), 3: (0, 30), 4: (0, 20), 2: (30, 35)}


def test_parents_and_delays_are_waited_for():
    found = spans(coming(1, ONE, 10, not_before=7), coming(2, CPU, 1, parents=[1]))
    assert found == {1: (7, 17), 2: (17, 18)}


def test_nothing_is_said_of_what_waits_for_the_unknown():
    jobs = coming(1, TWO, math.inf), coming(2, ONE, 1), coming(3, CPU, 1, parents=[99])
    assert spans(*jobs) == {1: (0, math.inf)}


def test_a_server_goes_with_its_last_client():
    server = RunningJob(Resident(1, TWO, ["GPU-0", "GPU-1"]), math.inf)
    clients = [coming(job, CPU, 5, server=1) for job in (2, 3)]
    assert spans(*clients, coming(4, ONE, 1), going=[server])[4] == (10, 11)


def test_what_follows_a_time_limit_is_only_a_bound():
    first = coming(1, TWO, 0)._replace(takes=Estimate().within(60))
    assert forecast([], [first, coming(2, ONE, 1)], CARDS, POLICY, 0)[2] == (60, 61, True)


def test_members_that_still_run_count_as_longer_than_they_have_taken():
    assert Times([], [50]).left_after(0).seconds == math.inf
    assert Times([10, 30], []).left_after(15).seconds == 15
    assert Times([10, 10], [5]).left_after(5).seconds == pytest.approx(5, rel=0.01)
    assert Times([10, 12], [12] * 6).left_after(0).seconds > 12
    assert 10 < Times([10], [100]).left_after(100).seconds < 200
    assert Times([0, 0, 3600, 3600], [1]).left_after(0).seconds > 1400


@pytest.mark.parametrize(
    ("server", "client", "fits"),
    [
        (ONE, ONE, True),
        (TWO, CPU, True),
        (TWO, HALF, False),
        (CPU, CPU, False),
        (Need(2, 12 * GIB), HALF, True),
        (ONE, Need(1, gpu_ids=("0",)), False),
    ],
)
def test_whether_a_server_leaves_its_client_room(server, client, fits):
    assert fit_together([Resident(1, server), Resident(2, client)], CARDS, POLICY) == fits


def test_no_card_is_kept_for_a_job_that_waits_for_a_server_to_go():
    offers = [with_tenants(each, [Resident(1, ONE, ["GPU-0"])]) for each in CARDS]
    lines = {TWO: [Waiting((0, 2), 2, -9999)], ONE: [Waiting((0, 3), 3, 0)]}
    for server, started in ((None, []), (1, [3])):
        plan = schedule(lines, [Occupant(ONE, 0, server=server)], offers, POLICY, 0)
        assert [start.job for start in plan.starts] == started
