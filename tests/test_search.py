"""Sweeps from data, random and guided searches, and stopping early."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import kill, until

X = "--param", "x=uniform(0,10)"
GUIDED = *X, "--search", "tpe", "--maximize", "acc"
EACH_WORD = "printf", "[%s]"


def planned(tsq, *words, **options):
    return [job["argv"] for job in tsq.json("add", "--dry-run", *words, **options)]


def test_a_spreadsheets_rows_combine_with_a_list(tsq):
    Path("runs.csv").write_bytes(b"\xef\xbb\xbflr,batch-size\r\n1e-4,007\r\n0.10,\r\n")
    tsq("add", "--params", "runs.csv", "--param", "amp=--amp,", *EACH_WORD, "{tsq.args}")
    tsq("wait")
    assert [tsq.log(job) for job in range(1, 5)] == [
        "[--lr][1e-4][--batch-size][007][--amp]",
        "[--lr][1e-4][--batch-size][007]",
        "[--lr][0.10][--amp]",
        "[--lr][0.10]",
    ]
    tsq.wait(int(tsq("clone", 1, "--param", "lr=2").stdout))
    assert tsq.log(5) == "[--lr][2][--batch-size][007][--amp]"
    assert "batch-size is never used" in tsq.refuses(
        "add", "--params", "runs.csv", "echo", "{lr}", status=2
    )
    said = tsq.refuses("add", "--params", "-", "echo", "{a}", input="a\n1\n2,3\n")
    assert "--params: stdin: line 3 has 2 values" in said


def test_files_and_lines_each_stay_one_argument_in_chunks_too(tsq):
    for name in ("-rf.txt", "b c.txt", "d,$e.txt"):
        Path(name).touch()
    Path("list").write_bytes(b"one two\r\n\r\nthree\r\n")
    assert planned(tsq, "--param", "x=lines(list),4", "echo", "{x}") == [
        ["echo", each] for each in ("one two", "three", "4")
    ]
    assert planned(tsq, "--param", r"x=\files(*)", "echo", "{x}") == [["echo", "files(*)"]]
    tsq("add", "-n", "a", "--param", "f=files(*.txt)", "--chunk", 2, *EACH_WORD, "{f}")
    tsq("add", "--after-each", "a", "--shell", "printf '[%s]' {f}")
    tsq("wait")
    assert [tsq.log(job) for job in range(1, 5)] == ["[./-rf.txt][b c.txt]", "[d,$e.txt]"] * 2
    said = tsq.refuses("add", "--param", "f=files(*.csv)", "cat", "{f}", status=2)
    assert f"files(*.csv) matches nothing in {Path.cwd()}" in said


def test_a_random_search_is_repeated_by_its_seed(tsq):
    words = *X, "--param", "c=a,b", "--samples", 6, "echo", "{x}", "{c}"
    seed = tsq("add", "--hold", *words).stderr.split()[-1]
    assert tsq.json("show", 1)["options"]["search_seed"] == int(seed)
    assert planned(tsq, "--search-seed", seed, *words) == [job.argv for job in tsq.queue.list()]
    few = tsq("add", "--param", "c=a,b", "--samples", 9, "echo", "{c}")
    assert (len(few.stdout.split()), "allow only 2 different jobs" in few.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (X, "--samples N"),
        (("--param", "x=1,2", "--search", "tpe"), "--samples N"),
        ((*X, "--samples", 9, "--search", "tpe"), "needs a goal"),
        (("--param", "x=1,2", "--stop-early"), "needs a goal"),
        ((*GUIDED, "--samples", 9, "--minimize", "loss"), "not both"),
        ((*GUIDED, "--samples", 9, "--backend", "slurm"), "--max-parallel"),
        (("--param", "x=log_uniform(1,2)", "--samples", 2), "loguniform"),
        ((*X, "--samples", 100_001), "--samples"),
    ],
)
def test_a_search_that_cannot_work_is_refused(tsq, words, said):
    assert said in tsq.refuses("add", *words, "echo", "{x}", status=2)


def undecided(tsq):
    return [job.id for job in tsq.queue.list() if "?" in job.params["x"]]


def test_a_guided_search_chooses_each_job_only_when_a_card_is_free(tsq, make_gpus):
    make_gpus(2)
    gate = tsq.gate()
    line = f"echo acc={{x}}; [ $TSQ_JOB_ID -le 3 ] || {gate.line}"
    options = "-n", "s-{x}", "-G", 1, "--samples", 9, "-e", "OWN={x}"
    tsq("add", *options, *GUIDED, "--shell", line)
    tsq("add", "-G", 0, "--after-each", "1-9", "echo", "{x}")
    for job in (4, 5):
        tsq.started(job)
    assert undecided(tsq) == [6, 7, 8, 9, 15, 16, 17, 18]
    gate.open()
    tsq("wait")
    values = [job.params["x"] for job in tsq.queue.list("1-9")]
    assert len(set(values)) == 9
    for job, x in enumerate(values, 1):
        assert (tsq.log(job), tsq.log(job + 9), tsq.job(job).name) == (
            f"acc={x}\n",
            f"{x}\n",
            f"s-{x}",
        )
    assert tsq.queue.results("1-9")[0]["params"]["x"] == max(values, key=float)
    until(lambda: not tsq.helpers("tsq-search"))


def test_a_search_is_held_and_killed_as_a_whole_and_outlives_its_controller_and_daemon(tsq):
    gate = tsq.gate()
    line = f"echo {{x}} >> started; echo acc={{x}}; {gate.line}"
    tsq("add", "-n", "s", "--samples", 6, *GUIDED, "--shell", line)
    after = tsq.add("--after", "s", "--shell", "wc -l < started")
    tsq.started(1)
    kill(until(lambda: tsq.helpers("tsq-search"))[0].pid)
    assert [job["id"] for job in tsq.json("hold", "s")] == [2, 3, 4, 5, 6]
    tsq("release", "s")
    tsq.kill_daemon()
    gate.open()
    tsq("wait")
    assert (tsq.log(after), len(set(Path("started").read_text().split()))) == ("6\n", 6)
    tsq("add", "-n", "t", "--hold", "--samples", 6, *GUIDED, "echo", "{x}")
    assert "yet to choose" in tsq.refuses("clone", "13")
    assert {job["state"] for job in tsq.json("kill", "t")} == {"cancelled"}


def test_a_controller_that_fails_says_why_and_keeps_no_other_job_waiting(tsq):
    tsq("add", "--hold", "--samples", 3, *GUIDED, "echo", "{x}")
    tsq("daemon", "stop")
    tsq.sql("UPDATE jobs SET task = json_remove(task, '$.search.seed')")
    tsq("release", "1-3")
    assert tsq.wait(tsq.add("true")).state == "succeeded"
    tsq.says(3, "its search failed: KeyError")


def test_a_guided_search_works_from_python_with_a_snapshot(tsq):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("train").write_text("echo loss=$2")
    how = {"samples": 4, "search": "tpe", "minimize": "loss", "snapshot": True, "hold": True}
    jobs = tsq.queue.sweep(["sh", "train", "{tsq.args}"], param={"x": "loguniform(1,9)"}, **how)
    Path("train").write_text("exit 1")
    tsq.queue.release(jobs)
    assert all(job.metrics["loss"] == float(job.params["x"]) for job in tsq.wait(jobs))


# A bad run waits at its third epoch, and saves when it is stopped.
LEARNS = """trap 'echo saved; exit 0' TERM
for epoch in 1 2 3 4 5 6 7 8 9; do
    echo "epoch $epoch acc 0.$1$epoch"
    [ $1$epoch$TSQ_ATTEMPT != 131 ] || { sleep 600 & wait; }
