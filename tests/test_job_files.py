"""`--from`, and commands that pin their cards, with real jobs."""

from pathlib import Path

import pytest

SHOW = 'import os, sys; print(os.getcwd(), os.environ["CUDA_VISIBLE_DEVICES"], *sys.argv[1:])'


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_setup_lines_apply_and_pinned_jobs_take_turns_at_their_card(tsq, make_gpus, newline):
    make_gpus(2)
    Path("src").mkdir()
    Path("src/train.py").write_text(SHOW)
    gate = tsq.gate()
    text = f"""#!/bin/bash
set -e
export CUDA_VISIBLE_DEVICES=1
cd "$(dirname "$0")/src"
mkdir logs
run=$(date +%N)

{gate.line}; python train.py \\
  --run $run &
nohup python train.py --run $run | tee logs/b &
CUDA_VISIBLE_DEVICES=0 python train.py --run $run
wait
python train.py $(ls logs)
"""
    Path("jobs.sh").write_text(text, encoding="utf-8-sig", newline=newline)
    assert len(tsq.json("add", "--dry-run", "--from", "jobs.sh")) == 4
    added = tsq("add", "--from", "jobs.sh")
    assert added.stderr.startswith("tsq: CUDA_VISIBLE_DEVICES=1 is taken as -G 1 --gpu-ids 1;")
    assert (added.stdout, added.stderr.count("\n")) == ("1\n2\n3\n4\n", 1)
    run = tsq.log(tsq.wait(3).id).split()[-1]
    assert [job.state for job in tsq.queue.list()] == ["running", "queued", "succeeded", "queued"]
    assert (tsq.job(4).reason, "… python train.py" in tsq("list").stdout) == (
        "waits for jobs 1-2",
        True,
    )
    gate.open()
    assert {job.state for job in tsq.wait("1-4")} == {"succeeded"}
    ends = [f"1 --run {run}", f"1 --run {run}", f"0 --run {run}", "1 b"]
    assert [tsq.log(job) for job in (1, 2, 3, 4)] == [f"{Path.cwd()}/src {end}\n" for end in ends]


def test_a_file_that_cannot_be_cut_adds_nothing(tsq):
    Path("jobs").write_text("true\nfor n in 1 2; do\n  echo $n\ndone\n")
    assert "jobs, line 2 begins 'for'" in tsq.refuses("add", "--from", "jobs")
    assert "stdin, line 2 is no command for bash" in tsq.refuses(
        "add", "--from", "-", input="a\nb; fi"
    )
    assert "no parameter fills {n}" in tsq.refuses("add", "--from", "-", input="a {n}", status=2)
    assert tsq.queue.ids() == []


def test_a_file_works_with_parameters_and_once(tsq):
    Path("jobs").write_text("export N={n}\nprintenv N\nwait\necho then $N\n")
    words = ["add", "--from", "jobs", "--param", "n=a b,c", "--once"]
    assert tsq(*words).stdout == "1\n2\n3\n4\n"
    assert [tsq.log(job.id) for job in tsq.wait("1-4")] == [
        "a b\n",
        "c\n",
        "then a b\n",
        "then c\n",
    ]
    assert tsq(*words).stdout == "1\n2\n3\n4\n"


def test_a_pin_counts_in_a_sweep_an_edit_and_a_clone(tsq, make_gpus):
    make_gpus(2)
    line = "CUDA_VISIBLE_DEVICES={gpu} printenv CUDA_VISIBLE_DEVICES"
    assert "there is no GPU 7" in tsq.refuses("add", "--param", "gpu=0,7", "--shell", line)
    tsq("add", "--hold", "--param", "gpu=1,0", "--shell", line)
    tsq("clone", 1)
    tsq("edit", 2, "--shell", "--", line.format(gpu="0,1"))
    tsq("release", "1-2")
    assert [tsq.log(job.id) for job in tsq.wait("1-3")] == ["1\n", "0,1\n", "1\n"]
    docker = ["--shell", "--", "docker run --gpus all image"]
    assert "device={tsq.gpus}" in tsq.refuses("add", "-G", 1, *docker, status=2)
    assert "device={tsq.gpus}" in tsq.refuses("edit", 1, *docker, status=2)


def test_a_script_gets_the_cards_that_it_pins(tsq, make_gpus):
    make_gpus(3)
    Path("run.sh").write_text("CUDA_VISIBLE_DEVICES=2 true &\nCUDA_VISIBLE_DEVICES=1 true\n")
    assert "is taken as -G 2 --gpu-ids 1,2" in tsq("add", "bash", "run.sh").stderr
    assert sorted(tsq.wait(1).gpus) == [1, 2]
    assert "so it needs -G 2" in tsq.refuses("add", "-G", 1, "bash", "run.sh", status=2)
    text = "true\n\ndocker run --gpus all image"
    assert "--from: line 3: " in tsq.refuses("add", "--from", "-", input=text, status=2)


def test_with_set_e_a_failure_skips_what_comes_after_a_wait(tsq):
    tsq("add", "--from", "-", input="set -e\nfalse\nwait\ntrue\n")
    assert [job.state for job in tsq.wait("1-2")] == ["failed", "skipped"]


def test_once_compares_the_variables_that_a_line_reads_and_mentions_edited_code(tsq):
    Path("train.sh").write_text("true")

    def add(**env):
        done = tsq("add", "--once", "--shell", "sh train.sh $LR", env=env)
        return tsq.wait(int(done.stdout)).id, "code has changed" in done.stderr

    assert [add(LR="1"), add(LR="1", OTHER="1"), add(LR="2")] == [
        (1, False),
        (1, False),
        (2, False),
    ]
    Path("train.sh").write_text(":")
    assert add(LR="1") == (1, True)
