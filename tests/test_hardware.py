"""For a machine with a real NVIDIA GPU that nobody else is using. Skipped anywhere else."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.harness import until

# Holds 512 MiB through the driver's own API, so that no framework is needed.
CUDA_PROGRAM = """
import ctypes, sys, time, uuid
cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
name = ctypes.create_string_buffer(16)
assert not (cuda.cuInit(0) or cuda.cuDeviceGetUuid(name, 0))
assert not cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0)
assert not cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(512 << 20))
print(f"GPU-{uuid.UUID(bytes=name.raw)}")
time.sleep(600)
"""
LIBRARY_PATH = os.environ.get("LD_LIBRARY_PATH", "")


@pytest.fixture
def real_uuids(tsq, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", LIBRARY_PATH)
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    if (
        not shutil.which(query[0])
        or (listed := subprocess.run(query, capture_output=True)).returncode
    ):
        pytest.skip("needs an NVIDIA GPU")
    return listed.stdout.decode().split()


pytestmark = pytest.mark.xdist_group("hardware")


def test_the_cards_are_those_that_nvidia_smi_lists(tsq, real_uuids):
    gpus = until(lambda: [gpu for gpu in tsq.queue.gpus() if gpu.state != "unknown"])
    gpus = [gpu for gpu in gpus if gpu.instance is None]
    assert [gpu.uuid for gpu in gpus] == real_uuids
    assert {gpu.state for gpu in gpus} <= {"free", "busy", "partitioned"}


@pytest.mark.parametrize("export", ["index", "uuid"])
def test_cuda_opens_the_leased_card_and_a_kill_frees_it(tsq, real_uuids, export):
    tsq.settings(f"[gpu]\nexport = '{export}'")
    tsq.prints(tsq.python(CUDA_PROGRAM, "-G", "1"), "GPU-")
    job = tsq.job(1)
    assert tsq.log(1).split() == job.gpu_uuids
    assert tsq.queue.gpus()[job.gpus[0]].jobs == [1]
    tsq("kill", 1)
    until(lambda: tsq.queue.gpus()[job.gpus[0]].state == "free")


def test_each_mig_instance_takes_a_job(tsq, real_uuids):
    instances = [gpu for gpu in tsq.queue.gpus() if gpu.instance is not None]
    if not instances:
        pytest.skip("needs a card in MIG mode")
    for number, instance in enumerate(instances, 1):
        tsq.prints(tsq.python(CUDA_PROGRAM, "-G", 1, "--gpu-ids", instance.number), "GPU-")
        until(lambda: (tsq.job(number).usage["peak_vram"] or 0) >= 512 << 20)  # noqa: B023
        assert tsq.job(number).gpu_uuids == [instance.uuid]


def test_the_doctor_finds_that_cuda_works(tsq, real_uuids):
    assert "CUDA works" in tsq("doctor", "--gpus").stdout


def test_a_real_process_has_a_peak_and_energy(tsq, real_uuids):
    tsq.python(CUDA_PROGRAM, "--vram", "auto")
    until(lambda: (tsq.job(1).usage["peak_vram"] or 0) >= 512 << 20)
    until(lambda: tsq.job(1).usage["energy"] != 0)


LEASES = """
import ctypes, tsq, time
cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
queue = tsq.Queue()
with queue.lease() as first:
    assert not (cuda.cuInit(0) or cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0))
    assert not cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(2 << 30))
while queue.gpus()[first[0].index].state != "busy":
    time.sleep(0.1)
with queue.lease() as second:
    print(first[0].uuid == second[0].uuid)
"""


def test_a_process_that_still_has_memory_on_a_card_can_lease_it_again(tsq, real_uuids):
    assert subprocess.check_output([sys.executable, "-c", LEASES], timeout=60) == b"True\n"
