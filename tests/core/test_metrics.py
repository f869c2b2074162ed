"""Metrics out of lines, and how runs are compared by them."""

import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsq.core.output import returned
from tsq.core.output.metrics import MOST_NAMES, MetricReader, last_values
from tsq.core.results import table
from tsq.core.results.table import Result

LINES = {
    # As Transformers 5.27, Lightning 2.6, Keras 3 and tqdm print them; tests/real runs those.
    "\x1b[A{'eval_loss': '0.766', 'eval_runtime': '0.0258', 'epoch': '3'}": {
        "eval_loss": 0.766,
        "eval_runtime": 0.0258,
        "epoch": 3,
    },
    "│         test_loss         │     0.694761335849762     │": {"test_loss": 0.694761335849762},
    "         val/acc              0.5     ": {"val/acc": 0.5},
    "\x1b[1m6/6\x1b[0m 9ms/step - loss: 1.5733 - val_loss: 5.5e-04": {
        "loss": 1.5733,
        "val_loss": 55e-5,
    },
    "Training: 100%|██| 200/200 [00:00<00:00, 14156.32it/s, loss=0.005]": {"loss": 0.005},
    '{"step":3,"val/top-1":0.5}': {"step": 3, "val/top-1": 0.5},
    "{'loss': tensor(0.25, grad_fn=<X>), 'f1': np.float64(0.5)}": {"loss": 0.25, "f1": 0.5},
    "  eval_accuracy           =     0.8431": {"eval_accuracy": 0.8431},
    "step 250: train loss 1.9616, val loss 2.0653": {"train_loss": 1.9616, "val_loss": 2.0653},
    "val Loss: 0.21 Acc: 0.93 lr: 0.1": {"val_loss": 0.21, "val_acc": 0.93, "lr": 0.1},
    "Test set: Accuracy: 9850/10000 (98%)": {"test_accuracy": 98},
    "Acc@1 76.130 Acc@5 92.862": {"Acc@1": 76.13, "Acc@5": 92.862},
    "[2026-12-26 10:00:01,123][__main__][INFO] - mAP: 41.2%.": {"mAP": 41.2},
    "loss:0.5 reward=-inf": {"loss": 0.5, "reward": -math.inf},
    '{"val": {"acc": 0.7}, "train": {"acc": 0.95}}': {"val.acc": 0.7, "train.acc": 0.95},
    "[test] acc=0.7 [train] acc=0.99": {"test_acc": 0.7, "train_acc": 0.99},
    "[4/5] D loss: 0.69 G loss: 2.31": {"d_loss": 0.69, "g_loss": 2.31},
    "F1 score: 0.81\nMean Squared Error: 2": {"f1_score": 0.81, "squared_error": 2},
    "[100]\ttraining's auc: 0.95\tvalid_1's auc:\t0.88": {
        "training_auc": 0.95,
        "valid_1_auc": 0.88,
    },
    "mAP@0.5: 0.61 mAP@0.5:0.95: 0.42": {"mAP@0.5": 0.61, "mAP@0.5:0.95": 0.42},
    "Accuracy of the network on the 10000 test images: 54 %": {"test_accuracy": 54},
    "|    ep_rew_mean     | 187.5    |": {"ep_rew_mean": 187.5},
    "episodic_return=[500.] shape=[3, 4]": {"episodic_return": 500},
    "The test accuracy is 0.93\nval acc 91%": {"test_accuracy": 0.93, "val_acc": 91},
    "top1=0.7\ntop5=0.9\ntop5=0.9": {"top1": 0.7, "top5": 0.9},
    # None of these is a metric.
    "date: 2026-12-26 at: 10:00:01 version=2.13.0 on cuda:0, http://host:8080/": {},
    "size=3x224 took: 3ms params: 1,234,567 train.py:12 --lr=0.1": {},
    "/x/y.py:12: UserWarning: num_workers=0 is slow": {},
    "KeyError: 3": {},
    '  File "train.py", line 3, in main\n    loss = 1 / 0': {},
    "loss: nano info: information": {},
}


@pytest.mark.parametrize("line", LINES)
def test_a_line_gives_its_figures(line):
    assert last_values(line.encode()) == LINES[line]


LINE = st.builds(
    "{}={} top{}: {}{}".format,
    st.sampled_from(["loss", "val_loss"]),
    st.sampled_from(["0.5", "12", "-1e-3"]),
    st.just(5),
    st.integers(0, 999),
    st.sampled_from(["\n", "\r", "\r\n"]),
)


