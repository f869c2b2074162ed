"""Decides whether what a shell has left in the background is still at work.

`nohup python train.py &` must run to its end, and `tensorboard &` must not keep the cards for ever.
"""

import signal
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from tsq.core.job.stopping import SHELLS, Member
from tsq.core.units import KIB, MINUTE

# The background is ended after so many quiet seconds. Once it has worked for longer than that, it
# may pause for as long as it has worked, up to the second figure.
QUIET_SECONDS, _LONGEST_PAUSE = 10.0, 10 * MINUTE
# Less than this, on average, is the polling of an idle program.
_LEAST_CPU_SHARE = 0.05
_LEAST_BYTES_READ_A_SECOND = 100 * KIB

# These watch the machine. They are busy for ever, and so is a loop that runs one again and again.
_MONITORS = {
    *("nvidia-smi", "nvitop", "nvtop", "gpustat", "dcgmi", "rocm-smi"),
    *("top", "htop", "free", "vmstat", "iostat", "dstat", "sar", "pidstat", "watch"),
}
# These only serve others, so nothing waits for them.
_HELPERS = {
    *_MONITORS,
    *("tensorboard", "tensorboard.main", "jupyter-lab", "jupyter-notebook"),
    *("tail", "sleep", "Xvfb", "ssh-agent", "gpg-agent", "dbus-daemon", "torch_shm_manag"),
}
# In an endless loop, these only keep a copy of the job's files somewhere.
_COPIERS = {
    *("cp", "rsync", "scp", "rclone", "tar", "curl"),
    *("aws", "gsutil", "gcloud", "s5cmd", "wandb"),
}
_RESOURCE_TRACKER = "from multiprocessing.resource_tracker import"
# The work of these is done by processes that are not the job's own, so it cannot be seen.
_STAND_INS = {"srun", "docker", "podman"}

# A script may end its own helper, as with `kill $!`, just before it exits.
_SECONDS_TO_DIE_OF = dict.fromkeys((signal.SIGTERM, signal.SIGINT, signal.SIGHUP), QUIET_SECONDS)
_SECONDS_TO_DIE_OF |= {signal.SIGKILL: 1, signal.SIGPIPE: 1}
_SHELL_SIGNAL_BASE = 128


class Seen(NamedTuple):
    """A process at one look. What it has used includes the children that it has reaped."""

    member: Member
    cpu_seconds: float = 0
    bytes_read: int = 0
    bytes_written: int = 0
    waits_for_a_disk: bool = False
    stdin: str = ""  # Such as `pipe:[123]`.
    stdout: str = ""
    # For a shell: how long the endless loops of its script sleep. "*" stands for any time.
    endless_sleeps: Collection[str] = ()


def is_helper(member: Member) -> bool:
    is_a_tracker = any(word.startswith(_RESOURCE_TRACKER) for word in member.argv)
    return is_a_tracker or not _HELPERS.isdisjoint(member.names)


def is_a_failure(exit_code: int, seconds_after_the_shell: float, was_told_to_stop: bool) -> bool:
    """Return whether a background process has failed. A negative code stands for a signal."""
    if was_told_to_stop and seconds_after_the_shell < QUIET_SECONDS:  # It may answer with any code.
        return False
    number = -exit_code if exit_code < 0 else exit_code - _SHELL_SIGNAL_BASE
    for each, seconds in _SECONDS_TO_DIE_OF.items():
        if number == each and seconds_after_the_shell < seconds:
            return False
    return exit_code != 0


