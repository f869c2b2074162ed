"""`results`, `report` and the forecast."""

import csv
import io
import math
import re
import time
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.harness import until

TRAIN = """
import sys
lr, seed = map(float, sys.argv[1:])
print("beta: 0.9")
for epoch in range(3):
    print(f"epoch={epoch} time={seed + lr} loss={lr * (3 - epoch)} val_acc={1 - lr - seed / 100}")
"""


def grid(tsq):
    params = "--param", "lr=0.5,0.25,nan", "--param", "seed=1..2"
    tsq("add", "-n", "grid", *params, "python", "-c", TRAIN.replace("{", "{ "), "{lr}", "{seed}")
    tsq("wait", "grid")


def test_the_best_run_is_found_with_no_change_to_the_script(tsq):
    grid(tsq)
    assert tsq("results", "grid", "--max", "VAL_ACC").stdout.splitlines()[:3] == [
        "ID  STATE      LR    SEED  VAL_ACC  LOSS",
        " 3  succeeded  0.25  1     0.74     0.25",
        " 4  succeeded  0.25  2     0.73     0.25",
    ]
    assert tsq("results", "--mean-over", "seed", "--min", "val_acc").stdout.splitlines() == [
        "LR    RUNS  VAL_ACC         LOSS",
        "0.5   2     0.485 ± 0.0071  0.5 ± 0",
        "0.25  2     0.735 ± 0.0071  0.25 ± 0",
        "nan   2     nan ± nan       nan ± nan",
    ]
    assert tsq.json("results", 1, 5, "--metric", "loss,epoch") == [
        {
            "id": n,
            "state": "succeeded",
            "name": "grid",
            "params": params,
            "metrics": {"loss": loss, "epoch": 2},
            "labels": {},
            "step": None,
        }
        for n, params, loss in (
            (1, {"lr": "0.5", "seed": "1"}, 0.5),
            (5, {"lr": "nan", "seed": "1"}, None),
        )
    ]
    best, _, worst = tsq.queue.results("grid", mean_over="seed", max="val_acc")
    assert (best["ids"], best["params"], best["stdev"]["loss"]) == ([3, 4], {"lr": "0.25"}, 0)
    assert math.isnan(worst["metrics"]["loss"])
    assert "did you mean val_acc?" in tsq.refuses("results", "--max", "valacc")
    assert "did you mean seed?" in tsq.refuses("results", "--mean-over", "sed")
    assert "not both" in tsq.refuses("results", "--max", "loss", "--min", "loss", status=2)


def test_different_experiments_are_not_averaged_together(tsq):
    Path("run.sh").write_text("echo acc=0.$3$1")
    for name, digit in (("base", 5), ("ours", 9)):
        tsq("add", "-n", name, "--param", "seed=1,3", "sh", "run.sh", "{seed}", "--gain", digit)
    tsq("clone", 4, "--param", "seed=2")
    tsq("wait")
    assert tsq("results", "--mean-over", "seed").stdout.splitlines() == [
        "NAME  GAIN  RUNS  ACC           NOTE",
        "base  5     2     0.52 ± 0.014  lacks seed=2",
        "ours  9     3     0.92 ± 0.01",
    ]


def test_a_running_job_has_metrics_and_an_early_one_outlasts_a_long_log(tsq):
    gate = tsq.gate()
    tsq.shell(f"echo val_acc=0.9; seq -f 'loss=%g' 200000; printf '\\rloss=7, '; {gate.line}")
    until(lambda: tsq.job(1).metrics == {"val_acc": 0.9, "loss": 7})
    assert tsq.json("results")[0]["state"] == "running"
    gate.open()
    assert tsq.wait(1).metrics == {"val_acc": 0.9, "loss": 7}


def test_an_odd_metric_is_read_by_a_pattern(tsq):
    tsq.wait(tsq.shell("echo 'BLEU came to 1'; echo 'BLEU came to 27.5!'; seq 100000"))
    assert tsq.json("results", "--metric", r"bleu=BLEU came to ([\d.]+)")[0]["metrics"] == {
        "bleu": 27.5
    }
    assert "no metrics were found" in tsq("results").stderr
    assert "regular expression" in tsq.refuses("results", "--metric", "a=(", status=2)


def test_a_returned_result_outranks_the_log(tsq):
    tsq.shell(
        """echo acc=0.1 loss=2; echo '{"acc": 0.9, "best": "a.pt", "x": NaN}' > $TSQ_RESULT"""
    )
    tsq.wait(1)
    job = tsq.json("show", 1)
    assert job["result"] == {"acc": 0.9, "best": "a.pt", "x": None}
    assert job["metrics"] == {"acc": 0.9, "loss": 2, "x": None}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("echo '{acc' >", "not JSON"),
        ("head -c 9M /dev/zero >", "over the limit of 64K"),
        ("mkfifo", "not JSON"),
        ("mkdir", "Is a directory"),
    ],
)
def test_a_bad_result_is_noted_and_fails_nothing(tsq, line, said):
    job = tsq.wait(tsq.shell(f"echo acc=1; {line} $TSQ_RESULT"))
    assert (job.state, job.result, job.metrics) == ("succeeded", None, {"acc": 1})
    assert said in job.reason
    assert said in tsq.json("show", 1)["result_error"]


