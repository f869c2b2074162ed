"""`metrics`, `plot`, the best step, `--where`, tables to paste, and results that outlive logs."""

import csv
import io
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.harness import until
from tests.support.terminal import Terminal

# The larger rate is best early, and ends worse.
TRAIN = """
import sys
lr, seed = map(int, sys.argv[1:])
for epoch, acc in enumerate([[50, 60, 70], [60, 90, 40]][lr - 1], 1):
    print("epoch", epoch, "val_acc", (acc + seed) / 100, "test_acc", (acc - seed) / 100)
"""


@pytest.fixture
def grid(tsq):
    params = "--param", "lr=1,2", "--param", "seed=1,3"
    tsq("add", "-n", "grid", *params, sys.executable, "-c", TRAIN, "{lr}", "{seed}")
    tsq.wait("grid")


def test_runs_are_compared_where_each_was_best(tsq, grid):
    best = "results", "grid", "--max", "val_acc"
    assert tsq(*best, "--at-best", "--mean-over", "seed").stdout.splitlines() == [
        "LR  RUNS  VAL_ACC       TEST_ACC      STEP",
        "2   2     0.92 ± 0.014  0.88 ± 0.014  2",
        "1   2     0.72 ± 0.014  0.68 ± 0.014  3",
    ]
    assert tsq(*best, "--limit", 1, "-q").stdout == "2\n"
    assert tsq(*best, "--limit", 1, "-q", "--at-best").stdout == "4\n"
    assert tsq(*best, "-q", "--at-best", "--where", "val_acc>0.9").stdout == "4\n3\n"
    (row,) = tsq.queue.results("grid", max="val_acc", at_best=True, limit=1)
    assert (row["step"], row["metrics"]) == (2, {"val_acc": 0.93, "test_acc": 0.87})
    assert "--max NAME" in tsq.refuses("results", "--at-best", status=2)


def test_each_point_is_listed_with_its_step_time_and_source(tsq, grid):
    rows = tsq.json("metrics", 3, "--metric", "val_acc")
    assert rows == tsq.queue.metrics(3, metric="val_acc")
    assert [(row["step"], row["value"]) for row in rows] == [(1, 0.61), (2, 0.91), (3, 0.41)]
    assert {(row["id"], row["source"], bool(row["time"])) for row in rows} == {(3, "log", True)}
    listed = list(csv.DictReader(io.StringIO(tsq("metrics", "grid", "--csv").stdout)))
    assert (len(listed), list(listed[0])) == (24, list(rows[0]))
    assert tsq("metrics", 1).stdout.split()[:4] == ["ID", "NAME", "STEP", "VALUE"]


def test_a_condition_narrows_any_command_that_selects_jobs(tsq, grid):
    good = "--where", "val_acc>0.5"
    assert tsq("list", "-q", *good).stdout.split() == ["1", "2"]
    assert tsq("results", "-q", *good, "--where", "seed=3.0").stdout == "2\n"
    assert "did you mean seed?" in tsq.refuses("list", "--where", "sed=1")
    tsq("add", "-n", "later", "--hold", "--param", "lr=1,2", "true", "{lr}")
    assert "no job has lr=7" in tsq.refuses("kill", "--where", "lr=7")
    tsq("kill", "later", "--where", "lr=2")
    assert [job.state for job in tsq.queue.list("later")] == ["held", "cancelled"]
    tsq("rm", "grid", "--where", "val_acc<0.5")
    assert tsq.json("clean", "--where", "seed=3") == [2]
    assert tsq.queue.ids() == [1, 5, 6]


def test_a_table_to_paste_has_its_best_in_bold_and_keeps_text_as_text(tsq):
    names = ["a|b_*c*", r"50%&\x{}"]
    tsq.queue.sweep(
        ["sh", "-c", "echo loss=$TSQ_JOB_ID acc=0.$TSQ_JOB_ID", "{m}"], param={"m": names}
    )
    tsq("wait")
    assert tsq("results", "--markdown").stdout.splitlines()[2:] == [
        r"| 1 | a\|b\_\*c\* | 0.1 | **1** |",
        r"| 2 | 50%\&\\x{} | **0.2** | 2 |",
    ]
    assert tsq("results", "--latex").stdout.splitlines()[3:5] == [
        r"1 & a\textbar{}b\_{*}c{*} & 0.1 & \textbf{1} \\",
        r"2 & 50\%\&\textbackslash{}x\{\} & \textbf{0.2} & 2 \\",
    ]


def test_a_plot_labels_its_curves_by_what_differs(tsq, grid):
    drawing = tsq("plot", "grid", "--where", "seed=1", env={"COLUMNS": "60"}).stdout
    assert all(each in drawing for each in ("val_acc by epoch", "1: lr=1", "3: lr=2"))
    assert max(map(len, drawing.splitlines())) <= 60
    slow, fast = tsq.json("plot", "--mean-over", "seed")
    assert (fast["label"], fast["steps"]) == ("lr=2 (2 runs)", [1, 2, 3])
    assert slow["values"] == pytest.approx([0.52, 0.62, 0.72])
    assert "did you mean val_acc?" in tsq.refuses("plot", "--metric", "valacc")


