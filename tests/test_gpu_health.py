"""A bad GPU costs that GPU. All of this goes through the real binding."""

import os
import shutil

import psutil
import pytest

from tests.conftest import QUICK_GPU_SETTINGS
from tests.support import nvml
from tests.support.harness import alive, until
from tsq.linux.machine import lacks_an_nvidia_card

SHOW_CARDS = "echo $CUDA_VISIBLE_DEVICES"


def states(tsq):
    return [gpu.state for gpu in tsq.queue.gpus()]


def fresh_probe(tsq):
    """Errors at init reach only a new process."""
    tsq.queue.enable_gpu(0)


def expect_hang(tsq, fault):
    """Shortens the limit on NVML if the fault is a hang. That limit includes a probe's start."""
    if nvml.HANG in fault.values():
        tsq.settings(f"{QUICK_GPU_SETTINGS}probe_timeout = 2")


class Busy:
    """Two cards, a job running on each, and a third queued."""

    def __init__(self, tsq, make_gpus, settings=""):
        self.tsq, self.gpus, self.gate = tsq, make_gpus(2, settings), tsq.gate()
        for card in (0, 1):
            tsq.started(tsq.add("--gpu-ids", card, *self.gate.argv))
        self.queued = tsq.shell(SHOW_CARDS, "-G", "1")
        self.daemon = tsq.daemon

    def finish(self, expected):
        assert self.tsq.wait(self.tsq.add("true")).state == "succeeded"
        self.gate.open()
        assert [self.tsq.wait(job).state for job in (1, 2, 3)] == expected
        assert self.tsq.daemon == self.daemon


@pytest.mark.parametrize(
    ("fault", "state"),
    [
        *(({"error": code}, "lost") for code in (6, 15, 28, 999)),
        ({"memory_error": 15}, "lost"),
        *(({"error": code}, "quarantined") for code in (8, 11, 16)),
        *(({"error": code}, "unknown") for code in (1, 2, 4)),
        ({"memory_error": 4}, "unknown"),
        ({"processes_error": 10}, "unknown"),
        ({"recovery_action": 1}, "quarantined"),
        ({"remap_failed": 1}, "quarantined"),
        ({"remap_error": 3, "pages_pending": 1}, "quarantined"),
        ({"memory_error": nvml.HANG}, "unknown"),
        ({"error": nvml.CRASH}, "unknown"),
    ],
    ids=str,
)
def test_a_fault_on_one_card_costs_only_that_card(tsq, make_gpus, fault, state):
    busy = Busy(tsq, make_gpus)
    expect_hang(tsq, fault)
    busy.gpus.set(0, **fault)
    until(lambda: states(tsq) == [state, "leased"])
    tsq.says(busy.queued, f"GPU 0 {state}: ")
    if state == "lost":
        assert tsq.wait(1).cause == "gpu_lost"
    busy.finish(["failed" if state == "lost" else "succeeded", "succeeded", "succeeded"])
    assert tsq.log(busy.queued) == nvml.uuid(1) + "\n"


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ({"init_error": 9}, "NVIDIA card" if lacks_an_nvidia_card() else "Driver Not Loaded"),
        ({"init_error": 12}, "no NVIDIA driver"),
        ({"init_error": 18}, "the driver was upgraded"),
        ({"init_error": 999}, "in a container"),
        ({"count_error": 1}, "Uninitialized"),
        ({"count_error": nvml.HANG}, "NVML hangs"),
        ({"init_error": nvml.CRASH}, "NVML crashed (SIGSEGV)"),
    ],
    ids=str,
)
def test_when_nvml_fails_gpu_jobs_wait_and_then_resume(tsq, make_gpus, fault, text):
    busy = Busy(tsq, make_gpus)
    expect_hang(tsq, fault)
    busy.gpus.set(**fault)
    fresh_probe(tsq)
    tsq.says(busy.queued, text)
    assert states(tsq) == ["unknown", "unknown"]
    busy.gate.open()
    assert [tsq.wait(job).state for job in (1, 2, tsq.add("true"))] == ["succeeded"] * 3
    assert tsq.job(busy.queued).state == "queued"
    busy.gpus.set(**dict.fromkeys(fault, 0))
    tsq.settings(QUICK_GPU_SETTINGS)
    busy.finish(["succeeded"] * 3)


@pytest.mark.parametrize(
    "quirk",
    [
        {"memory_error": 3},  # Unified memory.
        {"total": 0, "reserved": 0},
        {"processes_error": 3, "utilization_error": 3, "garbled_name": 1},  # WSL2.
        {f"{call}_error": 3 for call in ("memory", "processes", "mig", "field", "events", "remap")},
        {"memory_v2_error": 25, "field_error": 13},
        {"remap_pending": 1, "recovery_action": 3},
    ],
    ids=str,
)
def test_a_reading_that_is_absent_is_no_fault(tsq, make_gpus, quirk):
    busy = Busy(tsq, make_gpus)
    busy.gpus.set(0, **quirk)
    assert states(tsq) == ["leased", "leased"]
    busy.finish(["succeeded"] * 3)
    assert tsq.wait(tsq.shell(SHOW_CARDS, "--gpu-ids", "0", "--vram", "1G")).state == "succeeded"
    assert tsq.log(5) == "0\n"


