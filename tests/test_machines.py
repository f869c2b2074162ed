"""The cards and hosts that people really have."""

import os
import resource
import subprocess

import psutil
import pytest

from tests.support import nvml
from tests.support.harness import Tsq, until
from tests.support.machines import BOTH, DESKTOP, MACHINES
from tests.support.nvml import GIB


@pytest.mark.parametrize("name", MACHINES)
def test_the_main_job_runs_on_each_machine(tsq, make_gpus, name):
    machine = MACHINES[name]
    machine.build(make_gpus)
    tsq.settings("")
    assert [gpu["state"] for gpu in tsq.json("gpus")] == ["free"] * machine.cards
    nearly = f"{int(machine.label[:-1]) - 0.5}G"
    for want in (["-G", 1], ["--vram", machine.label], ["--vram", nearly], ["--vram", "2G"]):
        job = tsq.wait(tsq.add(*want, "printenv", "CUDA_VISIBLE_DEVICES"))
        assert (job.state, tsq.log(job.id)) == ("succeeded", "0\n")
    if machine.total:
        more = f"{int(machine.label[:-1]) + 1}G"
        assert "fits on 0" in tsq.refuses("add", "--vram", more, "true")


def test_a_job_that_wants_the_label_has_the_card_to_itself(tsq, make_gpus):
    MACHINES["H100"].build(make_gpus)
    other = Tsq(tsq.directory, tsq.directory / "other")
    tsq.started(tsq.add("--vram", "80G", *tsq.gate().argv))
    tsq.says(tsq.add("--vram", "1M", "true"), "job 1")
    other.says(other.add("--vram", "1M", "true"), "leased by")
    assert tsq.queue.gpus()[0].reason is None


def test_a_trainer_counts_beside_a_desktop(tsq, make_gpus):
    gpus = make_gpus(3)
    for kind in BOTH:
        gpus.use(0, DESKTOP, 3 * GIB, kind)
        gpus.use(1, subprocess.Popen(["python", "-c", "input()"], stdin=-1).pid, GIB / 2, kind)
    gpus.set(2, wsl=1, hidden=20 * GIB)
    assert [gpu.state for gpu in tsq.queue.gpus()] == ["busy"] * 3


def test_a_jetson_answers_to_its_uuid(tsq, make_gpus):
    MACHINES["Jetson"].build(make_gpus)
    tsq("gpus", "disable", tsq.queue.gpus()[0].uuid)
    assert tsq.queue.gpus()[0].state == "disabled"


def test_each_fault_is_named_with_a_mend_that_works(tsq, make_gpus):
    gpus, gate = make_gpus(3), tsq.gate()
    tsq.settings("[gpu]\npoll = 600")
    tsq.started(tsq.add("-G", 3, *gate.argv))
    gpus.event(0, 119)
    gpus.event(0, 0, nvml.GPU_UNAVAILABLE)
    gpus.set(1, remap_failed=1)
    gpus.set(2, processes_error=999)
    found = {each["topic"]: each for each in tsq.json("doctor", status=1)}
    assert [(found[f"GPU {card}"]["detail"], found[f"GPU {card}"]["mend"]) for card in (0, 1)] == [
        (
            "quarantined: it reported Xid 119",
            "reset it with nvidia-smi --gpu-reset, then run tsq gpus enable 0",
        ),
        (
            "quarantined: it failed to remap a row of its memory",
            "no reset or reboot clears that, so have the card replaced",
        ),
    ]
    assert [tsq.queue.gpus()[2].state for _ in range(3)] == ["unknown"] * 3
    gate.open()
    assert tsq.wait(1).state == "succeeded"


def test_a_failed_remap_stays_overruled(tsq, make_gpus):
    make_gpus(1).set(0, remap_failed=1)
    assert tsq.queue.gpus()[0].state == "quarantined"
    tsq("gpus", "enable", 0)
    tsq("daemon", "restart")
    assert tsq.wait(tsq.add("-G", 1, "true")).state == "succeeded"
    assert tsq.queue.gpus()[0].state == "free"


