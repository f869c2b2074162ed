"""Finds the login node that has the user's Slurm queue, since ssh may lead to any of them."""

import os

from tsq.home import paths


def note_use_of_slurm(home: paths.Home) -> None:
    os.close(os.open(home.slurm_marker, os.O_WRONLY | os.O_CREAT, 0o600))


def _without_digits(host: str) -> str:
    return "".join(each for each in host if not each.isdigit())


def node_with_the_queue() -> str | None:
    """Return a host that shares this home, if this one seems to be its twin and has no queue.

    Twins, such as login1 and login2, differ only in their numbers. A machine with a GPU is none.
    """
    if os.environ.get("TSQ_HOME") or os.path.exists(paths.Home().index):
        return None
    root, own = paths.state_root(), _without_digits(os.uname().nodename)
    if not os.path.isdir(root) or os.path.exists("/proc/driver/nvidia"):
        return None
    twins = (name for name in sorted(os.listdir(root)) if _without_digits(name) == own)
    return next((n for n in twins if os.path.exists(paths.Home(f"{root}/{n}").slurm_marker)), None)
