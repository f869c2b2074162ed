"""Each queue, private to one measurement, behind the same few methods."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support import nvml
from tests.support.harness import name_of
from tsq.home import presence
from tsq.home.paths import Home
from tsq.linux import tree

BIN = Path(sys.executable).parent


def until(condition, timeout=300):
    give_up_at = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > give_up_at:
            raise TimeoutError
        time.sleep(0.002)
    return value


@contextlib.contextmanager
def simulated_gpus(count):
    """Gives the variables with which a queue sees them."""
    with tempfile.TemporaryDirectory() as place:
        gpus = nvml.FakeGpus(nvml.build(Path(place)) / "state", count)
        yield {"LD_LIBRARY_PATH": place, "FAKE_NVML": str(gpus.path)}


class Queue:
    """`add` and `list` are the words of those commands."""

    def __init__(self, slots=2, **variables):
        self.slots, self._variables = slots, variables

    def __enter__(self):
        self._earlier = set(psutil.Process().children(recursive=True))
        self.directory = Path(tempfile.mkdtemp(prefix="tsq-bench-"))
        names = ("HOME", "TMPDIR", "XDG_RUNTIME_DIR")
        self.env = {"PATH": f"{BIN}:{os.environ['PATH']}", "USER": "bench", "LANG": "C.UTF-8"}
        self.env |= dict.fromkeys(names, str(self.directory)) | self._variables
        self.start()
        return self

    def __exit__(self, *_):
        # This process adopts orphans, so whatever the queue started is below it.
        while left := tree.descendants(lambda process: process in self._earlier):
            tree.send(left, 9)
            psutil.wait_procs(left, timeout=0.1)
        shutil.rmtree(self.directory)

    def spawn(self, *argv):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(list(map(str, argv)), env=self.env, cwd=self.directory, **quiet)

    def run(self, *argv):
        """Returns the seconds that it took."""
        began = time.perf_counter()
        if self.spawn(*argv).wait():
            raise RuntimeError(f"{argv} failed")
        return time.perf_counter() - began

    def script(self, name, body):
        path = self.directory / name
        path.write_text(f"#!/bin/bash\ncd {self.directory}\n{body}\n")
        path.chmod(0o755)
        return str(path)

    def add_in_turn(self, script, is_first):
        """So that it starts when the job before it ends."""
        self.run(*self.add, script)


class Tsq(Queue):
    name, add, list = "tsq", ("tsq", "add"), ("tsq", "list")

    def start(self):
        self.env["TSQ_HOME"] = str(self.directory / "queue")
        self.env["TSQ_LEASE_DIR"] = str(self.directory / "leases")
        self.run("tsq", "slots", self.slots)

    def add_in_turn(self, script, is_first):
        self.run(*self.add, "-G", "1", script)

    def add_many(self, jobs, *options):
        return self.run(*self.add, *options, "--param", f"n=1..{jobs}", "true", "{n}")

    def add_sleepers(self, jobs, *options):
        self.run(*self.add, *options, "--param", f"n=1..{jobs}", "sleep", "3600.{n}")
        until(lambda: len(self.processes("sleep")) >= jobs)

    def processes(self, *names):
        found = psutil.Process().children(recursive=True)
        return [each for each in found if tree.is_alive(each) and name_of(each) in names]

    def daemon_pid(self):
        """Not by its name, which its children have too until they exec."""
        return presence.daemon_pid(Home(self.env["TSQ_HOME"]))


class Tsp(Queue):
    name, add, list = "tsp", ("tsp",), ("tsp", "-l")

    def start(self):
        self.run("tsp", "-S", self.slots)


class Pueue(Queue):
    name, add, list = "pueue", ("pueue", "add"), ("pueue", "status")

    def start(self):
        self.spawn("pueued")
        until(lambda: self.spawn("pueue", "parallel", self.slots).wait() == 0, 30)


class Gflow(Queue):
    name, add, list = "gflow", ("gbatch",), ("gqueue",)

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as trial:
            port = trial.getsockname()[1]
        config = self.directory / ".config/gflow/gflow.toml"
        config.parent.mkdir(parents=True)
        config.write_text(
            f'[daemon]\nhost = "127.0.0.1"\nport = {port}\n[executor]\ntype = "process"\n'
        )
        self.spawn("gflowd")
        until(lambda: self.spawn("gqueue").wait() == 0, 30)

    def add_in_turn(self, script, is_first):
        # It has no slots.
        self.run(*self.add, *(() if is_first else ("--depends-on", "@")), script)


def installed():
    return [Tsq, *(peer for peer in (Tsp, Pueue, Gflow) if shutil.which(peer.add[0]))]
