"""A real two-node Slurm: this host's, or the one in the Debian tree that TSQ_SLURM_ROOT names."""

import os
import socket
import subprocess
from pathlib import Path

from tests.support.harness import ROOT

OTHER_ROOT = os.environ.get("TSQ_SLURM_ROOT", "")
SLURM = ["--backend", "slurm"]


def reserve_ports():
    """Returns the first of three free ports, and a socket that keeps other clusters off them."""
    for first in range(16817, 19000, 3):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0tsq-slurm-ports-{first}")
            for port in range(first, first + 3):
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            return first, reservation
    raise AssertionError("no free ports")


class Cluster:
    def __init__(self, prolog):
        name = f"tsq-slurm-{os.getpid()}"
        self.directory = Path("/tmp", name)
        self._env = {"PATH": os.environ["PATH"], "TSQ_SLURM_NAME": name}
        self._env["TSQ_SLURM_ROOT"] = OTHER_ROOT
        port, self._reservation = reserve_ports()
        self._env["TSQ_SLURM_PORT"] = str(port)
        settings = [
            # Under pgid, unlike linuxproc, a runner that was not exec'd is killed too early.
            "ProctrackType=proctrack/pgid",
            f"TaskProlog={prolog}",
            # A runner finds its steps by their job id, and would end those of another cluster.
            f"FirstJobId={port * 1000}",
        ]
        self._env["TSQ_SLURM_EXTRA"] = "\n".join(settings)

    def configure(self, *lines):
        """Adds lines to slurm.conf, before the cluster is started."""
        self._env["TSQ_SLURM_EXTRA"] += "".join(f"\n{line}" for line in lines)

    def __call__(self, *words):
        subprocess.run([ROOT / "tests/rigs/slurm-cluster.sh", *words], env=self._env, check=True)

    def stop(self):
        self("stop")
        self._reservation.close()

    def hide(self, directory, node):
        self("crash-node", node)
        self("start-node", node, directory)
