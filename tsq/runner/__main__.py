"""The launcher, with the daemon's socket as stdin; or, given arguments, one runner under Slurm."""

import os
import socket
import sys

from tsq.attempt.directory import Attempt
from tsq.home.paths import Home
from tsq.runner import launcher
from tsq.runner.run import run_attempt
from tsq.runner.supervisor import Handover


def _run_under_slurm(home: str, job: str, number: str, token: str, kill_wait: str) -> int:
    attempt = Attempt(Home(home), int(job), int(number))
    spec = attempt.spec()
    # A submission that tsq gave up on and made again must not run as well.
    if spec is None or spec.launch.token != token:
        return 1
    outcome = run_attempt(attempt, Handover(kill_wait=float(kill_wait)))
    return int(outcome is None or outcome.state != "succeeded")


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(_run_under_slurm(*sys.argv[1:]))
    daemon = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    launcher.serve(Home(), daemon)