def test_an_old_driver_and_a_growing_process_list_still_show_who_is_there(tsq, make_gpus):
    gpus = make_gpus(2)
    gpus.use(0, os.getpid(), nvml.GIB)
    gpus.set(0, list_grows=2)
    old = nvml.build(tsq.directory / "old", "-DOLD_DRIVER")
    tsq("daemon", "start", env={"LD_LIBRARY_PATH": str(old)})
    assert states(tsq) == ["busy", "free"]


def test_a_library_replaced_on_disk_is_loaded_afresh(tsq, make_gpus, fake_library, monkeypatch):
    own = shutil.copytree(fake_library, tsq.directory / "driver")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(own))
    busy = Busy(tsq, make_gpus)
    busy.gpus.set(init_error=18)
    shutil.copy(own / nvml.LIBRARY, own / "new")
    (own / "new").rename(own / nvml.LIBRARY)
    tsq.says(busy.queued, "the driver was upgraded")


def test_only_fatal_xids_set_a_card_aside_and_that_survives_a_restart(tsq, make_gpus):
    busy = Busy(tsq, make_gpus, "recover_after = 0.2")
    for xid in (13, 31, 43, 94, 109):
        busy.gpus.event(0, xid)
    busy.gpus.event(1, 48)
    until(lambda: states(tsq) == ["leased", "quarantined"])
    until(lambda: "GPU 0: Xid 109" in tsq("show", 1).stdout)
    busy.finish(["succeeded"] * 3)
    tsq("daemon", "restart")
    card = tsq.queue.gpus()[1]
    assert (card.reason, bool(card.since)) == ("it reported Xid 48; run tsq gpus enable 1", True)
    assert "GPU 1" in tsq("doctor", status=1).stdout
    tsq("gpus", "enable", 1)
    until(lambda: states(tsq) == ["free", "free"])


@pytest.mark.parametrize("event", [(79, nvml.XID), (0, nvml.GPU_UNAVAILABLE)])
def test_a_loss_that_is_not_confirmed_ends_no_job(tsq, make_gpus, event):
    busy = Busy(tsq, make_gpus)
    busy.gpus.event(0, *event)
    until(lambda: states(tsq) == ["lost", "leased"])
    assert states(tsq) == ["lost", "leased"]
    busy.finish(["succeeded"] * 3)


def test_a_lost_card_comes_back_unless_it_keeps_failing(tsq, make_gpus):
    gpus = make_gpus(1, "recover_after = 0.2")
    assert states(tsq) == ["free"]
    for after in ("free", "free", "quarantined"):
        gpus.set(0, error=15)
        until(lambda: states(tsq) == ["lost"])
        gpus.set(0, error=0)
        until(lambda after=after: states(tsq) == [after])
    job = tsq.says(tsq.add("-G", "1", "true"), "run tsq gpus enable 0")
    tsq("gpus", "enable", nvml.uuid(0))
    assert tsq.wait(job.id).state == "succeeded"


def test_cards_are_known_by_uuid_when_indices_shift(tsq, make_gpus):
    gpus, gate = make_gpus(3), tsq.gate()
    tsq("gpus", "disable", 2)
    kept = tsq.started(tsq.add("--gpu-ids", "1", *gate.argv))
    gpus.remove(0)
    until(lambda: states(tsq) == ["leased", "disabled", "lost"])
    queued = tsq.says(tsq.shell(SHOW_CARDS, "-G", "1"), "GPU 1 disabled")
    gate.open()
    assert (tsq.wait(kept.id).state, tsq.wait(queued.id).gpus) == ("succeeded", [0])
    assert tsq.log(queued.id) == nvml.uuid(1) + "\n"
    tsq("gpus", "enable", nvml.uuid(0))
    until(lambda: states(tsq) == ["free", "disabled"])


def test_a_card_that_was_dead_from_the_start_is_listed(tsq, make_gpus):
    make_gpus(2).set(0, error=999)
    assert tsq.wait(tsq.add("-G", "1", "true")).gpus == [1]
    assert [(gpu.uuid, gpu.state) for gpu in tsq.queue.gpus()][:1] == [(None, "lost")]


def test_probes_stuck_in_the_driver_do_not_pile_up(tsq, make_gpus):
    busy = Busy(tsq, make_gpus)
    busy.gpus.set(count_error=nvml.HANG_UNKILLABLY)
    tsq.settings("[gpu]\npoll = 0.1\nprobe_timeout = 1")
    tsq.says(busy.queued, "3 earlier ones are stuck")
    assert len(tsq.helpers("tsq-probe")) == 3
    tsq.settings("[gpu]\npoll = 0.1")
    busy.gpus.set(count_error=0)
    busy.finish(["succeeded"] * 3)


