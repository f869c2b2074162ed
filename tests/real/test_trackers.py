"""Curves and checkpoints from the trackers and trainers themselves."""

import csv
from pathlib import Path

import pytest

from tests.real.conftest import INSTALLED, SLOW
from tests.support.harness import until


@pytest.fixture(autouse=True)
def _a_home_of_its_own(tsq, monkeypatch):
    monkeypatch.setenv("HOME", str(tsq.directory))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def train(tsq, words, jobs=1, *options):
    tsq("slots", jobs)
    sweep = "-n", "train", "--param", f"n=1..{jobs}", "-e", "NUMBER={n}", *options
    tsq("add", *sweep, "python", "trackers.py", *words.split())
    for job in tsq.wait(list(range(1, jobs + 1)), timeout=SLOW):
        assert job.state == "succeeded", tsq.log(job.id)


def curve(tsq, job, name):
    return [(row["step"], row["value"]) for row in tsq.queue.metrics(job, metric=name)]


@pytest.mark.parametrize(
    ("words", "jobs", "name", "steps"),
    [
        ("tensorboard", 2, "val/acc", [0, 1, 2, 3]),
        ("tensorboardx", 8, "val/acc", [0, 1, 2, 3]),
        ("wandb", 2, "val/acc", [0, 1, 2, 3]),
        ("mlflow", 4, "val/acc", [0, 1, 2, 3]),
        ("mlflow files", 2, "val/acc", [0, 1, 2, 3]),
        ("lightning csv", 8, "val/acc", [4, 9, 14, 19]),
        ("lightning tensorboard", 1, "val/acc", [4, 9, 14, 19]),
        ("keras", 1, "val/acc", [0, 1, 2, 3]),
        ("transformers", 1, "eval_acc", [2, 4, 6, 8]),
    ],
)
def test_jobs_in_one_directory_each_get_their_own_curve(tsq, words, jobs, name, steps):
    train(tsq, words, jobs)
    for job in range(1, jobs + 1):
        found_steps, values = zip(*curve(tsq, job, name), strict=True)
        assert list(found_steps) == steps
        assert values == pytest.approx([job / 10 - below for below in (0.02, 0.01, 0, 0.01)])
    best = tsq.queue.results(max=name, at_best=True)[0]
    assert (best["id"], best["step"]) == (jobs, steps[2])


def test_ultralytics_gives_the_rows_of_its_results(tsq):
    train(tsq, "ultralytics")
    rows = csv.DictReader(Path("yolo/train/results.csv").read_text().splitlines())
    assert curve(tsq, 1, "val/loss") == [
        (int(row["epoch"]), float(row["val/loss"])) for row in rows
    ]
    assert "iou" not in tsq.job(1).metrics
    assert tsq("files", 1, "best.pt").stdout == f"{Path.cwd()}/yolo/train/weights/best.pt\n"


def test_a_lightning_run_without_a_bar_does_not_count_as_stalled(tsq):
    tsq.add("python", "trackers.py", "lightning", "csv", "0.6")
    until(lambda: "train/loss" in tsq.job(1).metrics, SLOW)
    tsq("edit", 1, "--stall", "5s")
    assert tsq.wait(1, timeout=SLOW).state == "succeeded"


@pytest.mark.parametrize(
    ("words", "checkpoint", "pattern", "files"),
    [
        ("lightning", "lightning_logs/version_0/checkpoints/epoch=2-step=15.ckpt", "*.ckpt", 1),
        ("transformers", "out-1/checkpoint-8", "model.safetensors", 2),
        ("torch_save", "model-1.pt", "*.safetensors", 1),
    ],
)
def test_an_evaluation_gets_the_last_checkpoint(tsq, words, checkpoint, pattern, files):
    train(tsq, words)
    tsq.wait(tsq.add("--after-each", "train", "echo", "{tsq.checkpoint}"))
    assert tsq.log(2) == f"{Path(checkpoint).absolute()}\n"
    assert len(tsq("files", 1, pattern).stdout.splitlines()) == files


def test_the_hook_works_in_python_3_8(tsq):
    source = "open('metrics.csv', 'w').write('step,acc\\n1,0.5\\n'); import tsq_libraries"
    job = tsq.wait(tsq.add(INSTALLED / "python-3.8/bin/python", "-c", source))
    assert (job.state, job.metrics, tsq.log(1)) == ("succeeded", {"acc": 0.5}, "")


def test_a_script_that_reads_only_wandbs_config_gets_its_values(tsq):
    Path("train.py").write_text("""import wandb
with wandb.init(config={"lr": 1, "name": "own"}) as run:
    assert (run.config["name"], run.config["opt"]) == ("1", {"amp": True})
    run.log({"val/loss": run.config["lr"] * 2})""")
    Path("sweep.yaml").write_text("""
program: train.py
command: ["${env}", "${interpreter}", "${program}"]
method: bayes
run_cap: 2
metric: {name: val/loss}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-6, max: 1e-5}
  name: {value: "1"}
  opt: {parameters: {amp: {value: true}}}""")
    tsq("sweep", "sweep.yaml")
    for job in tsq.wait([1, 2], timeout=SLOW):
        assert job.metrics == {"val/loss": float(job.params["lr"]) * 2}, tsq.log(job.id)
