"""tsq as it is installed: from a wheel, from git, and over a running older one."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import install
from tests.support.harness import ROOT, until

pytestmark = pytest.mark.xdist_group("installed")


def run(programs, *words):
    done = subprocess.run([programs / "tsq", *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_runs_a_job_and_can_be_upgraded_under_it(tsq, wheel):
    programs, gate = install(sys.executable, tsq.directory / "venv", wheel), tsq.gate()
    pages = sorted(path.name for path in programs.parent.glob("share/man/man?/*"))
    assert pages == sorted(path.name for path in (ROOT / "man").iterdir())
    assert not {"ts", "tsp"} & set(os.listdir(programs))
    run(programs, "add", "--shell", f"{gate.line}; echo ValueError: x; sleep 600 & exit 7")
    run(programs, "add", "--on-finish", "touch hooked", "echo", "second")
    tsq.started(1)

    # Halfway through an upgrade the files are gone, and neither daemon nor runner may need them.
    (package,) = programs.parent.glob("lib/*/site-packages/tsq")
    package.rename(package.with_name("upgrading"))
    gate.open()
    assert (tsq.wait(1).reason, tsq.wait(2).state) == ("ValueError: x", "succeeded")
    until(lambda: tsq.sql("SELECT * FROM hooks") and not tsq.helpers("python"))
    assert (tsq.wait(tsq.add("true")).id, os.path.exists("hooked")) == (3, False)
    package.with_name("upgrading").rename(package)
    until(lambda: os.path.exists("hooked"))
    run(programs, "add", *tsq.gate().argv)
    tsq.started(4)
    source = package / "version.py"
    source.write_text(source.read_text().replace('__version__ = "', '__version__ = "99.'))
    run(programs, "pause")
    assert "version 99." in run(programs, "daemon", "status")
    assert tsq.job(4).state == "running"

    # The tsq under test is now the older one.
    newer = tsq.daemon
    for words in (["add", "true"], ["kill", 4], ["daemon", "restart"], ["daemon", "start"]):
        assert "older than the queue's daemon (99." in tsq.refuses(*words)
    assert "upgrade it" in tsq("doctor", status=1).stdout
    assert (tsq.daemon, tsq.job(4).state) == (newer, "running")


def test_a_program_goes_on_when_the_command_behind_its_api_is_upgraded(
    tsq, wheel, over_a_pipe, monkeypatch
):
    programs = install(sys.executable, tsq.directory / "venv", wheel)
    monkeypatch.setenv("PATH", f"{programs}:{os.defpath}")
    tsq.queue.add(["true"], hold=True)
    (source,) = programs.parent.glob("lib/*/site-packages/tsq/version.py")
    source.write_text(source.read_text().replace('__version__ = "', '__version__ = "99.'))
    run(programs, "pause")
    assert tsq.queue.add(["true"]).id == 2
    assert "version 99." in run(programs, "daemon", "status")


def test_it_installs_from_a_git_url(tsq):
    clone = tsq.directory / "clone"
    shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    script = "git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm all"
    subprocess.run(["sh", "-ec", script], cwd=clone, check=True)
    programs = install(sys.executable, tsq.directory / "venv", f"git+file://{clone}")
    shutil.rmtree(clone)
    assert run(programs, "run", "echo", "installed") == "installed\n"


def test_the_api_alone_is_small_and_works_through_the_command(tsq):
    programs = install(sys.executable, tsq.directory / "training", ROOT / "api")
    (site,) = programs.parent.glob("lib/*/site-packages")
    assert {path.name.partition("-")[0] for path in site.glob("*.dist-info")} == {
        "tsq_api",
        "cloudpickle",
    }
    shipped = [*site.glob("tsq/**/*.py"), *site.glob("hydra_plugins/**/*.py")]
    assert sum(len(path.read_text().splitlines()) for path in shipped) < 5100
    source = """
import importlib, pkgutil, sys, tsq
for module in pkgutil.walk_packages(tsq.__path__, "tsq."):
    importlib.import_module(module.name)
def inner():
    return tsq.Queue().wait(tsq.Queue().add(["true"], slots=0)).state
queue, future = tsq.Queue(), tsq.Executor().submit(lambda: (sys.executable, inner()))
print(*future.result(), queue.show(future.job_id)["leftovers"])
"""
    command = [programs / "python", "-c", source]
    bare = os.environ | {"PATH": "/nowhere", "HOME": "/nowhere"}
    refused = subprocess.run(command, env=bare, capture_output=True, text=True)
    assert "tsq-api needs the tsq command, and finds none" in refused.stderr
    printed = subprocess.check_output(command, text=True, timeout=60)
    assert printed == f"{command[0]} succeeded []\n"
