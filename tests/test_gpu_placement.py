"""Who gets which card."""

import getpass
import os

import psutil
import pytest

from tests.support import nvml
from tests.support.harness import Tsq, until
from tests.support.nvml import GIB

SHOW_CARDS = "echo $CUDA_VISIBLE_DEVICES"
NO_SUCH_PID = 2**22 + 1


def test_what_makes_a_card_busy(tsq, make_gpus):
    gpus, me = make_gpus(8), os.getpid()
    gpus.use(0, me, 257 << 20)
    gpus.use(1, me, 256 << 20)
    gpus.use(2, NO_SUCH_PID, nvml.UNKNOWN_AMOUNT)
    gpus.set(3, hidden=3 * GIB)
    gpus.use(4, me, 3 * GIB, "Graphics")
    gpus.use(5, me, 1 << 20)
    gpus.set(5, compute_mode=3)
    gpus.set(6, compute_mode=2)
    gpus.set(7, mig=1, memory_error=4)
    found = tsq.json("gpus")
    expected = ["busy", "free", "busy", "busy", "free", "busy", "disabled", "partitioned"]
    assert [gpu["state"] for gpu in found] == expected
    assert (
        found[0]["reason"] == f"used by pid {me} ({getpass.getuser()}, {psutil.Process().name()})"
    )
    assert "MIG" in found[7]["reason"]
    assert "█░░░░░░░░░ 3.0/24G" in tsq("gpus").stdout
    tsq.settings(f"[gpu]\nbusy_unexplained = 0.2\nignore = ['{psutil.Process().name()}']")
    assert [gpu.state for gpu in tsq.queue.gpus()][:4] == ["free", "free", "busy", "free"]


def test_a_card_taken_a_moment_ago_is_not_given_away(tsq, make_gpus):
    gpus = make_gpus(1)
    tsq.settings("[gpu]\npoll = 600")
    assert tsq.queue.gpus()[0].state == "free"
    gpus.use(0, os.getpid(), GIB)
    tsq.says(tsq.add("-G", "1", "true"), f"GPU 0 used by pid {os.getpid()}")
    gpus.clear(0)
    tsq("gpus")
    assert tsq.wait(1).state == "succeeded"


def test_add_says_when_a_job_gets_no_gpu(tsq, make_gpus):
    make_gpus(1)
    tsq("gpus")
    assert "gets no GPU" in tsq("add", "true").stderr
    assert tsq("add", "-G", "0", "true").stderr == ""


def test_the_submitters_visible_devices_limit_the_choice_unless_tsq_set_them(tsq, make_gpus):
    make_gpus(3)
    only_two = {"CUDA_VISIBLE_DEVICES": "2"}
    assert tsq.wait(tsq.add("-G", "1", "true", env=only_two)).gpus == [2]
    assert tsq.wait(tsq.add("true", env=only_two)).gpus == []
    assert "CUDA_VISIBLE_DEVICES leaves 1" in tsq.refuses("add", "-G", "2", "true", env=only_two)
    tsq.wait(tsq.shell("tsq add -G 3 true"))
    assert tsq.wait(4).gpus == [0, 1, 2]


@pytest.mark.parametrize(
    ("setting", "card", "expected"),
    [
        ("", {}, "0"),
        ("export = 'uuid'", {}, nvml.uuid(0)),
        ("", {"bus": 0}, nvml.uuid(0)),
        ("", {"mig": 1}, nvml.uuid(0)),
        ("export = 'index'", {"bus": 0}, "0"),
    ],
)
def test_indices_are_exported_only_while_they_can_be_trusted(
    tsq, make_gpus, setting, card, expected
):
    make_gpus(2, setting).set(1, **card)
    assert tsq.wait(tsq.shell(SHOW_CARDS, "-G", "1")).gpus == [0]
    assert tsq.log(1) == expected + "\n"


def test_allow_and_max_keep_manners(tsq, make_gpus):
    make_gpus(4, "allow = [3, 1, 2]\nmax = 2")
    gate = tsq.gate()
    assert [tsq.started(tsq.add("-G", "1", *gate.argv)).gpus for _ in range(2)] == [[3], [1]]
    tsq.says(tsq.add("-G", "1", "true"), "[gpu] max")
    assert "[gpu] max is 2" in tsq.refuses("add", "-G", "3", "true")
    tsq.settings("[gpu]\npoll = 0.1\nallow = 'oops'")
    tsq.says(3, "[gpu] allow: 'oops'")
    tsq.settings("[gpu]\nallow = [2]")
    assert tsq.wait(3).gpus == [2]


