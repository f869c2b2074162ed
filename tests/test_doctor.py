"""`tsq doctor`, and the daemon's own log."""

import os
import signal
import subprocess

from tests.support.harness import until


def findings(tsq, status, **options):
    checks = tsq.json("doctor", status=status, **options)
    assert all(check["mend"] for check in checks if check["status"] != "ok")
    return {check["topic"]: check["detail"] for check in checks if check["status"] != "ok"}


def test_a_healthy_machine_passes_every_check(tsq, make_gpus):
    make_gpus(2)
    topics = [check["topic"] for check in tsq.json("doctor") if check["status"] == "ok"]
    assert {"settings", "index", "daemon", "NVML", "GPU 0", "GPU 1", "leases"} <= set(topics)


def test_each_problem_comes_with_its_mend(tsq, make_gpus):
    make_gpus(1).set(init_error=18)
    tsq.settings("[gpu]\npol = 1")
    (tsq.directory / "leases").touch()
    found = findings(tsq, 1)
    assert "pol is not a setting" in found["settings"]
    assert "the driver was upgraded" in found["NVML"]
    assert "Not a directory" in found["leases"]
    os.kill(tsq.daemon, signal.SIGSTOP)
    assert "is hung" in findings(tsq, 1)["daemon"]


def test_a_queue_on_a_network_filesystem_is_pointed_out(tsq):
    # No test can mount NFS, so this process is shown a mount table that has one.
    source = f"""
import collections, psutil, sys
Mount = collections.namedtuple("Mount", "mountpoint fstype opts", defaults=["rw"])
psutil.disk_partitions = lambda all: [Mount("/", "ext4"), Mount({str(tsq.home)!r}, "nfs4")]
from tsq.cli.main import main
sys.exit(main())"""
    report = subprocess.check_output(["python", "-c", source, "doctor"], text=True)
    assert "network filesystem (nfs4)" in report


def test_the_daemons_log_is_rotated(tsq):
    tsq("daemon", "start")
    tsq("daemon", "stop")
    (tsq.home / "daemon.log").write_bytes(b"x" * (1 << 20))
    tsq.wait(tsq.add("true"))
    until(lambda: "job 1 succeeded" in (tsq.home / "daemon.log").read_text())
    assert (
        (tsq.home / "daemon.log").stat().st_size < 1000 < (tsq.home / "daemon.log.1").stat().st_size
    )