def test_csv_keeps_a_formula_as_text_and_a_number_as_a_number(tsq):
    values = ["=1+2", "-0.5", "@x", "-1+cmd", 'a,"b"', "\t=1"]
    tsq.queue.sweep(["sh", "-c", "echo loss=-1.5", "{v}"], param={"v": values})
    tsq("wait")
    header, *rows = csv.reader(io.StringIO(tsq("results", "--csv").stdout))
    assert header == ["id", "state", "v", "loss"]
    assert [row[2] for row in rows] == ["'=1+2", "-0.5", "'@x", "'-1+cmd", 'a,"b"', "'\\t=1"]
    assert {row[3] for row in rows} == {"-1.5"}


def test_a_table_drops_columns_rather_than_cut_a_number(tsq):
    line = " ".join(f"val_loss_of_part_{part}=0.{{n}}" for part in "abcdef")
    tsq("add", "--param", "n=1,2", "echo", line)
    tsq("wait")
    done = tsq("results", env={"COLUMNS": "80"})
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "there is also val_loss_of_part_d" in done.stderr


def test_a_report_groups_failures_and_counts_gpu_hours(tsq, make_gpus):
    make_gpus(2)
    oom = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {n}.00 GiB"
    line = f"case {{n}} in 1) ;; 2|3) echo '{oom}'; exit 1;; 4) echo 'KeyError: 4'; exit 1;; esac"
    tsq("add", "-G", 2, "-n", "train", "--param", "n=1..4", "--shell", line)
    tsq("add", "-G", 0, "-n", "eval", "--after-each", "train", "true")
    tsq("wait", "eval", status=1)
    assert tsq("report").stdout.splitlines() == [
        "train  1 succeeded, 3 failed",
        "         2 x CUDA out of memory: jobs 2-3",
        "         1 x KeyError: 4: job 4 (n=4)",
        "eval   1 succeeded, 3 skipped",
    ]
    report = tsq.json("report")
    seconds = sum(job.seconds for job in tsq.queue.list("train"))
    assert report["gpu_hours"] * 3600 == pytest.approx(2 * seconds, abs=0.01)
    assert report["groups"][0]["failures"][0] == {"reason": "CUDA out of memory", "ids": [2, 3]}
    assert report == tsq.queue.report()

    tsq("daemon", "stop")
    tsq.sql("UPDATE jobs SET ended_at = ended_at - 90000 WHERE id < 5")
    assert [group["name"] for group in tsq.json("report")["groups"]] == ["eval"]
    assert len(tsq.json("report", "--since", "2d")["groups"]) == 2
    assert tsq("report", "train").stdout.startswith("train")
    assert tsq("list", "-q", "--since", "1h").stdout.split() == ["5", "6", "7", "8"]


def seconds_until(moment):
    return datetime.fromisoformat(moment).timestamp() - time.time()


def test_nothing_is_forecast_where_nothing_is_known(tsq):
    tsq.started(tsq.add("sleep", "600"))
    tsq.add("true")
    assert {(job.expected_start, job.expected_end) for job in tsq.queue.list()} == {(None, None)}
    assert "done" not in tsq("list").stdout + tsq("report").stdout


@pytest.mark.parametrize("jobs", [5, 1001])
def test_the_rest_of_a_sweep_is_forecast_from_its_progress(tsq, make_gpus, jobs):
    gpus = make_gpus(3)
    gpus.use(2, 1, 8 << 30)
    line = "echo ' 50%|#####     | 5/10 [00:01<1:00:00, 1it/s]'; sleep 600 # {n}"
    tsq("add", "-G", 1, "-n", "s", "--param", f"n=1..{jobs}", "--shell", line)
    last = tsq.add("-G", 0, "--after", "s", "--timeout", "1h", "true")
    tsq.add("-G", 0, "--hold", "true")
    until(lambda: all(job.seconds_left for job in tsq.queue.list("1-2")))
    hours = math.ceil(jobs / 2)
    assert seconds_until(tsq.job(3).expected_start) == pytest.approx(3600, abs=60)
    assert seconds_until(tsq.job(jobs).expected_end) == pytest.approx(hours * 3600, rel=0.02)
    assert seconds_until(tsq.job(last).expected_start) == pytest.approx(hours * 3600, rel=0.02)
    listed = tsq("list", env={"COLUMNS": "80"}).stdout
    assert re.search(rf"(?m)^ *{last} +queued +in \d+[hd]", listed)
    assert re.search(
        r"\nAll that is not held done by \d\d:\d\d.*, going by time limits.\n$", listed
    )
    assert re.search(r"\nAll done at about \d\d:\d\d", tsq("report", "s").stdout)
    assert max(map(len, listed.splitlines())) <= 80
    assert jobs < 10 or "echo ' 50%" in listed
    tsq("pause")
    assert tsq.job(3).expected_start is None
