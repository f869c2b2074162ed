"""Curves: their bounds, their sources, their attempts, their file, and reading one by another."""

import math
import random

import pytest

from tsq.attempt.curve_file import CurveWriter, read_curves
from tsq.client.draw import ticks
from tsq.core.checkpoints import last_checkpoint
from tsq.core.curves import attempts
from tsq.core.curves.alignment import as_of
from tsq.core.curves.choosing import choose
from tsq.core.curves.collection import MOST_POINTS_OF_A_CURVE, Collection
from tsq.core.curves.curve import LOG, Curve, Key, Source


def curve_of(points, source=LOG, unit="step", since=0):
    curve = Curve(source, unit)
    for step, value in points.items():
        curve.add(step, since + step, value)
    return curve


def points_of(curve):
    return dict(zip(curve.steps, curve.values, strict=True))


def test_the_best_is_the_first_that_is_finite():
    curve = curve_of(dict(enumerate([math.nan, 2, math.inf, 2, 1, -math.inf])))
    assert (curve.best(is_max=True), curve.best(is_max=False)) == (1, 4)
    assert curve_of({1: math.nan}).best(is_max=True) is None


def test_thinning_keeps_the_best_the_last_and_the_other_metrics_at_the_best():
    chance, collection = random.Random(0), Collection()
    steps = 3 * MOST_POINTS_OF_A_CURVE
    columns = {name: [chance.random() for _ in range(steps)] for name in ("val_acc", "test_acc")}
    for step in range(steps):
        for name, values in columns.items():
            collection.add(Key(LOG, name), step, step, values[step], "step")
    collection.keep_within_bounds()
    val, test = collection.curves.values()
    assert max(len(val), len(test)) <= MOST_POINTS_OF_A_CURVE
    assert (val.last, val.seen) == (columns["val_acc"][-1], steps)
    for is_max, pick in ((True, max), (False, min)):
        step = columns["val_acc"].index(pick(columns["val_acc"]))
        assert val.steps[val.best(is_max)] == step
        assert test.values[as_of(test, val, val.best(is_max))] == columns["test_acc"][step]


@pytest.mark.parametrize(("place", "expected"), [(0, None), (1, 0), (2, 0), (3, 1)])
def test_another_metric_is_taken_from_that_step_or_before_and_never_after(place, expected):
    often, seldom = curve_of({1: 0, 2: 0, 3: 0, 4: 0}), curve_of({2: 0, 4: 0})
    assert as_of(seldom, often, place) == expected


def test_a_trackers_curve_outranks_the_logs_and_rank_0_the_other_ranks():
    sources = [LOG, Source("tensorboard", "r/e.1", rank=1), Source("tensorboard", "r/e.0")]
    curves = {Key(each, "acc"): curve_of({1: n}, each) for n, each in enumerate(sources)}
    assert points_of(choose(curves, {})["acc"]) == {1: 2}


def test_one_tag_in_two_directories_is_two_metrics():
    sources = [Source("tensorboard", f"logs/{split}/events") for split in ("train", "validation")]
    curves = {Key(each, "epoch_loss"): curve_of({1: 1}, each) for each in sources}
    assert choose(curves, {}).keys() == {"train/epoch_loss", "validation/epoch_loss"}


@pytest.mark.parametrize(
    ("later", "whole"),
    [({3: 7, 4: 8}, {1: 1, 2: 9, 3: 7, 4: 8}), ({1: 5, 2: 6}, {1: 5, 2: 6})],
    ids=["resumed", "begun again"],
)
def test_a_later_attempt_goes_on_from_an_earlier_one_or_replaces_it(later, whole):
    earlier = {"acc": curve_of({1: 1, 2: 9, 3: 3})}
    assert points_of(attempts.joined(earlier, {"acc": curve_of(later)}, True)["acc"]) == whole


