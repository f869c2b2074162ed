"""tsq as it is installed: from a wheel, from git, and over a running older one."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from tests.conftest import install
from tests.support.harness import ROOT, Tsq, until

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
    source = package / "__init__.py"
    source.write_text(source.read_text().replace('__version__ = "', '__version__ = "99.'))
    run(programs, "add", *tsq.gate().argv)
    tsq.started(4)
    assert "run tsq daemon restart" in run(programs, "doctor")
    run(programs, "daemon", "restart")
    assert "version 99." in run(programs, "daemon", "status")
    assert tsq.job(4).state == "running"


def test_it_installs_from_a_git_url(tsq):
    clone = tsq.directory / "clone"
    shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    script = "git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm all"
    subprocess.run(["sh", "-ec", script], cwd=clone, check=True)
    programs = install(sys.executable, tsq.directory / "venv", f"git+file://{clone}")
    shutil.rmtree(clone)
    assert run(programs, "run", "echo", "installed") == "installed\n"


@pytest.mark.parametrize(
    "fixture", sorted((ROOT / "tests/fixtures").glob("format-*")), ids=lambda path: path.name
)
def test_each_released_format_opens_whole(tsq, fixture):
    home = tsq.directory / "old"
    shutil.copytree(fixture / "queue", home)
    shutil.copy(fixture / "config.toml", os.environ["TSQ_CONFIG"])
    old = Tsq(tsq.directory, home)
    with contextlib.closing(sqlite3.connect(home / "index.db")) as index:
        index.executescript((fixture / "index.sql").read_text())
    old("daemon", "start")
    found = [(job.state, job.name, job.exit_code, job.attempt) for job in old.queue.list()]
    assert found == [
        ("succeeded", "prepare", 0, 1),
        ("failed", "lr-1", 1, 2),
        ("failed", "lr-2", 2, 1),
        ("skipped", None, None, 0),
        ("held", "later", None, 0),
    ]
    assert (old.queue.log(2, attempt=1), old.job(4).reason) == (
        b"lr 1, attempt 1\n",
        "job 2 failed",
    )
    assert (old.queue.slots(), old.queue.show(5)["options"]) == (2, {"timeout": 3600})
    old("release", "later")
    assert (old.wait(5).state, old.log(5), old.add("true")) == ("succeeded", "from the past\n", 6)
    old("daemon", "stop")
    (home / "index.db").unlink()
    old("doctor", "--repair")
    assert old.job(2).params == {"lr": "1"}


def test_the_api_alone_brings_no_rich_and_starts_the_commands_daemon(tsq):
    programs = install(sys.executable, tsq.directory / "training", ROOT / "api")
    installed = {
        path.name.partition("-")[0] for path in programs.parent.glob("lib/*/*/*.dist-info")
    }
    assert installed == {"tsq_api", "cloudpickle", "psutil"}
    source = """
import importlib, pkgutil, sys, tsq.client
for each in pkgutil.iter_modules(tsq.client.__path__):
    importlib.import_module(f"tsq.client.{each.name}")
print(tsq.Executor().submit(lambda: sys.executable).result())
"""
    command = [programs / "python", "-c", source]
    bare = os.environ | {"PATH": "/nowhere", "HOME": "/nowhere"}
    refused = subprocess.run(command, env=bare, capture_output=True, text=True)
    assert "tsq-api has none; install the tsq command" in refused.stderr
    assert subprocess.check_output(command, text=True, timeout=60) == f"{command[0]}\n"
