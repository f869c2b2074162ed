"""`tsq kill` leaves a checkpoint, and `tsq retry` resumes from it."""

import re
from pathlib import Path

import pytest

from tests.real.conftest import INSTALLED, SLOW
from tests.support.harness import ROOT, until
from tests.support.slurm import SLURM

TORCHRUN = "torchrun --nproc-per-node 2"
CONDA = f"{INSTALLED}/conda/bin/conda run -p {INSTALLED}/conda"
PYTHON = f"{INSTALLED}/frameworks/bin/python"
ACCELERATE = "accelerate launch --main_process_port $TSQ_PORT"


def await_output(tsq, *texts):
    until(lambda: tsq.job(1).finished or all(each in tsq.log(1) for each in texts), SLOW)
    assert not tsq.job(1).finished, tsq.log(1)


def kill(tsq):
    tsq("kill", 1)
    assert tsq.wait(1, timeout=SLOW).state == "cancelled"
    assert not any("SIGKILL" in each for each in tsq.queue.show(1)["leftovers"]), tsq.log(1)


@pytest.mark.parametrize(
    ("line", "ranks"),
    [
        ("python plain.py", 1),
        ("echo 'python plain.py; touch next' > run.sh; bash run.sh", 1),
        ("python plain.py | tee copy", 1),
        ("uv run --no-project python plain.py", 1),
        (f"{CONDA} --no-capture-output {PYTHON} plain.py", 1),
        (f"{TORCHRUN} plain.py", 2),
        (f"uv run --no-project {TORCHRUN} plain.py", 2),
        (f"SAVE_SECONDS=33 {TORCHRUN} plain.py", 2),
        (f"SAVE_SECONDS=7 {ACCELERATE} plain.py", 1),
        (f"{ACCELERATE} --multi_gpu --num_processes 2 plain.py", 2),
        ("python plain.py spawn", 2),
    ],
    ids=lambda value: str(value).replace(str(INSTALLED), ""),
)
def test_a_handler_saves_under_each_launcher(tsq, make_gpus, line, ranks):
    make_gpus(2)
    tsq.shell(line, "-G", 2, "--grace", "2m")
    await_output(tsq, *(f"training {rank}" for rank in range(ranks)))
    kill(tsq)
    assert len(list(Path().glob("rank?.pt"))) == tsq.log(1).count("saved ") == ranks, tsq.log(1)
    assert not Path("next").exists()


def steps(tsq, ranks):
    return [int(each) for each in re.findall(rf"step (\d+) on {ranks} ranks", tsq.log(1))]


def check_that_it_resumes(tsq, ranks):
    await_output(tsq, "step 5 on")
    kill(tsq)
    last = steps(tsq, ranks)[-1]
    tsq("retry", 1)
    assert tsq.wait(1, timeout=SLOW).state == "succeeded", tsq.log(1)
    assert steps(tsq, ranks)[0] in (last, last + 1)


@pytest.mark.parametrize(
    ("line", "ranks"),
    [
        ("python with_lightning.py 1", 1),
        ("python with_lightning.py 2", 2),
        (f"{TORCHRUN} with_lightning.py 2", 2),
        ("python with_transformers.py", 1),
    ],
)
def test_a_framework_saves_and_resumes(tsq, make_gpus, line, ranks):
    make_gpus(2)
    tsq.add("-G", 2, *line.split())
    check_that_it_resumes(tsq, ranks)


def test_the_trainer_resumes_from_before_a_save_that_was_cut_short(tsq):
    tsq.add("-e", "SLOW_SAVE_IN=2", "python", "with_transformers.py")
    await_output(tsq, "step 5 on")
    kill(tsq)
    tsq("retry", 1)
    until(lambda: tsq.job(1).attempt == 2)
    await_output(tsq, " on 1 ranks")
    resumed_at = steps(tsq, 1)[0]
    tsq("kill", 1)
    await_output(tsq, "saving")
    tsq("kill", "--grace", 1, 1)
    assert "its save was cut short" in tsq.wait(1).reason
    assert len(list(Path("runs/baseline").glob("checkpoint-*"))) == 2
    tsq("retry", 1)
    assert tsq.wait(1, timeout=SLOW).state == "succeeded", tsq.log(1)
    assert steps(tsq, 1)[0] == resumed_at


def test_lightning_gets_two_ranks_and_resumes_under_slurm(tsq, cluster):
    tsq.add(*SLURM, "-G", 2, "python", "with_lightning.py", 2)
    check_that_it_resumes(tsq, 2)


def test_the_manuals_lines_are_those_that_are_tested():
    page = (ROOT / "docs/stopping.md").read_text()
    scripts = "".join(path.read_text() for path in Path().glob("with_*.py"))
    lines = "".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)).splitlines()
    assert lines
    assert [line for line in lines if line not in scripts] == []


def test_lightning_preempted_twice_by_another_user_loses_no_step(tsq, share):
    scripts = Path.cwd()
    other = share(1, "preempt_pause = 0")
    tsq.add("-G", 1, "--preemptible", "--cwd", scripts, "python", "preempted_lightning.py")
    for attempt in (1, 2):
        until(lambda n=attempt: tsq.job(1).attempt == n and "step" in tsq.log(1), SLOW)
        assert other.wait(other.add("-G", 1, "true")).state == "succeeded"
    assert tsq.wait(1, timeout=SLOW).state == "succeeded"
    assert [each["cause"] for each in tsq.queue.show(1)["attempts"]] == ["preempted"] * 2 + [None]
    logs = b"".join(tsq.queue.log(1, attempt=attempt) for attempt in (1, 2, 3)).decode()
    steps = list(map(int, re.findall(r"(?m)^step (\d+)$", logs)))
    assert steps == list(range(len(steps)))
    assert f"{len(steps)} updates are in the weights" in logs
