"""Each MIG instance is scheduled as a card."""

import os
import subprocess
import sys

import pytest

from tests.support import nvml
from tests.support.harness import Tsq, until
from tests.support.nvml import GIB


@pytest.fixture
def gpus(make_gpus):
    """Card 0 has three instances and an empty slot."""
    gpus = make_gpus(1)
    gpus.small, gpus.large, gpus.middle = gpus.partition(0, "1g.5gb", None, "3g.20gb", "2g.10gb")
    return gpus


def given_to(tsq, *options, **more):
    job = tsq.wait(tsq.add(*options, "printenv", "CUDA_VISIBLE_DEVICES", **more))
    assert tsq.log(job.id).split() == job.gpu_uuids or job.gpu_uuids[0].startswith("GPU-")
    return job.gpu_uuids[0]


def states(tsq):
    return {gpu.number: gpu.state for gpu in tsq.queue.gpus()}


def test_instances_stand_under_their_card_with_their_own_memory_and_processes(tsq, gpus):
    gpus.use(gpus.large, os.getpid(), 3 * GIB)
    job = tsq.started(tsq.add("-G", 1, *tsq.gate().argv))
    assert (job.gpus, job.gpu_uuids) == ([0], [nvml.uuid(gpus.middle)])
    _, *rows = (" ".join(line.split()) for line in tsq("gpus").stdout.splitlines())
    assert rows[0] == "0 partitioned Fake 24G in MIG mode, with 3 instances"
    assert rows[1] == "0:0 free └ 1g.5gb ░░░░░░░░░░ 0.0/5G"
    assert rows[2].startswith("0:2 busy └ 3g.20gb ██░░░░░░░░ 3.0/20G used by pid")
    assert rows[3].startswith("0:3 leased └ 2g.10gb ░░░░░░░░░░ 0.0/10G job 1")
    assert (" 0:3 " in tsq("list").stdout, " 0:3 MIG-" in tsq("show").stdout) == (True, True)


def test_each_instance_has_one_job_of_all_queues(tsq, gpus):
    other, gate = Tsq(tsq.directory, tsq.directory / "other"), tsq.gate()
    jobs = [each.started(each.add("-G", 1, *gate.argv)) for each in (tsq, other, tsq)]
    assert [job.gpu_uuids for job in jobs] == [
        [nvml.uuid(each)] for each in (gpus.large, gpus.middle, gpus.small)
    ]
    other.says(other.add("-G", 1, "true"), "GPU 0:2 leased by")
    gate.open()
    assert other.wait(2).state == "succeeded"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--vram", "2G"], "small"),
        (["--vram", "5G"], "small"),
        (["--vram", "6G"], "middle"),
        (["--vram", "10G"], "middle"),
        (["--vram", "11G"], "large"),
        (["-G", 1, "--gpu-type", "2g.10gb"], "middle"),
        (["-G", 1, "--gpu-ids", "0:0"], "small"),
        (["-G", 1, "--gpu-ids", nvml.uuid(nvml.FIRST_INSTANCE)[:12]], "small"),
        (["-G", 1, "--gpu-ids", nvml.uuid(0)], "large"),
    ],
    ids=str,
)
def test_a_job_gets_the_instance_that_suits_it(tsq, gpus, options, expected):
    tsq.settings("[gpu]\nexport = 'index'")
    assert given_to(tsq, *options) == nvml.uuid(getattr(gpus, expected))


def test_the_submitters_own_instance_is_kept_to(tsq, gpus):
    small = nvml.uuid(gpus.small)
    assert given_to(tsq, "-G", 1, env={"CUDA_VISIBLE_DEVICES": small}) == small


def test_a_job_of_several_gpus_gets_whole_cards_and_so_does_one_that_names_no_size(tsq, make_gpus):
    gpus = make_gpus(3)
    gpus.partition(0, "3g.20gb", "3g.20gb")
    job = tsq.wait(tsq.add("-G", 2, "printenv", "CUDA_VISIBLE_DEVICES"))
    assert tsq.log(job.id) == f"{nvml.uuid(1)},{nvml.uuid(2)}\n"
    assert given_to(tsq, "-G", 1) == nvml.uuid(1)
    assert "cannot use MIG instances, which leaves 2" in tsq.refuses("add", "-G", 3, "true")


def test_a_card_without_instances_takes_no_job(tsq, make_gpus):
    make_gpus(1).partition(0)
    assert "needs 1 GPU and MIG mode leaves 0" in tsq.refuses("add", "-G", 1, "true")


def test_compute_instances_that_share_their_memory_are_one_card(tsq, gpus):
    gpus.set(gpus.middle, gpu_instance=gpus.cards[gpus.large]["gpu_instance"])
    gpus.use(gpus.middle, os.getpid(), GIB)
    assert states(tsq) == {"0": "partitioned", "0:0": "free", "0:2": "busy"}


def test_a_new_layout_is_used_at_once_and_a_job_on_a_removed_instance_is_stopped(tsq, gpus):
    gate = tsq.gate()
    kept, removed = (tsq.add("-G", 1, "--gpu-ids", each, *gate.argv) for each in ("0:0", "0:2"))
    tsq.started(removed)
    waiting = tsq.add("--vram", "15G", "true")
    gpus.partition(0, "1g.5gb", "3g.20gb")
    job = tsq.wait(removed)
    assert (job.cause, job.reason) == ("gpu_lost", "GPU 0:2 was lost: its MIG instance was removed")
    assert (tsq.wait(waiting).state, tsq.job(kept).state) == ("succeeded", "running")
    until(lambda: states(tsq) == {"0": "partitioned", "0:0": "leased", "0:1": "free"})