def test_a_file_that_is_cut_anywhere_gives_the_points_of_its_whole_updates(tmp_path):
    path, collection, key = tmp_path / "curves", Collection(), Key(LOG, "acc")
    writer, sizes = CurveWriter(str(path), collection), []
    for step in range(3):
        collection.add(key, step, step, step / 2, "step")
        writer.save()
        sizes.append(path.stat().st_size)
    content = path.read_bytes()
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        whole_updates = sum(each <= size for each in sizes)
        found = [value for curve in read_curves(str(path)).values() for value in curve.values]
        assert found == [0, 0.5, 1][:whole_updates]


@pytest.mark.parametrize(
    ("paths", "loaded_by"),
    [
        ("/a/1.ckpt /a/2.ckpt /a/metrics.csv", "/a/2.ckpt"),
        ("/c/config.json /c/model.safetensors /c/training_args.bin /c/optimizer.pt", "/c"),
        ("/a/model.pt /a/test_predictions.pt /a/z.pt", "/a/model.pt"),
        ("/a/model.safetensors /a/rng_state.pth /a/train.bin", "/a/model.safetensors"),
    ],
)
def test_the_last_checkpoint_is_what_a_model_is_loaded_from(paths, loaded_by):
    assert last_checkpoint(paths.split())[1] == loaded_by


def logged_in_turn(kind, calls):
    """Each call is a name, a step and how long it took to get there. Its value is its number."""
    curves, now = {}, 0
    for number, (name, step, seconds) in enumerate(calls):
        now += seconds
        curve = curves.setdefault(name, Curve(Source(kind), "step"))
        curve.add(number if step is None else step, now, number)
    return curves


VAL, TEST, TRAIN = ("val", None, 9), ("other", None, 1), ("other", None, 9)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([VAL, TEST] * 3 + [TEST], 3),
        ([VAL, TEST] * 2 + [VAL], 3),
        ([("val", None, 1), TRAIN] * 2 + [("val", None, 1)], 1),
        ([VAL, TRAIN] * 2 + [VAL], None),
    ],
    ids=["a final test", "killed in between", "a look before training", "nothing tells"],
)
def test_calls_with_a_step_each_are_paired_as_they_were_measured(calls, expected):
    curves = logged_in_turn("wandb", calls)
    place = as_of(curves["other"], curves["val"], 1)
    assert (None if place is None else curves["other"].values[place]) == expected


@pytest.mark.parametrize("best", [0, 1])
def test_steps_that_count_batches_are_not_taken_for_epochs(best):
    calls = []
    for epoch in range(3):
        calls += [*(("loss", 5 * epoch + n, 1) for n in range(5)), ("val", epoch, 1)]
    curves = logged_in_turn("tensorboard", [*calls, ("test", 0, 1)])
    assert as_of(curves["loss"], curves["val"], best) == 5 * best + 4
    assert as_of(curves["test"], curves["val"], best) is None


def test_a_look_before_training_does_not_cost_a_resumed_job_its_best():
    earlier, later = curve_of({0: 1, 1: 5, 2: 9, 3: 6}), curve_of({0: 6, 4: 7, 5: 8})
    whole = attempts.joined({"acc": earlier}, {"acc": later}, True)["acc"]
    assert list(whole.values) == [1, 5, 9, 6, 7, 8]


def test_the_log_completes_a_tracker_that_was_cut_off():
    table = Source("csv", "/metrics.csv")
    curves = {
        Key(table, "loss"): curve_of({1: 0.512, 2: 0.256}, table),
        Key(LOG, "loss"): curve_of({1: 0.51, 2: 0.26, 3: math.inf}),
    }
    assert points_of(choose(curves, {})["loss"]) == {1: 0.512, 2: 0.256, 3: math.inf}


@pytest.mark.parametrize("axis", [ticks.linear, ticks.logarithmic])
@pytest.mark.parametrize(("low", "high"), [(0.17, 1), (0.9121, 0.9129), (-3, 0.2), (-40, 9)])
def test_a_tick_is_labelled_with_its_own_number(axis, low, high):
    labels = axis(low, high, 5)
    assert 2 <= len(labels) <= 7
    for place, label in labels.items():
        assert float(label) == pytest.approx(place if axis is ticks.linear else 10**place)
