"""Starts the launcher, or under Slurm a single runner.

The daemon runs this without arguments and with a socket as stdin, to get its launcher. A batch
script runs it on a node, with the arguments of `_run_under_slurm`.
"""

import os
import socket
import sys

from tsq.attempt.directory import Attempt
from tsq.home.paths import Home
from tsq.linux.process import STDIN
from tsq.runner import launcher
from tsq.runner.handover import Handover
from tsq.runner.run import run_attempt


def _run_under_slurm(home: str, job: str, number: str, token: str, kill_wait: str) -> int:
    """Run one attempt, and return the batch script's exit code: 0 only if the job succeeded."""
    attempt = Attempt(Home(home), int(job), int(number))
    spec = attempt.spec()
    # A submission that tsq gave up on and made again must not run as well.
    if spec is None or spec.launch.token != token:
        return 1
    outcome = run_attempt(attempt, Handover(kill_wait=float(kill_wait)))
    return 0 if outcome and outcome.state == "succeeded" else 1


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(_run_under_slurm(*sys.argv[1:]))
    # The socket moves off stdin, so that no runner keeps it open.
    daemon = socket.socket(fileno=os.dup(STDIN))
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)
    launcher.serve(Home(), daemon)
