"""Decides whether what a shell has left in the background is still at work.

`nohup python train.py &` must run to its end, and `tensorboard &` must not keep the cards for ever.
"""

import signal
from collections.abc import Sequence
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
    *("tensorboard", "tensorboard.main", "jupyter", "jupyter-lab", "jupyter-notebook"),
    *("tail", "sleep", "Xvfb", "ssh-agent", "gpg-agent", "dbus-daemon", "torch_shm_manag"),
}
_RESOURCE_TRACKER = "from multiprocessing.resource_tracker import"
# The work of these is done by processes that are not the job's own, so it cannot be seen.
_STAND_INS = {"srun", "docker", "podman"}

# A script may end its own helper, as with `kill $!`, just before it exits.
_SECONDS_TO_DIE_OF = dict.fromkeys((signal.SIGTERM, signal.SIGINT, signal.SIGHUP), QUIET_SECONDS)
_SECONDS_TO_DIE_OF |= {signal.SIGKILL: 1, signal.SIGPIPE: 1}
_SHELL_SIGNAL_BASE = 128


class Use(NamedTuple):
    """What a process has used so far, with the children that it has reaped."""

    cpu_seconds: float = 0
    bytes_read: int = 0
    bytes_written: int = 0
    waits_for_a_disk: bool = False


def is_helper(member: Member) -> bool:
    is_a_tracker = any(word.startswith(_RESOURCE_TRACKER) for word in member.argv)
    return is_a_tracker or not _HELPERS.isdisjoint(member.names)


def is_a_failure(exit_code: int, seconds_after_the_shell: float) -> bool:
    """Return whether a background process has failed. A negative code stands for a signal."""
    number = -exit_code if exit_code < 0 else exit_code - _SHELL_SIGNAL_BASE
    for each, seconds in _SECONDS_TO_DIE_OF.items():
        if number == each and seconds_after_the_shell < seconds:
            return False
    return exit_code != 0


class WorkWatch:
    """Follows the processes of the background, from the moment at which the shell has exited."""

    def __init__(self, now: float) -> None:
        self._began = self._worked_at = self._quiet_since = now
        self._earlier: dict[int, Use] | None = None  # By pid, at the last look.
        self._since_work = Use()
        self._watchers: set[int] = set()  # The shells that have been seen to run a monitor.
        self._naps: dict[int, int] = {}  # Each shell's first `sleep` since the last work.
        self.awaited: list[Member] = []  # The processes that may be at work, parents first.
        self.helpers: set[int] = set()  # The pids of all the others, as far as they were seen.

    @property
    def has_worked(self) -> bool:
        """Whether it has done more than start up."""
        return self._worked_at - self._began > QUIET_SECONDS

    def note_work(self, now: float) -> None:
        self._worked_at = self._quiet_since = now
        self._since_work = Use()
        self._naps.clear()

    def is_quiet(self, now: float) -> bool:
        patience = min(max(self._worked_at - self._began, QUIET_SECONDS), _LONGEST_PAUSE)
        return now - self._quiet_since >= patience

    def _choose_awaited(self, members: Sequence[Member]) -> None:
        shells = {each.pid for each in members if each.names & SHELLS}
        self._watchers |= {each.parent for each in members if each.names & _MONITORS} & shells
        self.helpers = (self.helpers - {each.pid for each in members}) | self._watchers
        for each in members:
            serves_a_helper = each.parent in self.helpers - self._watchers
            if serves_a_helper or is_helper(each):
                self.helpers.add(each.pid)
        for each in members:
            if each.pid not in self.helpers:  # A shell that runs real work is no mere monitor.
                self._watchers.discard(each.parent)
        self.awaited = [each for each in members if each.pid not in self.helpers]

    def _is_napping(self, members: Sequence[Member]) -> bool:
        """Return whether a shell is putting off its work, as in `(sleep 60; python train.py) &`.

        A shell that sleeps a second time with no work in between only polls.
        """
        awaited = {each.pid for each in self.awaited}
        naps = [each for each in members if each.name == "sleep" and each.parent in awaited]
        return any(self._naps.setdefault(each.parent, each.pid) == each.pid for each in naps)

    def look(self, members: Sequence[Member], uses: dict[int, Use], now: float) -> None:
        """Take the processes as they are now, parents first, with what each has used by its pid."""
        self._choose_awaited(members)
        earlier = uses if self._earlier is None else self._earlier
        self._earlier = uses
        cpu, read, written, _ = self._since_work
        is_at_work = False
        for member in self.awaited:
            use, before = uses.get(member.pid), earlier.get(member.pid, Use())
            if use:
                cpu += use.cpu_seconds - before.cpu_seconds
                read += use.bytes_read - before.bytes_read
                written += use.bytes_written - before.bytes_written
                is_at_work |= use.waits_for_a_disk or bool(member.names & _STAND_INS)
        self._since_work = Use(cpu, read, written)
        seconds = max(now - self._worked_at, QUIET_SECONDS)
        is_busy = cpu >= _LEAST_CPU_SHARE * seconds or read >= _LEAST_BYTES_READ_A_SECOND * seconds
        if is_at_work or is_busy or written > 0:
            self.note_work(now)
        elif self._is_napping(members):
            self._quiet_since = now
