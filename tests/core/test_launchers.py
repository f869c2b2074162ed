"""Commands that would not keep to their cards."""

import shlex

import pytest

from tsq.core.job.record import SHELL
from tsq.core.task.launchers import warnings


@pytest.mark.parametrize(
    ("line", "gpus", "expected"),
    [
        ("deepspeed --num_gpus=2 train.py", 2, "deepspeed --num_gpus ignores"),
        ("uv run deepspeed --include localhost:0 train.py", 1, "deepspeed --include ignores"),
        ("docker run --rm --gpus all image", 1, r'--gpus "\"device=$CUDA_VISIBLE_DEVICES\""'),
        ("sudo docker run --gpus=2 image", 0, "--gpus 2 ignores"),
        ("podman run --device nvidia.com/gpu=all image", 1, "gpu=$CUDA_VISIBLE_DEVICES"),
        (".venv/bin/torchrun --standalone --nproc_per_node 4 a.py", 2, "use -G 4, or"),
        ("python -m torch.distributed.run --nproc=2 a.py", 1, "starts 2 processes"),
        ("accelerate launch --num_processes 8 a.py", 1, "gets 1 GPU;"),
        ("accelerate launch --gpu_ids 0 a.py", 1, "--gpu_ids ignores"),
        ("env CUDA_VISIBLE_DEVICES=0,1 python a.py", 2, "--gpu-ids"),
        ("docker run -v ./t.py:/t.py --gpus all image", 1, "--gpus all ignores"),
        ("deepspeed --module pkg.train -e 10", 2, None),
        ("deepspeed train.py --num_gpus 2", 2, None),
        ("python train.py --strategy deepspeed --num_gpus 2", 2, None),
        ("""docker run --gpus '"device=$CUDA_VISIBLE_DEVICES"' image""", 1, None),
        ("torchrun --nproc-per-node=2 a.py", 2, None),
        ("torchrun --nproc-per-node=gpu a.py", 1, None),
        ("torchrun --nproc-per-node=8 a.py", 0, None),
    ],
)
def test_each_warning_names_the_mend(line, gpus, expected):
    for argv in (shlex.split(line), [*SHELL, f"cd x&&{line} | tee log; echo 'unclosed"]):
        found = warnings([argv], gpus)
        assert [expected in each for each in found] == ([True] if expected else [])
