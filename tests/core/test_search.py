"""Draws, the choice of the next job, and the rules for stopping early."""

import itertools
import math
from statistics import mean, median

import pytest

from benchmarks import search as replays
from tsq.core.curves.curve import LOG, Curve
from tsq.core.search.goal import Goal
from tsq.core.search.space import draws, parse_distribution
from tsq.core.search.stopping import Peer, why_to_stop
from tsq.search import tpe

ACCURACY = Goal("acc", is_max=True)


def drawn(text, count, seed=1):
    return [
        each["x"] for each in itertools.islice(draws([parse_distribution("x", text)], seed), count)
    ]


@pytest.mark.parametrize(
    ("text", "low", "middle", "high"),
    [
        ("uniform(0,1)", 0, 0.5, 1),
        ("uniform(0.99, 0.999)", 0.99, 0.9945, 0.999),
        ("loguniform(1e-5,1e-1)", 1e-5, 1e-3, 1e-1),
        ("loguniform(0.001234,0.002)", 0.001234, 0.00157, 0.002),
    ],
)
def test_draws_are_short_spread_and_within_their_bounds(text, low, middle, high):
    texts = drawn(text, 60)
    assert len(set(texts)) == 60
    assert max(map(len, texts)) <= 8
    assert all(low <= float(each) <= high for each in texts)
    assert 20 < sum(float(each) < middle for each in texts) < 40


def test_whole_numbers_include_both_ends_and_none_comes_twice():
    assert sorted(drawn("randint(-1,2)", 99)) == ["-1", "0", "1", "2"]


def test_a_seed_gives_the_same_draws_in_every_version():
    assert drawn("loguniform(1e-5,1e-2)", 3, seed=7) == ["9.36e-05", "2.83e-05", "0.000897"]


@pytest.mark.parametrize(
    "text",
    [
        "uniform(1,0)",
        "uniform(1)",
        "uniform(0,inf)",
        "uniform(a,b)",
        "loguniform(-5,-2)",
        "randint(0,1.5)",
    ],
)
def test_a_distribution_that_cannot_be_drawn_from_is_refused(text):
    with pytest.raises(ValueError, match="x="):
        parse_distribution("x", text)


def search(outcome, jobs=40):
    space = [parse_distribution("x", "uniform(0,10)"), {"rows": [{"c": "a"}, {"c": "b"}]}]
    trials = []
    for _ in range(jobs):
        params = tpe.choose(space, 1, trials)
        trials.append(tpe.Trial(params, *outcome(float(params["x"]))))
    assert len({repr(trial.params) for trial in trials}) == jobs
    return [float(trial.params["x"]) for trial in trials[-15:]]


def test_a_guided_search_closes_in_on_the_best():
    last = search(lambda x: ("complete", -abs(x - 8)))
    assert median(abs(x - 8) for x in last) < 2  # At random it would be 3.


def test_a_guided_search_learns_where_runs_fail():
    last = search(lambda x: ("failed",) if x > 3 else ("complete", 1))
    assert mean(x > 3 for x in last) < 0.4  # At random it would be 0.7.


def curve_of(values, stride=1):
    curve = Curve(LOG, "step")
    for number, value in enumerate(values, 1):
        curve.add(number * stride, 0, value)
    return curve


def peers(count=3, is_complete=True, stride=1):
    return [
        Peer(curve_of([n / 10 + k / 100 for n in range(9)], stride), is_complete)
        for k in range(count)
    ]


def test_a_run_behind_the_median_is_stopped_with_the_figures():
    why = why_to_stop(ACCURACY, curve_of([0, 0.2, 0.1]), peers())
    assert why == "its best acc by step 3 was 0.2, and the median of 3 others was 0.21"


@pytest.mark.parametrize(
    ("values", "others", "progress"),
    [
        ([0, 0.22, 0], peers(), None),
        ([0, 0], peers(), None),
        ([0, 0, 0], peers(2), None),
        ([0, 0, 0], peers(is_complete=False), None),
        ([0, 0, 0], peers(), 0.05),
        ([0] * 8, peers(), None),
    ],
    ids=["once ahead", "few points", "few peers", "no known length", "just begun", "nearly done"],
)
def test_a_run_is_spared(values, others, progress):
    assert why_to_stop(ACCURACY, curve_of(values), others, progress) is None


def test_a_smaller_batch_is_compared_by_its_epochs_and_not_by_its_steps():
    assert why_to_stop(ACCURACY, curve_of([0.1, 0.2, 0.3], stride=2), peers()) is None
    assert why_to_stop(ACCURACY, curve_of([0, 0.1, 0.15], stride=2), peers())


def test_a_run_that_reports_more_often_is_compared_at_equal_steps():
    assert why_to_stop(ACCURACY, curve_of([0, 0, 0, 0.05]), peers(stride=4), progress=0.2) is None


def test_a_nan_is_stopped_at_once():
    assert why_to_stop(ACCURACY, curve_of([math.nan]), []) == "its acc was nan at step 1"


@pytest.mark.parametrize(
    ("values", "stops"), [([0, 0], False), ([0, 0, 0.1], True), ([1, 0, 0], False)]
)
def test_hyperband_judges_at_its_rungs(values, stops):
    rule = {"rungs": [2, 6], "eta": 3, "is_strict": False}
    assert bool(why_to_stop(ACCURACY, curve_of(values), peers(5), hyperband=rule)) is stops


def test_real_sweeps_save_half_and_keep_one_of_the_three_best():
    recorded = replays.digits()
    saved, lost = zip(
        *(replays.replay(recorded, replays.ACCURACY, n) for n in range(100)), strict=True
    )
    assert mean(saved) >= 0.5
    assert mean(each < 3 for each in lost) >= 0.99
