"""Which of a job's processes are asked to stop first.

A trainer can save only while its DataLoader workers, its `tee` and its launcher live. So the signal
goes first to the processes that handle it, and to the rest only when those have exited.
"""

import posixpath
import signal
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

# These catch the signal, and a trainer raises, even in the middle of a save, when one dies.
_HELPERS = {"pt_data_worker", "torch_shm_manag", "wandb-core"}
SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh"}
# These catch the signal only to pass it to whole process groups, or to kill after a few seconds.
_LAUNCHERS = {
    *("uv", "uvx", "conda", "mamba", "micromamba", "pixi", "pdm", "hatch", "poetry"),
    *("make", "just", "timeout", "srun"),
    *("pt_elastic", "torchrun", "accelerate", "accelerate.commands.launch"),
    *("deepspeed", "deepspeed.launcher.launch"),
    *("mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy", "orterun", "prterun"),
}


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


class Member(NamedTuple):
    """One of a job's processes."""

    pid: int
    parent: int
    name: str
    argv: Sequence[str] = ()
    catches: bool = False  # It has a handler for the stop signal.
    is_rank: bool = False  # torchrun started it, or a process above it.

    @property
    def names(self) -> set[str]:
        """Its own, its program's, and that of the script or module that a Python runs."""
        program = posixpath.basename(self.argv[0]) if self.argv else ""
        runs = [word for word in self.argv[1:] if not word.startswith("-")]
        script = runs[:1] if program.startswith("python") else []
        return {self.name, program, *map(posixpath.basename, script)}


class Addressees(NamedTuple):
    shells: list[int]  # Signalled so that they start no next command.
    handlers: list[int]  # Signalled, and waited for.


def first_to_ask(members: Sequence[Member], stop_signal: int) -> Addressees:
    children = defaultdict(list)
    for member in members:
        children[member.parent].append(member)

    def has_ranks_below(member: Member) -> bool:
        pending = list(children[member.pid])
        while pending and not pending[-1].is_rank:
            pending += children[pending.pop().pid]
        return bool(pending)

    pids = {member.pid for member in members}
    pending, found = [each for each in members if each.parent not in pids], Addressees([], [])
    while pending:
        member = pending.pop()
        below = children[member.pid]
        starts_ranks = not member.is_rank and has_ranks_below(member)
        if member.name in _HELPERS:
            continue
        if member.names & SHELLS:
            found.shells.append(member.pid)
        elif member.catches and not (starts_ranks or member.names & _LAUNCHERS):
            found.handlers.append(member.pid)
            # A handler sees to its own children. But every Python catches SIGINT, and few
            # pass it on, since a terminal sends it to all.
            if stop_signal != signal.SIGINT:
                continue
        pending += below
    return found
