import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

from tests.support import nvml
from tests.support.harness import BIN, ROOT, Neighbour, Tsq, end_descendants
from tests.support.inbox import Inbox
from tests.support.lab import SSHD, Lab
from tests.support.logins import LoginHost
from tests.support.slurm import Cluster
from tsq.api import calls, link, pipe
from tsq.linux.process import adopt_orphans

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

QUICK_GPU_SETTINGS = "[gpu]\npoll = 0.1\n"
SYSTEM_PYTHON = "/usr/bin/python3"
LONGEST_TEST = 900
SHARED_DIRECTORY = "SHARED_BY_TEST_WORKERS"


def pytest_configure(config):
    """Makes a directory for what all workers use, where other users can read it too."""
    if not hasattr(config, "workerinput"):
        directory = tempfile.mkdtemp(prefix="tsq-test-", dir="/tmp")
        os.chmod(directory, 0o755)
        os.environ[SHARED_DIRECTORY] = directory
        config.add_cleanup(lambda: shutil.rmtree(directory))


def made_once(name, make):
    """Returns a directory that `make` has filled, in whichever worker needed it first."""
    directory = Path(os.environ[SHARED_DIRECTORY], name)
    is_made = directory.with_suffix(".made")
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_made.exists():
            directory.mkdir(exist_ok=True)
            directory.chmod(0o755)
            make(directory)
            is_made.touch()
    return directory


@pytest.fixture(autouse=True)
def _time_limit():
    """A test that hangs fails with its traceback, and the others still run."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"it ran for {LONGEST_TEST} s"))
    signal.alarm(LONGEST_TEST)
    yield
    signal.alarm(0)


@pytest.fixture(autouse=True)
def _nothing_said_yet():
    """Or a test would miss a note that an earlier one in this process has had."""
    calls.say_once.cache_clear()


@pytest.fixture(scope="session", autouse=True)
def _signals_as_in_a_terminal():
    """`nohup make test &` ignores these, and so would each process that a test starts."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, this ends at an exec.


@pytest.fixture(scope="session")
def fake_library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture(scope="session")
def fake_cuda(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("cuda"), library="libcuda.so.1")


@pytest.fixture
def with_cuda(tsq, fake_library, fake_cuda, monkeypatch):
    """Without this, the canary gives no verdict."""
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{fake_library}:{fake_cuda}")


@pytest.fixture
def tsq(request, tmp_path, monkeypatch, fake_library):
    """A private queue, on a machine whose NVML finds no library."""
    for name in list(os.environ):
        if name.startswith(("TSQ_", "TS_", "CUDA_", "XDG_", "PYTHON", "COLUMNS", "NO_COLOR")):
            monkeypatch.delenv(name)
    (tmp_path / "work").mkdir()
    (tmp_path / "nvml").write_text("init_error 12\n")
    monkeypatch.chdir(tmp_path / "work")
    variables = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "XDG_STATE_HOME": tmp_path / "state",
        "XDG_CONFIG_HOME": tmp_path / "config",
        "TSQ_HOME": tmp_path / "queue",
        "TSQ_CONFIG": tmp_path / "config.toml",
        "TSQ_SITE_CONFIG": tmp_path / "site.toml",
        "TSQ_LEASE_DIR": tmp_path / "leases",
        "LD_LIBRARY_PATH": fake_library,
        "FAKE_NVML": tmp_path / "nvml",
        # Or a daemon would turn lingering on for whoever runs the tests.
        "XDG_RUNTIME_DIR": tmp_path,
        "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={tmp_path}/no-bus",
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={tmp_path}/no-bus",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    adopt_orphans()
    earlier = set(psutil.Process().children(recursive=True))
    harness = Tsq(tmp_path, tmp_path / "queue")
    yield harness
    end_descendants(lambda process: process in earlier)
    log = harness.home / "daemon.log"
    if log.is_file():  # It is shown only if the test has failed.
        last_lines = log.read_text(errors="replace")[-3000:]
        request.node.add_report_section("teardown", "daemon.log", last_lines)
    harness.check_invariants()


@pytest.fixture
def make_gpus(tsq):
    def make(count, more_settings=""):
        tsq.settings(QUICK_GPU_SETTINGS + more_settings)
        return nvml.FakeGpus(tsq.directory / "nvml", count)

    return make


@pytest.fixture
def over_a_pipe(tsq, monkeypatch):
    """This process reaches the queue as it would if only tsq-api were installed."""
    monkeypatch.setattr(link, "HAS_CLIENT", False)
    yield
    pipe.close_idle_pipes()


@pytest.fixture(params=["direct", "over_a_pipe"])
def either_link(request):
    if request.param == "over_a_pipe":
        request.getfixturevalue("over_a_pipe")