class WorkWatch:
    """Follows the processes of the background, from the moment at which the shell has exited.

    `serves` says whether a pid listens on a port. An idle server may still write to its log.
    """

    def __init__(self, now: float, serves: Callable[[int], bool]) -> None:
        self._serves = serves
        self._began = self._worked_at = self._quiet_since = now
        self._earlier: dict[int, Seen] | None = None  # By pid, at the last look.
        self._cpu_seconds = self._bytes_read = 0.0  # Since the last work.
        # The shells that seem only to repeat some chore, so that what they use is no work.
        self._repeaters: set[int] = set()
        self._endless: set[int] = set()  # Those of them that are in an endless loop.
        self._naps: dict[int, int] = {}  # Each repeater's first `sleep` since the last work.
        self.awaited: list[Member] = []  # The processes that may be at work, parents first.
        self.helpers: set[int] = set()  # The pids of all the others, as far as they were seen.

    def note_work(self, now: float) -> None:
        self._worked_at = self._quiet_since = now
        self._cpu_seconds = self._bytes_read = 0
        self._naps.clear()

    def is_quiet(self, now: float) -> bool:
        patience = min(max(self._worked_at - self._began, QUIET_SECONDS), _LONGEST_PAUSE)
        return now - self._quiet_since >= patience

    def _sort(self, processes: Sequence[Seen]) -> None:
        """Work out which of these are helpers, and which shells are repeaters."""
        shells = {each.member.pid: each for each in processes if each.member.names & SHELLS}
        self.helpers -= {each.member.pid for each in processes}
        # As in `nvidia-smi -l | tee log`. One below a shell may share that shell's pipe.
        alone = (each for each in processes if each.member.parent not in shells)
        helpers_pipes = {each.stdout for each in alone if is_helper(each.member)}
        for each in processes:
            member, shell = each.member, shells.get(each.member.parent)
            sleeps = shell.endless_sleeps if shell else ()
            is_an_endless_sleep = member.name == "sleep" and (
                "*" in sleeps or " ".join(member.argv[1:]) in sleeps
            )
            if is_an_endless_sleep:
                self._endless.add(member.parent)
            is_in_a_loop = member.parent in self._endless
            if is_in_a_loop or (shell and member.names & _MONITORS):
                self._repeaters.add(member.parent)
            is_a_chore = is_in_a_loop and member.names & _COPIERS
            is_fed_by_a_helper = each.stdin.startswith("pipe:") and each.stdin in helpers_pipes
            serves_a_helper = member.parent in self.helpers or is_fed_by_a_helper
            if is_helper(member) or is_a_chore or serves_a_helper:
                self.helpers.add(member.pid)
            elif not is_in_a_loop:  # A shell that has gone on to real work was not repeating.
                self._repeaters.discard(member.parent)
        self.awaited = [each.member for each in processes if each.member.pid not in self.helpers]

    def _is_biding_its_time(self, processes: Sequence[Seen]) -> bool:
        """Return whether a shell is putting off its work, as in `(sleep 60; python train.py) &`.

        A repeater may do so only once, since its work may be what it repeats.
        """
        awaited = {each.pid for each in self.awaited}
        for nap in (each.member for each in processes if each.member.name == "sleep"):
            if nap.parent in awaited - self._repeaters:
                return True
            if nap.parent in awaited and self._naps.setdefault(nap.parent, nap.pid) == nap.pid:
                return True
        return False

    def look(self, processes: Sequence[Seen], now: float) -> None:
        """Take the processes as they are now, parents first."""
        self._sort(processes)
        by_pid = {each.member.pid: each for each in processes}
        earlier = by_pid if self._earlier is None else self._earlier
        self._earlier = by_pid
        is_at_work = False
        writers = []
        for member in (each for each in self.awaited if each.pid not in self._repeaters):
            seen, before = by_pid[member.pid], earlier.get(member.pid, Seen(member))
            self._cpu_seconds += seen.cpu_seconds - before.cpu_seconds
            self._bytes_read += seen.bytes_read - before.bytes_read
            is_at_work |= seen.waits_for_a_disk or bool(member.names & _STAND_INS)
            if seen.bytes_written > before.bytes_written:
                writers.append(member.pid)
        seconds = max(now - self._worked_at, QUIET_SECONDS)
        is_at_work |= self._cpu_seconds >= _LEAST_CPU_SHARE * seconds
        is_at_work |= self._bytes_read >= _LEAST_BYTES_READ_A_SECOND * seconds
        if is_at_work or not all(map(self._serves, writers)):
            self.note_work(now)
        elif self._is_biding_its_time(processes):
            self._quiet_since = now
