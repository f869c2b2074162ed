"""Gives each Hydra run under tsq a second of its own, so that no two share an output directory.

Hydra names that directory with `${now:...}`, and so do most configs that choose another. Here `now`
is the first second that no other run has claimed. A directory without the time in it is unchanged.

Hydra imports this as a plugin. It runs in the job's Python, which may be old, and has no tsq.
"""

import contextlib
import datetime
import os
import time

from hydra.core import utils

_SECONDS_A_CLAIM_IS_KEPT = 3600


def _owner() -> str:
    """Return a name for this run. The ranks that one launcher has started are one run."""
    process = os.getppid() if "LOCAL_RANK" in os.environ else os.getpid()
    return "{}-{}".format(os.environ["TSQ_TOKEN"], process)


def _forget_old_claims(directory: str) -> None:
    for name in os.listdir(directory):
        if name.isdigit() and int(name) < time.time() - _SECONDS_A_CLAIM_IS_KEPT:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(directory, name))


def _claim(directory: str, second: int) -> int:
    """Return the first second from this one on that is this run's. Making a link is atomic."""
    os.makedirs(directory, exist_ok=True)
    while True:
        claim = os.path.join(directory, str(second))
        try:
            os.symlink(_owner(), claim)
        except FileExistsError:
            if os.readlink(claim) == _owner():
                return second
            second += 1
        else:
            _forget_old_claims(directory)
            return second


class _Clock(datetime.datetime):
    @classmethod
    def now(cls, tz: "datetime.tzinfo | None" = None) -> "_Clock":
        present = time.time()
        try:
            second = _claim(os.environ["TSQ_SECONDS"], int(present))
        except OSError:  # The job is in a container, or the disk is full.
            second = int(present)
        return cls.fromtimestamp(second + present % 1, tz)


if "TSQ_SECONDS" in os.environ and "TSQ_TOKEN" in os.environ:
    vars(utils)["datetime"] = _Clock