@pytest.fixture
def no_autostart(tsq, monkeypatch):
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    tsq("daemon", "start")


@pytest.fixture(scope="session")
def needs():
    """Skips a test that this machine cannot run. CI must run them all, so there it fails."""
    is_required = os.environ.get("TSQ_TEST_ALL") == "1"

    def check(*programs, root=False):
        missing = [each for each in programs if not shutil.which(each)]
        missing += ["root"] if root and os.geteuid() else []
        if missing:
            (pytest.fail if is_required else pytest.skip)(f"needs {', '.join(missing)}")

    return check


@pytest.fixture(scope="session")
def wheel():
    """Built by way of the source distribution, so that both are tested."""

    def build(directory):
        command = [sys.executable, "-m", "build", "-o", directory, ROOT]
        subprocess.run(command, check=True, capture_output=True)

    return next(made_once("dist", build).glob("*.whl"))


def install(python, prefix, requirement, is_compiled=False):
    """Compiling every module takes most of the time, and Python compiles those that it needs."""
    subprocess.run([python, "-m", "venv", "--without-pip", prefix], check=True)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", "--quiet"]
    pip.append("--compile" if is_compiled else "--no-compile")
    subprocess.run([*pip, requirement], check=True, capture_output=True, cwd="/")
    return prefix / "bin"


@pytest.fixture(scope="session")
def public_install(needs, wheel):
    """The wheel, installed where other users can run it."""
    needs(SYSTEM_PYTHON, root=True)
    if subprocess.call([SYSTEM_PYTHON, "-c", "import tomllib, venv"]):
        needs("a system Python of 3.11 or later")

    def make(directory):
        # Other users could not store what they compile.
        install(SYSTEM_PYTHON, directory / "100% venv", wheel, is_compiled=True)

    return made_once("public", make) / "100% venv/bin"


@pytest.fixture
def share(tsq, public_install, fake_library, monkeypatch):
    """Makes a machine with so many cards, and returns the queue of a second user of it.

    Both run their jobs in one directory.
    """

    def make(cards, more_settings=""):
        place = Path(tempfile.mkdtemp(dir=public_install.parents[1]))
        place.chmod(0o1777)
        shutil.copy(fake_library / nvml.LIBRARY, place)
        nvml.FakeGpus(place / "nvml", cards)
        (place / "config.toml").write_text(QUICK_GPU_SETTINGS + more_settings)
        tsq.settings(QUICK_GPU_SETTINGS + more_settings)
        files = {"FAKE_NVML": "nvml", "TSQ_LEASE_DIR": "leases", "TSQ_SITE_CONFIG": "site.toml"}
        for variable, name in (files | {"LD_LIBRARY_PATH": ""}).items():
            monkeypatch.setenv(variable, str(place / name))
        monkeypatch.chdir(place)
        return Neighbour("nobody", place, public_install / "tsq")

    return make


@pytest.fixture
def login_host(needs, public_install):
    needs("/lib/systemd/systemd-logind", "/usr/lib/polkit-1/polkitd", "runuser", root=True)
    host = LoginHost(public_install)
    yield host
    host.halt()


@pytest.fixture
def lab(tsq, needs, monkeypatch):
    """This process is on a laptop, in ~/project. `lab.host` makes a machine that it can reach."""
    needs(SSHD, "ssh", "ip", "nsenter", root=True)
    made = Lab(tsq.directory / "lab")
    for name, value in made.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(made.project)
    yield made
    pipe.close_idle_pipes()
    made.close()


@pytest.fixture
def inbox():
    server = Inbox()
    yield server
    server.close()


@pytest.fixture
def cluster(request, tsq, needs, monkeypatch):
    """A test may give it more lines for slurm.conf, as an indirect parameter."""
    needs("slurmctld", "slurmd", "munged", "ss", root=True)
    prolog = tsq.directory / "prolog"
    prolog.write_text("#!/bin/sh\n")
    prolog.chmod(0o755)
    cluster = Cluster(prolog)
    monkeypatch.setenv("SLURM_CONF", str(cluster.directory / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{cluster.directory}/bin:{os.environ['PATH']}")
    tsq.settings("[slurm]\npoll = 0.2\nresult_wait = 0.5\npartition = 'main'\n")
    cluster.configure(*getattr(request, "param", ()))
    cluster("start")
    yield cluster
    cluster.stop()


@pytest.fixture
def small_disk(tsq, needs):
    needs("mount", root=True)
    disk = tsq.directory / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk], check=True)
    yield Tsq(tsq.directory, disk / "queue")
    subprocess.run(["umount", "--lazy", disk], check=True)