def test_a_plot_goes_to_a_file_in_which_a_label_stays_text(tsq):
    labels = [r"$\bad{$", "<b>&_x"]
    tsq.queue.sweep(
        ["sh", "-c", "echo loss=1; echo loss=nan; echo loss=0", "{m}"], param={"m": labels}
    )
    tsq("wait")
    tsq("plot", "--log", "-o", "a.svg")
    text = "".join(ElementTree.parse("a.svg").getroot().itertext())
    assert all(label in text for label in labels)
    tsq.queue.plot(output="a.png")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert "loss by" in tsq("plot", "--log").stdout
    assert ".pdf" in tsq.refuses("plot", "-o", "a.jpg", status=2)


def test_a_plot_follows_a_job_to_its_end(tsq):
    begin, end = tsq.gate(), tsq.gate()
    tsq.shell(f"{begin.line}; seq -f loss=%g 3; {end.line}")
    with Terminal("tsq", "plot", "-f", "--metric", "loss") as terminal:
        terminal.expect("waiting for the first points")
        begin.open()
        terminal.expect("loss by")
        end.open()
        terminal.read_to_end()
    assert terminal.process.returncode == 0


@pytest.mark.parametrize(
    ("second", "values"), [("3 4", [0.11, 0.21, 0.32, 0.42]), ("1 2", [0.12, 0.22])]
)
def test_a_retry_goes_on_with_the_curve_if_it_has_resumed(tsq, second, values):
    line = f"""[ $TSQ_ATTEMPT = 1 ] && epochs='1 2 3' || epochs='{second}'
    for n in $epochs; do echo "epoch $n acc 0.$n$TSQ_ATTEMPT"; done; [ $TSQ_ATTEMPT = 2 ]"""
    tsq.wait(tsq.shell(line))
    tsq("retry", 1)
    tsq.wait(1)
    assert [row["value"] for row in tsq.queue.metrics(1, metric="acc")] == values


def test_a_figure_within_a_flood_is_kept(tsq):
    flood = "seq -f 'step %g loss=0.5' 300000"
    tsq.wait(tsq.shell(f"{flood}; echo val_acc=0.9; {flood}"))
    assert tsq.job(1).metrics["val_acc"] == 0.9


def as_an_earlier_release_left_it(attempt):
    for name in ("curves", "summary.json"):
        (attempt / name).unlink()


def test_results_outlive_their_logs(tsq, grid):
    question = "results", "--max", "val_acc", "--at-best"
    before = tsq.json(*question)
    as_an_earlier_release_left_it(tsq.home / "jobs/4/1")
    tsq.wait(tsq.shell("head -c 3M /dev/zero"))
    said = tsq("clean", "--logs", "--dry-run").stdout
    assert said.startswith("would delete the logs of jobs 1-5\nthat frees 3")
    assert "clean --logs would free 3" in tsq("doctor", status=None).stdout
    assert tsq("clean", "--logs").stdout == "deleted the logs of 5 jobs\n"
    assert not list(tsq.home.glob("jobs/*/*/output.log"))
    assert tsq.json(*question, "grid") == before
    assert "has been deleted" in tsq("log", 1).stderr


def test_a_running_jobs_log_is_never_cleaned(tsq):
    tsq.shell(f"echo acc=0.5; {tsq.gate().line}")
    until(lambda: tsq.queue.metrics(1))
    assert tsq.json("clean", "--logs") == []
    assert tsq.log(1) == "acc=0.5\n"


def test_rows_say_what_sets_them_apart_and_only_seeds_are_folded(tsq):
    Path("train").write_text("echo acc=0.$TSQ_JOB_ID")
    lines = [f"sh train --layers {layers} --seed {n}" for layers in ("1 2", "1 3") for n in (1, 2)]
    tsq("add", "--from", "-", input="\n".join(lines))
    tsq("add", "--from", "-", "-e", "WIDTH=9", input="\n".join(lines[:1]))
    tsq("wait")
    assert tsq("results", "--mean-over", "seed").stdout.splitlines() == [
        "LAYERS  $WIDTH  RUNS  ACC           NOTE",
        "1 2             2     0.15 ± 0.071",
        "1 3             2     0.35 ± 0.071",
        "1 2     9       1     0.5           lacks seed=2",
    ]


def test_csv_headings_are_unique(tsq):
    tsq(
        "add",
        "--param",
        "id=1,2",
        "--param",
        "loss=l1",
        "sh",
        "-c",
        "echo loss=$0",
        "{id}",
        "{loss}",
    )
    tsq("wait")
    assert tsq("results", "--csv").stdout.split()[0] == "id,state,param.id,loss,metric.loss"


def test_a_mean_says_that_it_mixes_versions_of_the_code(tsq):
    git = "git -c user.name=a -c user.email=a@example.org"
    for seed in (1, 2):
        tsq("run", "--shell", f"{git} init -q; {git} commit -q --allow-empty -m {seed}")
        tsq.wait(tsq.add("-n", "runs", "sh", "-c", "echo acc=0.5", "x", "--seed", seed))
    assert "COMMIT" in tsq("results", "runs*").stdout
    assert "mixes 2 versions of the code" in tsq("results", "runs*", "--mean-over", "seed").stdout