done"""


def test_a_run_that_falls_behind_is_stopped_and_counts_as_no_failure(tsq, make_gpus):
    make_gpus(1)
    Path("train").write_text(LEARNS)
    options = "-G", 1, "--maximize", "acc", "--stop-early", "--max-failures", 1
    tsq("add", "-n", "s", *options, "--param", "seed=5,6,7,1,9", "bash", "train", "{seed}")
    tsq("add", "-G", 0, "-n", "each", "--after-each", "s", "true")
    last = tsq.add("-G", 0, "--after", "s,each", "true")
    tsq("wait", "s", "each", last)
    stopped = tsq.job(4)
    assert (stopped.state, stopped.cause, tsq.log(4).split()[-1]) == (
        "cancelled",
        "stopped_early",
        "saved",
    )
    assert "by epoch 3 was 0.13, and the median of 3 others was 0.63" in stopped.reason
    assert (tsq.job(9).state, tsq.job(last).state) == ("skipped", "succeeded")
    assert [row["state"] for row in tsq.queue.results("s")] == ["succeeded"] * 4 + ["stopped"]
    (mean,) = tsq.queue.results("s", mean_over="seed")
    assert (mean["ids"], mean["left_out"]) == ([1, 2, 3, 5], {"stopped": [4]})
    report = tsq("report", "s").stdout
    assert report.startswith("s  4 succeeded, 1 stopped\n     best acc 0.99: job 5 (seed=9)\n")
    assert tsq.json("plot", "s")[0]["label"] == "5: seed=9"
    tsq("retry", "s", "--where", "state=stopped", "--with-dependents")
    assert (tsq.wait(4).metrics, tsq.wait(9).state) == ({"acc": 0.19}, "succeeded")


def test_a_nan_is_stopped_and_a_goal_that_never_comes_is_pointed_out(tsq):
    gate = tsq.gate()
    tsq.shell(f"echo val_loss=nan; {gate.line}", "--minimize", "valloss", "--stop-early")
    tsq.says(1, "it has not given valloss, its goal; it has val_loss")
    assert "is not ranked" in tsq("results").stderr
    tsq("edit", 1, "--minimize", "val_loss")
    assert tsq.wait(1).reason == "stopped early: its val_loss was nan at point 1"


def test_a_sweep_file_runs_until_its_target_is_reached(tsq):
    Path("train.py").write_text("""import json, sys, time
