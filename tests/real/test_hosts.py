"""Hosts that differ from today's Debian: a sandbox, an older systemd and older SQLites."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.real.conftest import INSTALLED
from tests.support.harness import ROOT

FORKS = """
import os, time
data = bytearray(b"x") * (%d << 20)
for _ in range(3):
    if not os.fork(): break
time.sleep(%d)
"""
SAVES = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(2), print("saved"), sys.exit()))
print("up", flush=True)
time.sleep(600)
"""
IN_THE_SANDBOX = """
umask 027; tsq slots 8
tsq add -n main -G 1 --shell 'echo card $CUDA_VISIBLE_DEVICES; umask'
tsq add -n behind -G 0 --shell '(sleep 1; echo done) &'
tsq add -n saver -G 0 --shell 'python saves.py | tee copy'
tsq add -n shares -G 0 --ram 200M python shares.py
tsq add -n over -G 0 --ram 50M python over.py
until tsq log saver 2>&1 | grep -q up; do sleep 0.1; done
tsq daemon restart; tsq kill saver; tsq wait || true
tsq doctor
for name in main behind saver; do echo "$name: $(tsq log $name | xargs)"; done
tsq list --json | tr -d '\\n'
"""


def test_the_main_job_its_limit_and_its_stop_work_under_gvisor(tsq, make_gpus):
    make_gpus(1)
    Path("saves.py").write_text(SAVES)
    Path("shares.py").write_text(FORKS % (100, 4))
    Path("over.py").write_text(FORKS % (100, 600))
    runsc = [INSTALLED / "trixie/usr/bin/runsc", "--network=none", "--ignore-cgroups"]
    command = [*runsc, "--root", tsq.directory / "runsc", "do", "sh", "-ec", IN_THE_SANDBOX]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    *_, main, behind, saver, listed = done.stdout.splitlines()
    assert (main, behind, saver) == ("main: card 0 0027", "behind: done", "saver: up saved")
    assert {job["name"]: (job["state"], job["cause"]) for job in json.loads(listed)} == {
        "main": ("succeeded", None),
        "behind": ("succeeded", None),
        "saver": ("cancelled", None),
        "shares": ("succeeded", None),
        "over": ("failed", "host_oom"),
    }


def test_a_systemd_that_knows_no_oom_policy_for_scopes_still_gives_one(login_host):
    """Debian 11's systemd 247 refuses the property, as Ubuntu 22.04's 249 does."""
    login_host.boot("KillUserProcesses=yes", manager=INSTALLED / "bullseye/systemd")
    version = login_host.login("systemctl", "--user", "show", "-P", "Version").stdout
    said, ending = login_host.add_a_job_and_log_out()
    assert (version[:3], said, ending()) == ("247", "", "succeeded")


def with_sqlite(version):
    """This Python's own SQLite comes second, for the newer functions that it is linked to."""
    own = next(each.path for each in psutil.Process().memory_maps() if "libsqlite3" in each.path)
    return {"LD_PRELOAD": f"{INSTALLED}/sqlite-{version}/lib/libsqlite3.so.0:{own}"}


def test_the_sqlite_of_red_hat_8_is_enough():
    tests = "tests/test_formats.py", "tests/daemon/test_gates.py", "tests/daemon/test_names.py"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests]
    subprocess.run(command, cwd=ROOT, env=os.environ | with_sqlite("3.26"), check=True)


def test_an_older_sqlite_is_named(tsq):
    assert "is older than 3.25; install tsq" in tsq.refuses("add", "true", env=with_sqlite("3.24"))
