"""Who gets the stop signal first."""

import signal

import pytest

from tsq.core.job.stopping import Member, first_to_ask


def chain(*commands):
    """Each process is the child of the one before. `!` marks one that catches the signal."""
    return [
        Member(pid, pid - 1, words[0][-15:], words, each.startswith("!"), "RANK" in each)
        for pid, each in enumerate(commands, start=1)
        if (words := each.lstrip("!").split())
    ]


@pytest.mark.parametrize(
    ("commands", "shells", "handlers"),
    [
        (["python train.py", "!pt_data_worker"], [], []),
        (["!python train.py", "!python train.py", "!pt_data_worker"], [], [1]),
        (["/bin/bash ./run.sh", "!sh -c x", "!python train.py"], [1, 2], [3]),
        (["!uv run", "!python -m torch.distributed.run", "!python RANK"], [], [3]),
        (["!/opt/bin/python3.12 /opt/bin/conda run", "bash /tmp/x", "!python a.py"], [2], [3]),
        (["!deepspeed", "!python -u -m deepspeed.launcher.launch", "!python a.py"], [], [3]),
        (["!some-wrapper", "sh -c x", "!pt_elastic", "!python RANK"], [2], [4]),
        (["python a.py", "!wandb-core"], [], []),
        (["python spawn.py", "!python -c rank"], [], [2]),
        (["!python train.py --with uv", "!python helper.py"], [], [1]),
    ],
)
def test_shells_and_topmost_handlers_come_first(commands, shells, handlers):
    assert first_to_ask(chain(*commands), signal.SIGTERM) == (shells, handlers)


def test_sigint_reaches_every_python_but_the_data_workers():
    members = chain("!python spawn.py", "!python -c rank", "!pt_data_worker")
    assert first_to_ask(members, signal.SIGINT).handlers == [1, 2]