def test_the_probe_lets_go_when_idle_and_dies_with_the_daemon(tsq, make_gpus):
    gpus, gate = make_gpus(1), tsq.gate()
    tsq.started(tsq.add("-G", "1", *gate.argv))
    assert tsq.helpers("tsq-probe")
    gate.open()
    until(lambda: not tsq.helpers("tsq-probe"))
    gpus.set(count_error=nvml.HANG)
    tsq.add("-G", "1", "true")
    (probe,) = until(lambda: tsq.helpers("tsq-probe"))
    assert "nvidia" not in str(psutil.Process(tsq.daemon).memory_maps())
    tsq.kill_daemon()
    until(lambda: not alive(probe.pid))


def test_without_a_driver_cpu_jobs_run_and_gpu_jobs_are_refused(tsq):
    assert tsq("add", "true").stderr == ""
    assert tsq.wait(1).state == "succeeded"
    assert "no NVIDIA driver" in tsq.refuses("add", "-G", "1", "true")
    assert tsq.json("gpus") == []


def test_jobs_that_fail_on_one_card_while_others_work_put_it_on_hold(tsq, make_gpus):
    make_gpus(2)
    first, failures, gate = tsq.gate(), tsq.gate(), tsq.gate()
    line = f"case $CUDA_VISIBLE_DEVICES,{{n}} in 1,*) {failures.line}; exit 1;; "
    line += f"0,1) {first.line};; *) {gate.line};; esac"
    tsq("add", "-G", "1", "--param", "n=1..20", "--shell", line)
    # Card 0 has proved itself before any job fails, however long the failures take.
    tsq.started(2)
    first.open()
    tsq.started(3)
    failures.open()
    tsq.says(20, "GPU 1 quarantined: 3 jobs in a row failed quickly on this card")
    tsq("daemon", "restart")
    gate.open()
    assert [job.state for job in tsq.wait("1-20")].count("failed") == 3
    tsq("gpus", "enable", 1)
    until(lambda: states(tsq) == ["free", "free"])


def test_jobs_that_fail_after_a_fault_put_every_card_on_hold(tsq, make_gpus):
    make_gpus(2).set(0, error=15)
    until(lambda: states(tsq) == ["lost", "free"])
    line = "echo RuntimeError: CUDA unknown error {n}; exit 1"
    tsq("add", "-G", "1", "--param", "n=1..20", "--shell", line)
    tsq.says(20, "failed quickly after a GPU fault")
    assert len(tsq.queue.ids(state="failed")) == 3


def test_a_users_broken_sweep_quarantines_nothing(tsq, make_gpus):
    make_gpus(3)
    tsq.started(tsq.add("-G", "1", *tsq.gate().argv))
    tsq("add", "-G", "1", "--param", "n=1..12", "--shell", "exit {n}")
    tsq("wait", "2-13", status=1)
    until(lambda: states(tsq) == ["leased", "free", "free"])


@pytest.mark.parametrize("another_waits", [True, False])
def test_the_xid_that_a_job_died_of_is_not_missed(tsq, make_gpus, another_waits):
    gpus, gate = make_gpus(1), tsq.gate()
    tsq.settings("[gpu]\npoll = 600")
    tsq.started(tsq.shell(f"{gate.line}; exit 1", "-G", "1"))
    if another_waits:
        tsq.says(tsq.add("-G", "1", "true"), "waits for a GPU")
    assert states(tsq) == ["leased"]
    gpus.event(0, 48)
    gate.open()
    tsq.wait(1)
    until(lambda: "Xid 48" in str(tsq.sql("SELECT value FROM facts WHERE key = 'cards'")))
    assert tsq.queue.ids(state=["running", "succeeded"]) == []


def test_one_card_that_hangs_for_good_never_takes_the_last_probe(tsq, make_gpus):
    gpus = make_gpus(2)
    assert states(tsq) == ["free", "free"]
    tsq.settings(f"{QUICK_GPU_SETTINGS}probe_timeout = 1.5")
    gpus.set(1, error=nvml.HANG_UNKILLABLY)
    for _ in range(4):
        tsq.queue.enable_gpu(1)
        assert tsq.wait(tsq.add("-G", "1", "false")).gpus == [0]
        tsq.queue.enable_gpu(0)
    assert tsq.wait(tsq.add("-G", "1", "true")).gpus == [0]


def test_a_card_that_this_user_may_not_open_is_left_out(tsq, make_gpus):
    make_gpus(2).set(0, error=4)
    assert [gpu.index for gpu in tsq.queue.gpus()] == [1]
    assert "this machine has 1" in tsq.refuses("add", "-G", "2", "true")


def test_a_passing_glitch_is_not_blamed_for_a_later_failure(tsq, make_gpus):
    gpus, gate = make_gpus(1), tsq.gate()
    tsq.started(tsq.shell(f"{gate.line}; exit 1", "-G", "1"))
    gpus.event(0, 79)
    until(lambda: "healthy_since" in str(tsq.sql("SELECT value FROM facts WHERE key = 'cards'")))
    gate.open()
    assert (tsq.wait(1).state, tsq.job(1).cause) == ("failed", None)
