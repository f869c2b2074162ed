"""What tsq makes of a job's output."""

import pytest

from tsq.core.job.record import Outcome, Task
from tsq.core.output.diagnosis import judge
from tsq.core.output.progress import read_progress
from tsq.core.output.stuck import StuckWatch

TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\n    f()\n'
OOM = "CUDA out of memory. Tried to allocate 2.00 GiB"
NCCL = "[rank0]: torch.distributed.DistBackendError: NCCL error in: x.cpp:1, remote process exited"
LAUNCHER = f"{TRACEBACK}torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n====\n"


@pytest.mark.parametrize(
    ("output", "cause", "reason"),
    [
        ("all is well\n", None, "exited with code 1"),
        (f"{TRACEBACK}torch.OutOfMemoryError: {OOM}\n{NCCL}\n{LAUNCHER}", "cuda_oom", OOM),
        (f"{NCCL}\n{LAUNCHER}", None, NCCL),
        (f"{OOM}\n{TRACEBACK}subprocess.CalledProcessError: Command failed\n", "cuda_oom", OOM),
        (f"caught {OOM}, halving the batch\n{TRACEBACK}KeyError: 'x'\n", None, "KeyError: 'x'"),
        (f"{TRACEBACK}StopIteration\nwandb: syncing\n", None, "StopIteration"),
        ("\x1b[1;35mValueError\x1b[0m: \x07bad\n", None, "ValueError: \\x07bad"),
    ],
)
def test_the_reason_is_the_line_that_matters(output, cause, reason):
    ending = Outcome("failed", 0, exit_code=1)
    outcome = judge(Task(["t"], "/", "", gpus=1), ending, None, output.encode())
    assert (outcome.cause, outcome.reason) == (cause, reason)


@pytest.mark.parametrize(
    ("later", "is_stuck"),
    [
        (None, True),
        ("12:00:{n:02} heartbeat", True),
        ("WARNING: peer 1 is unreachable, retry {n}", True),
        ("step {n} loss 0.3", False),
        ("epoch {n} val_error 0.{n}, train error: 0.2", False),
    ],
)
def test_a_job_is_stuck_if_nothing_new_follows_a_fatal_error(later, is_stuck):
    watch = StuckWatch(patience=30)
    watch.read([OOM], 0)
    for second in range(60):
        watch.read([later.format(n=second)] if later else [], second)
    assert bool(watch.verdict(60)) == is_stuck


def test_silence_alone_or_long_after_a_recovery_is_not_stuck():
    watch = StuckWatch(patience=30)
    assert watch.verdict(1000) is None
    watch.read([OOM, *(f"step {step}" for step in range(300))], 0)
    assert watch.verdict(1000) is None


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("\r 10%|█  | 1/10 [00:01<00:09]\r 63%|██ | 5/8 [1:02:00<1:36:05, 1.2s/it]", (0.625, 5765)),
        ("Epoch 3:  42%|####2 | 1.2G/2.9G [00:10<?, ?B/s]\nsaving\n", (0.42, None)),
        ("accuracy 99%\n", None),
    ],
)
def test_progress(tail, expected):
    assert read_progress(tail.encode()) == expected
