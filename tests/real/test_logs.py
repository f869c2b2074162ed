"""What the frameworks really print."""

import pytest

from tests.real.conftest import SLOW
from tests.support.harness import until


def test_lightnings_rich_bar_is_read_through_a_terminal(tsq):
    tsq.add("--tty", "python", "with_lightning.py", 1, "bar")
    job = until(lambda: (job := tsq.job(1)).seconds_left and job, SLOW)
    # Four epochs of 2,000 steps, each at least 0.05 s.
    assert 0 < job.progress < 0.25
    assert job.seconds_left > 300


FAILURES = {
    "os.kill(os.getpid(), 11)": "rank 1 was killed by SIGSEGV",
    "torch.empty(1 << 45)": "DefaultCPUAllocator",
    "torch.save(torch.ones(9), open('/dev/full', 'wb', 0))": "No space left on device",
    "list(DataLoader([0], num_workers=1, collate_fn=lambda _: {}['label']))": "KeyError: 'label'",
}


@pytest.mark.parametrize("fault", FAILURES)
def test_the_cause_is_found_behind_torchrun_and_a_peer(tsq, make_gpus, fault):
    source = f"""
import os, torch, torch.distributed as group
from torch.utils.data import DataLoader
group.init_process_group("gloo")
group.barrier()
if group.get_rank():
    {fault}
group.all_reduce(torch.ones(1))"""
    make_gpus(2)
    tsq.add(
        "-G",
        2,
        "torchrun",
        "--master-addr=127.0.0.1",
        "--nproc-per-node=2",
        "--no-python",
        "python",
        "-c",
        source,
    )
    job = tsq.wait(1, timeout=SLOW)
    assert (job.cause, FAILURES[fault] in job.reason) == (None, True), tsq.log(1)


def test_a_dataloaders_workers_do_not_multiply_its_peak_memory(tsq):
    source = """
import os, time, torch
data = torch.ones(512, 1 << 18)
rows = iter(torch.utils.data.DataLoader(data, num_workers=4))
next(rows)
print("step 1/2")
while not os.path.exists("end"):
    time.sleep(0.05)"""
    tsq.add("--ram", "1.5G", "python", "-c", source)
    job = tsq.end_once_sampled(1, timeout=SLOW)
    assert (job.state, 512 < job.usage["peak_rss"] >> 20 < 1100) == ("succeeded", True), job