@given(st.lists(LINE, min_size=1, max_size=12), st.integers(1, 40))
def test_the_last_values_are_the_same_however_the_output_is_cut(lines, size):
    output, reader, expected = "".join(lines).encode(), MetricReader(), {}
    for line in lines:
        expected |= last_values(line.encode())
    for start in range(0, len(output), size):
        reader.read(output[start : start + size])
    assert reader.values(is_over=True) == expected == last_values(output)


def test_names_that_differ_only_in_digits_are_all_read():
    output = b"".join(b"recall@%d: 0.%d\n" % (k, epoch) for epoch in (1, 2) for k in (1, 5, 10))
    assert last_values(output) == {"recall@1": 0.2, "recall@5": 0.2, "recall@10": 0.2}


def test_half_a_number_is_not_taken():
    reader = MetricReader()
    reader.read(b"acc=0.5\nacc=0.")
    assert reader.values(is_over=False) == {"acc": 0.5}
    reader.read(b"75")
    assert reader.values(is_over=True) == {"acc": 0.75}
    reader.skip()
    reader.read(b"al_acc=0.1\nloss=2\n")
    assert reader.values(is_over=True) == {"acc": 0.5, "loss": 2}


def test_a_dump_of_settings_does_not_crowd_out_the_metrics():
    reader = MetricReader()
    reader.read(b"".join(b"option_%d=1\n" % n for n in range(500)))
    reader.read(b"loss=0.5\n")
    assert (len(values := reader.values(is_over=True)), values["loss"]) == (MOST_NAMES, 0.5)


@pytest.mark.parametrize("unit", ["a", "a ", "a=", "val ", "1", " ", "a_b ", "x: '", "a."])
def test_no_line_takes_long(unit):
    began = time.process_time()
    last_values(b"loss=1 " + unit.encode() * 100_000)
    assert time.process_time() - began < 0.5


BAD = {
    b"": "not JSON",
    b"[1]": "not a JSON object",
    b'{"a": "\\ud800"}': "not JSON",
    b'{"a": ' + b"[" * 40 + b"]" * 40 + b"}": "nested",
    b"[" * 60_000: "not JSON",
    b'{"a": 1' + b"0" * 400 + b"}": "too large",
    b" " * 70_000: "over the limit",
}


@pytest.mark.parametrize("content", BAD, ids=range(len(BAD)))
def test_a_bad_result_says_what_is_wrong(content):
    with pytest.raises(ValueError, match=BAD[content]):
        returned.parse(content)


def test_a_results_numbers_are_named_by_their_path():
    result = returned.parse(
        '{"val": {"acc": 1}, "ok": true, "curve": [1], "s": "2"}'.encode("utf-16")
    )
    assert returned.numbers_in(result) == {"val.acc": 1}


def runs(*metrics):
    return [
        Result(n, "succeeded", {"width": str(n // 2), "seed": str(n % 2)}, each, "s")
        for n, each in enumerate(metrics)
    ]


def test_default_columns_are_what_varies_and_no_timing_counter_or_parameter():
    noise = "epoch train_runtime eval_samples_per_second global_step grad_norm v_num lr model.width"
    rows = runs(
        *(
            {"beta": 0.9, "kl": n, "loss": n, "val_acc": n, **dict.fromkeys(noise.split(), n)}
            for n in range(2)
        )
    )
    assert table.default_metrics(rows, ()) == ["val_acc", "loss", "kl"]
    assert table.default_metrics(rows[:1], ()) == ["val_acc", "loss"]
    assert table.default_metrics(rows, ["global_step"])[0] == "global_step"
    rows = [row._replace(params={"loss": "mse"}) for row in rows]
    assert "loss" in table.default_metrics(rows, ())


@pytest.mark.parametrize(("is_max", "order"), [(True, [3, 2, 1, 0]), (False, [2, 3, 1, 0])])
def test_nan_sorts_after_every_number(is_max, order):
    rows = runs({}, {"a": math.nan}, {"a": -1}, {"a": 5})
    assert [row.id for row in table.best_first(rows, "a", is_max)] == order


def test_means_fold_the_runs_that_succeeded():
    rows = runs({"a": 1}, {"a": 3}, {"a": 5}, {"a": 99}, {"a": 1}, {"a": math.nan})
    rows[3] = rows[3]._replace(state="failed")
    first, second, third = table.means(rows, ["seed"], {})
    assert first[:4] == ([0, 1], {"width": "0"}, {"a": 2}, {"a": pytest.approx(2**0.5)})
    assert second[:4] == ([2], {"width": "1"}, {"a": 5}, {"a": None})
    assert math.isnan(third.metrics["a"])
    (same,) = table.means(runs(*[{"a": 0.905}] * 3, {}), ["seed", "width"], {})
    assert (same.metrics, same.stdev, same.runs) == ({"a": 0.905}, {"a": 0}, {"a": 3})
