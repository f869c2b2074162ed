"""Makes runners.

With no arguments this is the launcher: a process with the runner's code loaded, which forks one
for each attempt that the daemon hands it. A fork takes a millisecond and shares its memory, and
cannot mix two versions of tsq. With arguments, it is the runner of one attempt under Slurm.
"""

import gc
import os
import signal
import socket
import sys
from typing import NoReturn

from tsq.attempt.directory import Attempt
from tsq.home.paths import Home
from tsq.linux.process import set_name
from tsq.runner.run import run_attempt
from tsq.runner.supervisor import Handover

_MOST_DESCRIPTORS = 253


def _become_runner(attempt: Attempt, handover: Handover) -> NoReturn:
    try:
        os.setsid()
        run_attempt(attempt, handover)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _serve(home: Home, daemon: socket.socket) -> None:
    set_name("tsq-launcher")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # A collection in a runner would copy every page that it shares.
    while True:
        message, descriptors, _, _ = socket.recv_fds(daemon, 64, _MOST_DESCRIPTORS)
        if not message:
            return
        job, number = map(int, message.split())
        _lock, control, *leases = descriptors
        if os.fork() == 0:
            daemon.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _become_runner(Attempt(home, job, number), Handover(control, leases))
        for descriptor in descriptors:
            os.close(descriptor)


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
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _serve(Home(), connection)
