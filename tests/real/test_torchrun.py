"""torchrun, with gloo on loopback."""

from pathlib import Path

from tests.support.harness import alive, until

TRAINER = """
import os, sys, time, torch, torch.distributed as group
group.init_process_group("gloo")
group.barrier()
os.write(1, f"rank {os.getpid()} {os.environ['MASTER_PORT']} {os.environ['TSQ_PORT']}\\n".encode())
group.barrier()
assert not ("fail" in sys.argv and group.get_rank() == 1), "loss is nan"
while True:
    group.all_reduce(torch.ones(1))
    time.sleep(0.05)
"""


def launch(tsq, *arguments):
    Path("train.py").write_text(TRAINER)
    torchrun = ["python", "-m", "torch.distributed.run", "--nproc-per-node=2", "train.py"]
    return tsq.add("-G", "2", *torchrun, *arguments)


def ranks(tsq, job):
    def lines():
        found = [line.split()[1:] for line in tsq.log(job).splitlines() if line.startswith("rank ")]
        return len(found) == 2 and [[int(word) for word in line] for line in found]

    return until(lines, 180)


def test_two_run_side_by_side_and_leave_nothing_when_killed(tsq, make_gpus):
    make_gpus(4)
    jobs = [launch(tsq), launch(tsq)]
    workers = [worker for job in jobs for worker in ranks(tsq, job)]
    assert all(master_port == tsq_port for _, master_port, tsq_port in workers)
    assert len({port for _, port, _ in workers}) == 2
    tsq("kill", "--all")
    assert [tsq.wait(job).state for job in jobs] == ["cancelled"] * 2
    assert not any(alive(pid) for pid, _, _ in workers)


def test_a_rank_that_fails_is_named_and_leaves_nothing(tsq, make_gpus):
    make_gpus(2)
    workers = ranks(tsq, launch(tsq, "fail"))
    assert tsq.wait(1).reason == "[rank1]: AssertionError: loss is nan"
    assert not any(alive(pid) for pid, _, _ in workers)
