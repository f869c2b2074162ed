"""A real two-node Slurm: this host's, or the one in the Debian tree that TSQ_SLURM_ROOT names."""

import os
import socket
import subprocess
from pathlib import Path

from tests.support.harness import ROOT

OTHER_ROOT = os.environ.get("TSQ_SLURM_ROOT", "")
SLURM = ["--backend", "slurm"]


def three_free_ports():
    for first in range(16817, 19000, 3):
        with socket.socket() as a, socket.socket() as b, socket.socket() as c:
            try:
                for offset, trial in enumerate((a, b, c)):
                    trial.bind(("127.0.0.1", first + offset))
            except OSError:
                continue
        return first
    raise AssertionError("no free ports")


class Cluster:
    def __init__(self, prolog):
        name = f"tsq-slurm-{os.getpid()}"
        self.directory = Path("/tmp", name)
        self._env = {"PATH": os.environ["PATH"], "TSQ_SLURM_NAME": name}
        self._env["TSQ_SLURM_ROOT"] = OTHER_ROOT
        self._env["TSQ_SLURM_PORT"] = str(three_free_ports())
        # Under pgid, unlike linuxproc, a runner that was not exec'd is killed too early.
        self._env["TSQ_SLURM_EXTRA"] = f"ProctrackType=proctrack/pgid\nTaskProlog={prolog}"

    def __call__(self, *words):
        subprocess.run([ROOT / "tests/rigs/slurm-cluster.sh", *words], env=self._env, check=True)

    def hide(self, directory, node):
        self("crash-node", node)
        self("start-node", node, directory)