def test_a_card_that_leaves_mig_mode_is_whole_again(tsq, gpus):
    assert len(states(tsq)) == 4
    gpus.partition(0)
    gpus.set(0, mig=0, memory_error=0, processes_error=0)
    assert states(tsq) == {"0": "free"}
    assert given_to(tsq, "--vram", "24G") == nvml.uuid(0)


def test_a_lost_card_takes_its_instances_with_it_and_brings_them_back(tsq, gpus, inbox):
    tsq.settings(f"{inbox.settings}\n[gpu]\npoll = 0.1")
    tsq.started(tsq.add("-G", 1, *tsq.gate().argv))
    gpus.set(0, error=15)
    assert tsq.wait(1).cause == "gpu_lost"
    assert list(states(tsq).values()) == ["lost"] * 4
    inbox.expect("GPU 0 is lost")
    gpus.set(0, error=0)
    assert "set aside with all of GPU 0" in tsq.refuses("gpus", "enable", "0:0")
    tsq("gpus", "enable", 0)
    assert given_to(tsq, "--vram", "20G") == nvml.uuid(gpus.large)


@pytest.mark.parametrize("error", [4, 6, 999])
@pytest.mark.parametrize("call", ["mig", "slots", "gpu_instance", "memory", "processes"])
def test_an_instance_that_cannot_be_read_is_unknown_and_keeps_its_job(tsq, gpus, call, error):
    gate = tsq.gate()
    tsq.started(tsq.add("-G", 1, *gate.argv))
    gpus.set(0, memory_error=0, processes_error=0)  # As for root.
    gpus.set(0 if call in ("mig", "slots") else gpus.large, **{f"{call}_error": error})
    assert [states(tsq)["0:2"] for _ in range(3)] == ["unknown"] * 3
    gate.open()
    assert tsq.wait(1).state == "succeeded"


def test_a_job_that_a_small_instance_cannot_hold_gets_a_larger_one(tsq, gpus):
    line = f"echo CUDA out of memory; [ $CUDA_VISIBLE_DEVICES = {nvml.uuid(gpus.large)} ] # {{x}}"
    tsq("add", "--vram", "auto", "--param", "x=1..4", "--shell", line)
    assert {job.state for job in tsq.wait("1-4")} == {"succeeded"}


def test_a_disabled_instance_stays_so_when_it_is_made_again(tsq, gpus):
    tsq("gpus", "disable", "0:0")
    gpus.partition(0)
    assert states(tsq) == {"0": "partitioned"}
    gpus.partition(0, "1g.5gb", "1g.5gb")
    tsq("gpus", "enable", 0)
    assert states(tsq) == {"0": "partitioned", "0:0": "disabled", "0:1": "free"}
    tsq("gpus", "enable", "0:0")
    assert states(tsq)["0:0"] == "free"


def test_disabling_a_card_holds_for_instances_that_it_gets_later(tsq, gpus):
    tsq("gpus", "disable", "0:2")
    assert given_to(tsq, "-G", 1) == nvml.uuid(gpus.middle)
    tsq("gpus", "disable", 0)
    gpus.partition(0, None, "1g.5gb")
    assert states(tsq) == {"0": "disabled", "0:1": "disabled"}


def test_an_instance_is_never_idle_and_its_jobs_figures_are_unknown(tsq, gpus):
    gate = tsq.gate()
    job = tsq.started(tsq.add("-G", 1, "--gpu-idle", "0.01", *gate.argv))
    for size in (1, 2, 3):  # Each takes a scan to show.
        gpus.use(gpus.large, job.pid, size * GIB)
        until(lambda: tsq.job(1).usage["peak_vram"] == size * GIB)  # noqa: B023
    assert {gpu.utilization for gpu in tsq.queue.gpus()} == {None}
    gate.open()
    job = tsq.wait(1)
    assert (job.state, job.usage["energy"]) == ("succeeded", None)
    assert "%" not in tsq("show", 1).stdout


def test_the_canary_tries_each_instance(tsq, gpus, with_cuda):
    gpus.set(gpus.middle, cuMemAlloc_v2=700)
    found = {each["topic"]: each["status"] for each in tsq.json("doctor", "--gpus", status=1)}
    tried = {topic: status for topic, status in found.items() if topic.startswith("CUDA")}
    assert tried == {"CUDA 0:0": "ok", "CUDA 0:2": "ok", "CUDA 0:3": "problem"}


LEASES_TWICE = """
import ctypes, tsq
with tsq.Queue().lease(vram="2G") as (first,):
    assert not ctypes.CDLL("libcuda.so.1").cuInit(0)
with tsq.Queue().lease() as (second,):
    print(first.number, second.number)
"""


def test_a_process_that_has_started_cuda_leases_the_same_instance_again(tsq, gpus, with_cuda):
    printed = subprocess.check_output([sys.executable, "-c", LEASES_TWICE], timeout=60)
    assert printed == b"0:0 0:0\n"
