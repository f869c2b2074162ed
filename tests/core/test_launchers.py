"""Commands that would not keep to their cards."""

import shlex

import pytest

from tsq.core.errors import UsageError
from tsq.core.job.record import SHELL, Task
from tsq.core.task.launchers import check
from tsq.core.task.pins import with_pin_as_option


def as_words_and_in_a_shell(line):
    return shlex.split(line), [*SHELL, f"cd x&&{line} | tee log; echo 'unclosed"]


@pytest.mark.parametrize(
    ("line", "mend"),
    [
        ("deepspeed --num_gpus=2 train.py", "deepspeed --num_gpus ignores"),
        ("uv run deepspeed --include localhost:0 train.py", "deepspeed --include ignores"),
        ("docker run --rm --gpus all image", """--gpus '"device={tsq.gpus}"'"""),
        ("sudo docker run --gpus=2 image", "--gpus 2 ignores"),
        ("podman run --device nvidia.com/gpu=all image", "gpu={tsq.gpus}"),
        ("accelerate launch --gpu_ids 0 a.py", "--gpu_ids ignores"),
        ("docker run -m 8g -v ./t.py:/t.py --gpus all image", "--gpus all ignores"),
        ("docker run --env-file env.sh --gpus all image", "--gpus all ignores"),
        ("docker run -e NVIDIA_VISIBLE_DEVICES=all image", "={tsq.gpus}"),
        ("nohup sh -c 'docker run --gpus all image'", "--gpus all ignores"),
    ],
)
def test_a_command_that_would_leave_its_cards_is_refused_with_the_right_form(line, mend):
    for argv in as_words_and_in_a_shell(line):
        with pytest.raises(UsageError) as refusal:
            check(argv, 1)
        assert mend in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "gpus", "expected"),
    [
        (".venv/bin/torchrun --standalone --nproc_per_node 4 a.py", 2, "use -G 4, or"),
        ("python -m torch.distributed.run --nproc=2 a.py", 1, "starts 2 processes"),
        ("accelerate launch --num_processes 8 a.py", 1, "gets 1 GPU;"),
        ("deepspeed --module pkg.train -e 10", 2, None),
        ("deepspeed train.py --num_gpus 2", 2, None),
        ("deepspeed --include localhost:{tsq.gpus} train.py", 2, None),
        ("python train.py --strategy deepspeed --num_gpus 2", 2, None),
        ("""docker run --gpus '"device=$CUDA_VISIBLE_DEVICES"' image""", 1, None),
        ("""docker run --gpus '"device={tsq.gpus}"' image train --gpus 1""", 1, None),
        ("torchrun --nproc-per-node=2 a.py", 2, None),
        ("torchrun --nproc-per-node=gpu a.py", 1, None),
        ("torchrun --nproc-per-node=8 a.py", 0, None),
    ],
)
def test_too_many_ranks_get_a_warning_and_the_rest_pass(line, gpus, expected):
    for argv in as_words_and_in_a_shell(line):
        assert [expected in each for each in check(argv, gpus)] == ([True] if expected else [])


def unpinned(line, **typed):
    return with_pin_as_option(Task([*SHELL, line], "/", ""), typed, {"MINE": "5"})


@pytest.mark.parametrize(
    ("line", "cards", "rest"),
    [
        ("CUDA_VISIBLE_DEVICES=0 a", ["0"], "a"),
        ("cd x && A=1 CUDA_VISIBLE_DEVICES='1,2' nohup a", ["1", "2"], "cd x && A=1 nohup a"),
        ("nohup env CUDA_VISIBLE_DEVICES=3 a", ["3"], "nohup env a"),
        ("env -u A CUDA_VISIBLE_DEVICES=$MINE a", ["5"], "env -u A a"),
        ("G=${G:-1}; CUDA_VISIBLE_DEVICES=$G a", ["1"], "G=${G:-1}; a"),
        ("CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-1} a", ["1"], "a"),
        ("{ f() { CUDA_VISIBLE_DEVICES=1 a; }; }; f", ["1"], "{ f() { a; }; }; f"),
        ("G=2; CUDA_VISIBLE_DEVICES=$G a", ["2"], "G=2; a"),
        (
            "export CUDA_VISIBLE_DEVICES=0; CUDA_VISIBLE_DEVICES=1 a",
            ["1"],
            "export CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES; a",
        ),
        ("CUDA_VISIBLE_DEVICES= a; CUDA_VISIBLE_DEVICES=-1 b", None, None),
        ("CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} a", None, None),
        ("echo CUDA_VISIBLE_DEVICES=0; docker run -e CUDA_VISIBLE_DEVICES=0 x", None, None),
    ],
)
def test_a_pin_becomes_the_request(line, cards, rest):
    task = unpinned(line)
    assert (task.gpu_ids, task.gpus, task.command) == (cards, len(cards or ()), rest or line)


def test_a_typed_number_of_cards_chooses_among_those_of_the_pin():
    assert unpinned("CUDA_VISIBLE_DEVICES=0,1,2 a", gpus=1).gpus == 1
    on_slurm = Task(["env", "CUDA_VISIBLE_DEVICES=4,5", "a"], "/", "", backend="slurm")
    assert with_pin_as_option(on_slurm, {}, {}) == on_slurm._replace(argv=["env", "a"], gpus=2)


@pytest.mark.parametrize(
    ("line", "typed", "refusal"),
    [
        ("CUDA_VISIBLE_DEVICES=0 a & CUDA_VISIBLE_DEVICES=1 b & wait", {}, "several values"),
        ("for i in 0 1; do CUDA_VISIBLE_DEVICES=$i a & done", {}, "use -G or --gpu-ids"),
        ("nohup sh -c 'CUDA_VISIBLE_DEVICES=0 a'", {}, "use -G or --gpu-ids"),
        ("x=$(CUDA_VISIBLE_DEVICES=1 a)", {}, "use -G or --gpu-ids"),
        ('c="env CUDA_VISIBLE_DEVICES=1 a"; eval $c', {}, "use -G or --gpu-ids"),
        ("unset CUDA_VISIBLE_DEVICES; a", {}, "use -G or --gpu-ids"),
        ("CUDA_VISIBLE_DEVICES=0 a", {"gpus": 2}, "names 1 GPU, and -G asks for 2"),
        ("CUDA_VISIBLE_DEVICES=0 a", {"gpus": 0}, "-G asks for 0"),
        ("CUDA_VISIBLE_DEVICES=0 a", {"gpu_ids": ["1"]}, "other cards than --gpu-ids"),
    ],
)
def test_a_pin_that_cannot_be_kept_is_refused(line, typed, refusal):
    with pytest.raises(UsageError, match=refusal):
        unpinned(line, **typed)