def test_shared_jobs_go_best_fit_first_and_count_for_the_larger_of_declared_and_used(
    tsq, make_gpus
):
    gpus, gate = make_gpus(2), tsq.gate()
    gpus.use(1, os.getpid(), 10 * GIB)
    first = tsq.started(tsq.add("--vram", "8G", *gate.argv))
    second = tsq.started(tsq.add("--vram", "8G", *gate.argv))
    assert (first.gpus, second.gpus) == ([1], [0])
    gpus.use(0, second.pid, 20 * GIB)
    tsq.says(second.id, "uses 20G, over its --vram 8G")
    third = tsq.says(tsq.add("--vram", "8G", *gate.argv), "waits for room on a GPU")
    tsq.says(tsq.add("-G", "1", "true"), "waits for a GPU")
    gpus.use(0, second.pid, GIB)
    assert tsq.started(third.id).gpus == [0]
    assert [gpu.jobs for gpu in tsq.queue.gpus()] == [[2, 3], [1]]


def test_a_card_in_exclusive_mode_is_never_shared(tsq, make_gpus):
    make_gpus(1).set(0, compute_mode=3)
    tsq.started(tsq.add("--vram", "1G", *tsq.gate().argv))
    tsq.says(tsq.add("--vram", "1G", "true"), "job 1")


def test_leases_add_up_across_queues_and_outlast_their_daemon(tsq, make_gpus):
    make_gpus(1)
    other, gate = Tsq(tsq.directory, tsq.directory / "other"), tsq.gate()
    tsq.started(tsq.add("--vram", "14G", *gate.argv))
    tsq("daemon", "stop")
    other.says(other.add("-G", "1", "true"), f"leased by {getpass.getuser()} (job 1)")
    other.says(other.add("--vram", "12G", "true"), "has only 9.8G to spare")
    assert other.wait(other.add("--vram", "9G", "true")).state == "succeeded"
    gate.open()
    other("wait", "1-2")


@pytest.mark.parametrize("trap", ["symlink", "hard link", "fifo", "directory", "linked directory"])
def test_what_others_leave_in_the_lease_directory_redirects_nothing(tsq, make_gpus, trap):
    make_gpus(2)
    leases, victim = tsq.directory / "leases", tsq.directory / "victim"
    victim.mkdir()
    (victim / "file").write_text("precious")
    if trap == "linked directory":
        leases.symlink_to(victim)
    else:
        leases.mkdir()
        {
            "symlink": lambda path: path.symlink_to(victim / "new"),
            "hard link": lambda path: path.hardlink_to(victim / "file"),
            "fifo": os.mkfifo,
            "directory": os.mkdir,
        }[trap](leases / nvml.uuid(0))
        assert tsq.wait(tsq.add("-G", "1", "true")).gpus == [1]
    tsq.says(tsq.add("--gpu-ids", "0", "true"), "is unusable")
    assert {path.name: path.read_text() for path in victim.iterdir()} == {"file": "precious"}


def test_cards_are_kept_for_a_wide_job_once_it_has_waited(tsq, make_gpus):
    make_gpus(2)
    gate = tsq.gate()
    tsq.started(tsq.add("-G", "1", "--timeout", "1h", *gate.argv))
    wide = tsq.says(tsq.add("-G", "2", "true"), "needs 2 GPUs, 1 free")
    assert tsq.wait(tsq.add("-G", "1", "true")).state == "succeeded"
    tsq.settings("[gpu]\npoll = 0.1\nreserve_after = 0")
    unbounded = tsq.says(tsq.add("-G", "1", "true"), f"GPU 1 kept for job {wide.id}")
    assert tsq.wait(tsq.add("-G", "1", "--timeout", "10m", "true")).state == "succeeded"
    gate.open()
    assert tsq.wait(wide.id).ended_at <= tsq.wait(unbounded.id).started_at


def test_gpu_use_is_measured_and_waste_is_noted(tsq, make_gpus):
    gpus, gate = make_gpus(2, "idle_after = 0.3"), tsq.gate()
    gpus.set(0, utilization=80)
    job = tsq.started(tsq.add("-G", "1", *gate.argv))
    worker = until(lambda: psutil.Process(job.pid))
    gpus.use(0, worker.pid, 5 * GIB)
    until(lambda: tsq.job(1).usage["peak_vram"] == 5 * GIB)
    assert tsq.job(1).usage["mean_gpu_util"] == 80
    gpus.use(0, worker.pid, GIB)
    gpus.set(0, utilization=0)
    tsq.says(1, "its GPUs have been idle for")
    gpus.use(1, worker.pid, GIB)
    tsq.says(1, "uses GPU 1, which it was not given")
    gate.open()
    assert tsq.wait(1).state == "succeeded"
    assert tsq.job(1).usage["peak_vram"] == 5 * GIB
    assert 0 < tsq.job(1).usage["mean_gpu_util"] < 80


def test_memory_that_is_taken_is_never_promised_again(tsq, make_gpus):
    gpus, gate = make_gpus(1), tsq.gate()
    gpus.set(0, hidden=2 * GIB)
    tsq("add", "--vram", "12G", "--param", "n=1,2", *gate.argv, "{n}")
    tsq.says(2, "waits for room")
    # The owner's process outside tsq is no part of the owner's lease.
    gpus.use(0, os.getpid(), 8 * GIB)
    other = Tsq(tsq.directory, tsq.directory / "other")
    other.says(other.add("--vram", "5G", "true"), "has only 1.8G to spare")
