"""Metrics out of what jobs print."""

import json
import math
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsq.core.curves.choosing import choose
from tsq.core.curves.collection import MOST_CURVES, Collection
from tsq.core.metrics.reader import MetricReader
from tsq.core.output import returned

# Short logs in the formats of real programs. The expected values are model-labelled. `metrics` has
# words that one name must hold, with its last value. No metric may end with a number in `never`.
LOGS = {
    log["name"]: log
    for log in json.loads(Path(__file__).with_name("metric_logs.json").read_bytes())
}


def curves_in(output, piece=None, is_whole=True, params=None):
    output = output.encode() if isinstance(output, str) else output
    reader, piece = MetricReader(collection := Collection()), piece or len(output)
    for start in range(0, len(output), piece):
        reader.read(output[start : start + piece], now=1)
    reader.finish(is_whole)
    return choose(collection.curves, params or {})


def last_values(output, **how):
    return {name: curve.last for name, curve in curves_in(output, **how).items()}


def points(output, **how):
    """As text, one NaN equals another."""
    return {
        name: repr((each.steps, each.values)) for name, each in curves_in(output, **how).items()
    }


@pytest.mark.parametrize("name", LOGS)
def test_a_real_log_gives_its_figures_and_no_others(name):
    found = last_values("".join(LOGS[name]["output"]))
    for words, expected in LOGS[name]["metrics"]:
        named = [
            found[each] for each in found if all(w in each.lower() for w in words.lower().split())
        ]
        assert expected in [each if math.isfinite(each) else "nan" for each in named], (
            words,
            found,
        )
    assert not set(found.values()) & set(LOGS[name]["never"])


@given(st.sampled_from(sorted(LOGS)), st.integers(1, 200), st.sampled_from(["\n", "\r\n"]))
def test_the_curves_are_the_same_however_the_output_is_cut(name, piece, line_end):
    output = "".join(LOGS[name]["output"])
    assert points(output.replace("\n", line_end), piece=piece) == points(output)


@pytest.mark.parametrize(
    "line",
    ["step {0} loss={1}", "loss={1} acc={1}", "Epoch {0}: val loss {1}", "[{0}/99] loss {1} ({1})"],
)
def test_a_long_run_of_lines_reads_as_each_would_alone(line):
    output = "".join(line.format(n, f"0.{n % 7}5") + "\n" for n in range(10, 90))
    assert points(output) == points(output, piece=7) != {}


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
    "F1 score: 0.81\nMean Squared Error: 2": {"f1_score": 0.81, "mean_squared_error": 2},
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
    "epoch 3 val_acc: 0.85 (-0.05) val_f1: 0.8 (0.02)": {"val_acc": 0.85, "val_f1": 0.8},
    "[3/10] val_acc: 0.90 (+0.20)": {"val_acc": 0.9},
    "[rank0] acc=0.5\n[rank1] acc=0.7": {"acc": 0.5},
    # None of these is a metric.
    "date: 2026-12-26 at: 10:00:01 version=2.13.0 on cuda:0, http://host:8080/": {},
    "size=3x224 took: 3ms params: 1,234,567 train.py:12 --lr=0.1": {},
    "/x/y.py:12: UserWarning: num_workers=0 is slow": {},
    "KeyError: 3": {},
    "so the loss of the farmer is 3.5 and x = 12 " * 9: {},
    '  File "train.py", line 3, in main\n    loss = 1 / 0': {},
    "loss: nano info: information": {},
}


@pytest.mark.parametrize("line", LINES)
def test_a_line_gives_its_figures(line):
    assert last_values(line) == LINES[line]


def test_names_that_differ_only_in_digits_are_all_read():
    output = b"".join(b"recall@%d: 0.%d\n" % (k, epoch) for epoch in (1, 2) for k in (1, 5, 10))
    assert last_values(output) == {"recall@1": 0.2, "recall@5": 0.2, "recall@10": 0.2}


def test_half_a_number_is_not_taken():
    assert last_values("acc=0.5\nacc=0.7", is_whole=False) == {"acc": 0.5}
    assert last_values("acc=0.5\nacc=0.7") == {"acc": 0.7}


@pytest.mark.parametrize("value", ["nan", "NaN", "null", "None", "-inf", "1.#IND", "n/a"])
def test_a_value_that_is_no_number_leaves_no_stale_one(value):
    assert not math.isfinite(last_values(f"val_loss: 0.1\nval_loss: {value}\n")["val_loss"])


def test_a_figure_stands_at_the_jobs_own_step():
    output = "Epoch 1/2\nstep 10 loss 0.5\nval_acc 0.7\nEpoch 2/2\nstep 20 loss 0.4\nval_acc 0.8\n"
    curves = curves_in(output)
    assert list(curves["loss"].steps) == list(curves["val_acc"].steps) == [10, 20]
    assert list(curves_in("acc=0.1\nacc=0.2\n")["acc"].steps) == [1, 2]


def test_a_name_does_not_repeat_the_jobs_own_parameter():
    assert last_values("resnet acc: 0.5\n", params={"model": "resnet"}) == {"acc": 0.5}


def test_a_dump_of_settings_does_not_crowd_out_the_metrics():
    options = "".join(f"option_{n}=1\n" for n in range(2 * MOST_CURVES))
    found = last_values(f"acc=0.9\n{options}loss=0.5\n")
    assert (len(found), found["acc"], found["loss"]) == (MOST_CURVES, 0.9, 0.5)


def test_what_ultralytics_prints_before_its_table_is_no_score_and_no_label():
    settings = ", ".join(f"option{n}=False" for n in range(99))
    table = "   classes   top1_acc\n       all        0.5\n"
    output = f"trainer: {settings}, iou=0.7\nStarting training...\n{table}test: None...\n{table}"
    assert last_values(output) == {"top1_acc": 0.5}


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