config = json.load(open(sys.argv[1]))
print("score:", config["opt"]["n"] / 10)
time.sleep(600 if config["opt"]["n"] == 3 else 0)""")
    file = {
        "method": "grid",
        "command": [sys.executable, "train.py", "${args_json_file}"],
        "metric": {"name": "score", "goal": "maximize", "target": 0.2},
        "parameters": {"opt": {"parameters": {"n": {"min": 1, "max": 5}}}},
    }
    Path("my.yaml").write_text(json.dumps(file))
    assert tsq("sweep", "my.yaml").stdout.split() == list("12345")
    assert "job 2 has reached the target" in tsq.wait(5).reason
    assert (tsq.job(1).name, tsq.job(2).metrics) == ("my", {"score": 0.2})
    Path("my.yaml").write_text(json.dumps(file | {"method": "bayes"}))
    assert "--samples N" in tsq.refuses("sweep", "my.yaml", status=2)
    assert len(tsq.queue.sweep_file("my.yaml", samples=4, hold=True)) == 4


def test_wait_any_returns_with_the_first_and_a_time_out_still_gives_json(tsq):
    tsq("slots", 2)
    tsq.add(*tsq.gate().argv)
    timed_out = tsq("wait", "--any", "--json", "--timeout", "0.1s", status=124)
    assert [job["id"] for job in json.loads(timed_out.stdout)] == [1]
    tsq.shell("exit 3")
    assert tsq("wait", "--any", 1, 2, status=3).stdout == "2\n"


@pytest.mark.parametrize(
    ("words", "job"),
    [
        (["kill", "1-3"], "1-2"),
        (["requeue", "1-3"], 1),
        (["signal", "CONT", "1-3"], 1),
        (["hold", "1-3"], 2),
        (["urgent", "1-3"], 2),
        (["edit", "-p", 5, 2], 2),
        (["retry", 3], 3),
        (["rm", 3], 3),
    ],
)
def test_every_change_can_be_tried_first_and_answers_in_json(tsq, words, job):
    gate = tsq.gate()
    for _ in range(3):
        tsq.add(*gate.argv)
    tsq.started(1)
    tsq("kill", 3)
    state = "SELECT id, state, priority, position, stop FROM jobs"
    before, ids = tsq.sql(state), tsq.queue.select(job)
    assert tsq(*words, "--dry-run").stdout.endswith(f" {job}\n")
    assert tsq.sql(state) == before
    assert [each if words[0] == "rm" else each["id"] for each in tsq.json(*words)] == ids


def test_a_long_search_never_runs_out_of_digits(tsq):
    assert len({tuple(each) for each in planned(tsq, *X, "--samples", 5000, "echo", "{x}")}) == 5000


def test_a_sweep_of_another_project_with_the_same_name_is_no_peer(tsq):
    tsq("pause")
    Path("other").mkdir()
    for directory in (".", "other"):
        Path(directory, "train").write_text(LEARNS)
    search = "-n", "sweep", "--maximize", "acc", "--stop-early", "bash", "train", "{n}"
    tsq("add", "--param", "n=7..9", *search)
    tsq("add", "--cwd", "other", "--param", "n=1", *search)
    tsq("resume")
    tsq.prints(4, "epoch 3")
    # A NaN is stopped in a later round of the controller than any that could stop the other.
    until(lambda: tsq.job(4).metrics)
    tsq.wait(tsq.shell("echo acc=nan; sleep 600", "-N", 0, "--maximize", "acc", "--stop-early"))
    assert (tsq.job(4).state, tsq.sql("SELECT stop FROM jobs WHERE id = 4")) == (
        "running",
        [(None,)],
    )


def test_a_job_never_runs_with_parameters_that_are_yet_to_be_chosen(tsq):
    tsq("add", "--hold", "--samples", 2, *GUIDED, "echo", "{x}")
    tsq("add", "--after-each", 2, "echo", "{x}")
    tsq("edit", 3, "--after", "")
    assert tsq.wait(3).reason == "its search has not chosen its parameters"
