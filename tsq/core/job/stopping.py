"""Decides which of a job's processes are asked to stop first.

A trainer can save only while its DataLoader workers, its `tee` and its launcher live. So the signal
goes first to the processes that handle it, and to the rest only when those have exited.
"""

import posixpath
import signal
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

# These catch the signal, but are never asked first. When one dies, its trainer raises an error,
# even in the middle of a save.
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
    """Return "SIGTERM" for 15, or "signal 99" for a number that has no name."""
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
        """Return all that the process goes by: its name, its program's, and a Python's script's.

        For `python -m accelerate.commands.launch`, the module counts as the script.
        """
        program = posixpath.basename(self.argv[0]) if self.argv else ""
        names = {self.name, program}
        if program.startswith("python"):
            operands = [word for word in self.argv[1:] if not word.startswith("-")]
            if operands:
                names.add(posixpath.basename(operands[0]))
        return names

    @property
    def is_interactive_shell(self) -> bool:
        has_a_script = any(not word.startswith("-") for word in self.argv[1:])
        return bool(self.names & SHELLS and self.argv) and not has_a_script


class Addressees(NamedTuple):
    """The pids that get the stop signal first."""

    shells: list[int]  # Signalled so that they start no next command.
    handlers: list[int]  # Signalled, and waited for.


_Children = defaultdict[int, list[Member]]  # By the parent's pid.


def _has_ranks_below(member: Member, children: _Children) -> bool:
    to_visit = list(children[member.pid])
    while to_visit:
        descendant = to_visit.pop()
        if descendant.is_rank:
            return True
        to_visit += children[descendant.pid]
    return False


def _is_launcher(member: Member, children: _Children) -> bool:
    """Return whether the process is a known launcher, or starts ranks under any name."""
    if member.names & _LAUNCHERS:
        return True
    return not member.is_rank and _has_ranks_below(member, children)


def first_to_ask(members: Sequence[Member], stop_signal: int) -> Addressees:
    """Choose the processes to signal first, by walking down from the top of the job's tree.

    In `bash -c "torchrun train.py"` they are the shell and the ranks. torchrun is passed over,
    and so are the ranks' DataLoader workers.
    """
    children: _Children = defaultdict(list)
    for member in members:
        children[member.parent].append(member)

    pids = {member.pid for member in members}
    to_visit = [member for member in members if member.parent not in pids]
    found = Addressees(shells=[], handlers=[])
    while to_visit:
        member = to_visit.pop()
        if member.name in _HELPERS:
            continue
        if member.names & SHELLS:
            found.shells.append(member.pid)
        elif member.catches and not _is_launcher(member, children):
            found.handlers.append(member.pid)
            # A handler sees to its own children. But every Python catches SIGINT, and few
            # pass it on, since a terminal sends it to all.
            if stop_signal != signal.SIGINT:
                continue
        to_visit += children[member.pid]
    return found
