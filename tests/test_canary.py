"""Cards that NVML calls healthy, and on which CUDA does not work."""

import sys

import pytest

from tests.support import nvml
from tests.support.harness import Tsq, until

pytestmark = pytest.mark.usefixtures("with_cuda")
TRAIN = [
    sys.executable,
    "-S",
    "-c",
    "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) > 0)",
]


def states(tsq):
    return [gpu.state for gpu in tsq.queue.gpus()]


def test_after_a_suspend_each_card_loses_one_job_and_the_queue_resumes_by_itself(
    tsq, make_gpus, inbox
):
    gpus = make_gpus(2, inbox.settings)
    gpus.set(cuInit=999)
    tsq("add", "-G", 1, "--param", "n=1..12", *TRAIN, "{n}")
    until(lambda: states(tsq) == ["quarantined"] * 2)
    reason = tsq.says(12, "GPU 0,1 quarantined: CUDA fails: cuInit gives error 999").reason
    assert "modprobe nvidia_uvm" in reason
    assert "nvidia_uvm" in inbox.expect("is quarantined")
    tsq.kill_daemon()
    tsq("daemon", "start")
    until(lambda: states(tsq) == ["quarantined"] * 2)
    assert tsq.queue.ids(state="failed") == [1, 2]
    gpus.set(cuInit=0)
    assert {job.state for job in tsq.wait("3-12")} == {"succeeded"}


def test_a_resume_is_noticed_before_any_job_is_lost(tsq, make_gpus):
    gpus = make_gpus(1)
    tsq.wait(tsq.add("-G", 1, *TRAIN))
    tsq("daemon", "stop")
    tsq.sql("UPDATE facts SET value = json_set(value, '$.seconds', -3600) WHERE key = 'asleep'")
    gpus.set(cuInit=999)
    assert tsq.says(tsq.add("-G", 1, *TRAIN), "nvidia_uvm").attempt == 0


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"cuCtxSynchronize": 214}, "cuCtxSynchronize gives error 214 ECC"),
        ({"cuCtxSynchronize": 715}, "gives error 715"),
        ({"cuDevicePrimaryCtxRetain": 46}, "DEVICE_UNAVAILABLE"),
        ({"flipped_bits": 4}, "other data than was written"),
        ({"cuMemAlloc_v2": nvml.HANG}, "hangs in cuMemAlloc_v2"),
        ({"cuDevicePrimaryCtxRetain": nvml.CRASH}, "crashes in cuDevicePrimaryCtxRetain"),
    ],
)
def test_one_bad_card_costs_one_job(tsq, make_gpus, fault, said):
    # The limit includes the start of the canary, so only a hang gets a short one.
    gpus = make_gpus(2, "probe_timeout = 5" if nvml.HANG in fault.values() else "")
    gpus.set(0, **fault)
    tsq("add", "-G", 1, "--param", "n=1..5", "--shell", "test $CUDA_VISIBLE_DEVICES = 1 # {n}")
    assert [job.state for job in tsq.wait("1-5")].count("failed") == 1
    assert said in until(lambda: (gpu := tsq.queue.gpus()[0]).since and gpu).reason
    tsq("gpus", "enable", 0)
    until(lambda: states(tsq) == ["free"] * 2)


def test_a_sweep_that_is_broken_on_a_good_card_puts_none_on_hold(tsq, make_gpus):
    make_gpus(2)
    line = "test $CUDA_VISIBLE_DEVICES = 1 && sleep 600 # {n}"
    tsq("add", "-G", 1, "--param", "n=1..8", "--shell", line)
    assert tsq.wait(8).state == "failed"
    until(lambda: states(tsq) == ["free", "leased"])


def test_a_card_that_was_set_aside_is_tried_before_it_comes_back(tsq, make_gpus):
    gpus = make_gpus(1, "recover_after = 0.4")
    gpus.set(0, recovery_action=1, cuInit=100)
    tsq.says(tsq.add("-G", 1, *TRAIN), "asks for a reset")
    gpus.set(0, recovery_action=0)
    assert tsq.says(1, "error 100 NO_DEVICE").attempt == 0
    gpus.set(0, cuInit=0, cuMemAlloc_v2=2)
    until(lambda: (tsq.home / "daemon.log").read_text().count("cannot be tried") >= 2)
    assert tsq.job(1).attempt == 0
    gpus.set(0, cuMemAlloc_v2=0)
    assert tsq.wait(1).state == "succeeded"


def test_the_canary_holds_the_cards_lease(tsq, make_gpus):
    gpus = make_gpus(1)
    gpus.set(cuCtxSynchronize=nvml.HANG)
    tsq.wait(tsq.add("-G", 1, "false"))
    until(lambda: tsq.helpers("tsq-canary"))
    other = Tsq(tsq.directory, tsq.directory / "other")
    other.says(other.add("-G", 1, "true"), "a test of CUDA")
    gpus.set(cuCtxSynchronize=0)
    assert other.wait(1).state == "succeeded"


def test_the_doctor_tries_each_unused_card(tsq, make_gpus):
    gpus = make_gpus(3)
    tsq.started(tsq.add("-G", 1, "sleep", "600"))
    found = {each["topic"]: each for each in tsq.json("doctor", "--gpus")}
    assert [found[f"CUDA {card}"]["status"] for card in range(3)] == ["warning", "ok", "ok"]
    tsq("gpus", "disable", 1)
    gpus.set(1, cuMemsetD32_v2=719)
    gpus.set(2, recovery_action=1)
    shown = tsq("doctor", "--gpus", status=1).stdout
    for text in (
        "cuMemsetD32_v2 gives error 719",
        nvml.uuid(1),
        "CUDA 13.0",
        "Python 3.",
        "CUDA 2    CUDA works",
    ):
        assert text in shown