@pytest.mark.parametrize(("kind", "is_a_card"), [("0x030200", True), ("0x040300", False)])
def test_a_drivers_library_without_a_card_is_no_reason_to_wait(
    tsq, make_gpus, needs, kind, is_a_card
):
    """The classes are PCI's for a 3D controller and for audio."""
    needs("unshare", root=True)
    make_gpus(0).set(init_error=9)
    line = f"""mount -t tmpfs none /sys/bus; mkdir -p /sys/bus/pci/devices/0000:01:00.0
    cd /sys/bus/pci/devices/*; echo 0x10de > vendor; echo {kind} > class; tsq daemon start"""
    subprocess.run(["unshare", "--mount", "sh", "-ec", line], check=True)
    said = tsq("add", "-G", 1, "true", status=0 if is_a_card else 1).stderr
    assert ("the job will wait" if is_a_card else "there is no NVIDIA card; use -G 0") in said
    tsq("doctor", status=1 if is_a_card else 0)


def test_a_host_with_only_amd_cards_hides_none_from_its_jobs(tsq, needs):
    needs("unshare", root=True)
    line = "mount -t tmpfs none /sys/class; mkdir /sys/class/kfd; tsq daemon start"
    subprocess.run(["unshare", "--mount", "sh", "-ec", line], check=True)
    for inherited in (None, "1"):
        job = tsq.shell("echo ${CUDA_VISIBLE_DEVICES-all}", env={"CUDA_VISIBLE_DEVICES": inherited})
        assert tsq.log(tsq.wait(job).id) == f"{inherited or 'all'}\n"


@pytest.mark.parametrize("is_sticky", [True, False])
def test_systemd_tmpfiles_spares_a_lease(tsq, make_gpus, needs, is_sticky):
    needs("systemd-tmpfiles")
    make_gpus(1)
    lease, gate = tsq.directory / "leases" / nvml.uuid(0), tsq.gate()
    tsq.started(tsq.add("-G", 1, *gate.argv))
    if is_sticky:
        gate.open()
        tsq.wait(1)
    else:
        lease.chmod(0o666)  # As another user's older tsq leaves it.
    (tsq.directory / "leases/stray").touch()
    rule = f"d {tsq.directory} - - - m:1d\n"
    for path in (lease, lease.with_name("stray"), tsq.directory / "nvml"):
        os.utime(path, (0, 0))
    tsq("daemon", "stop")
    subprocess.run(["systemd-tmpfiles", "--clean", "-"], input=rule, text=True, check=True)
    assert (lease.exists(), (tsq.directory / "nvml").exists()) == (True, False)


def test_the_starters_soft_limits_bind_no_later_job(tsq):
    def as_starter():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
        psutil.Process().ionice(psutil.IOPRIO_CLASS_IDLE)

    tsq("daemon", "start", preexec_fn=as_starter)
    assert tsq("add", "head", "-c", "2000000", "/dev/zero").stderr == ""
    assert len(tsq.log(tsq.wait(1).id)) == 2_000_000
    assert psutil.Process(tsq.daemon).ionice().ioclass != psutil.IOPRIO_CLASS_IDLE


def test_add_says_what_the_daemon_could_not_shed(tsq):
    tsq("daemon", "start")
    os.setpriority(os.PRIO_PROCESS, tsq.daemon, 19)
    subprocess.run(["prlimit", f"--pid={tsq.daemon}", f"--as={8 * GIB}"], check=True)
    said = tsq("add", "true").stderr
    assert f"inherit niceness 19, a hard RLIMIT_AS of {8 * GIB} from the daemon; run" in said
    until(lambda: tsq.job(1).finished)
    tsq("daemon", "restart")
    assert tsq("add", "true").stderr == ""


def test_add_warns_of_a_launcher_that_would_ignore_its_cards(tsq, make_gpus):
    make_gpus(2, "[defaults]\ngpus = 2")
    words = ["--hold", "--param", "n=2,4", "--shell", "torchrun --nproc-per-node {n} train.py"]
    assert "starts 4 processes and the job gets 2 GPUs" in tsq("add", *words).stderr
