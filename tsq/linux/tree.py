"""Finds and signals processes. psutil checks start times, so a reused pid is never signalled."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import psutil

ProcessTest = Callable[[psutil.Process], bool]

# The parent of init, of kthreadd, and of any process whose parent is in another pid namespace.
_NO_PARENT = 0
# The start of /proc/PID/stat, which is enough to hold the parent's pid.
_STAT_BYTES = 1024
# The kind of CPU clock that counts all the time that a process has run.
_CPUCLOCK_SCHED = 2
_BIRTH_TOLERANCE_SECONDS = 2
_STDOUT, _STDERR = 1, 2


def variable(process: psutil.Process, name: str) -> str | None:
    """Return a variable of a process's environment, or None if it is unset or cannot be read."""
    try:
        return process.environ().get(name)
    except (psutil.Error, OSError):
        return None


def has_children() -> bool:
    """Return whether this process has any child, alive or not yet reaped. None is reaped."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def next_exited_child() -> tuple[int, int] | None:
    """Return the pid and the exit code of a child that can be reaped, but leave it in /proc.

    A negative code is the signal that killed it.
    """
    try:
        child = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    if child is None:
        return None
    return child.si_pid, child.si_status if child.si_code == os.CLD_EXITED else -child.si_status


def _subtrees(
    processes: Iterable[psutil.Process], is_root: ProcessTest, is_spared: ProcessTest
) -> list[psutil.Process]:
    """Return the roots with their descendants, less each spared process and all below it.

    Parents come before their children, since a shell that is signalled after its child may run
    its next command.
    """
    children: dict[int, list[psutil.Process]] = defaultdict(list)
    pending = []
    for process in processes:
        try:
            children[process.ppid()].append(process)
            if is_root(process):
                pending.append(process)
        except psutil.Error:
            continue
    found = {}
    while pending:
        process = pending.pop()
        if process.pid not in found and not is_spared(process):
            found[process.pid] = process
            pending += children[process.pid]
    return _parents_first(found, children)


def _parents_first(
    found: dict[int, psutil.Process], children: dict[int, list[psutil.Process]]
) -> list[psutil.Process]:
    """Order the found processes so that each follows its parent. Both tables are keyed by pid."""
    with_a_found_parent: set[int] = set()
    for pid in found:
        with_a_found_parent.update(child.pid for child in children[pid])
    ordered = [each for each in found.values() if each.pid not in with_a_found_parent]
    for process in ordered:  # The list grows as it is walked.
        ordered += [each for each in children[process.pid] if each.pid in found]
    return ordered


def _take_pids_below(roots: Iterable[int], children: dict[int | None, list[int]]) -> list[int]:
    """Return the descendants of these pids, and remove them from the table of children."""
    found: list[int] = []
    for root in roots:
        found += children.pop(root, ())
    for pid in found:  # The list grows as it is walked.
        found += children.pop(pid, ())
    return found


class Descendants:
    """Finds the descendants of this process, cheaply enough to do so again and again.

    A stranger, which is any other process, can never become a descendant. So it is read only once.
    """

    def __init__(self) -> None:
        # Each stranger's pid, with its inode in /proc. A reused pid has another inode.
        self._strangers: dict[int, int] = {}

    def _pids(self) -> list[int]:
        with os.scandir("/proc") as entries:
            inodes = {int(each.name): each.inode() for each in entries if each.name.isdigit()}
        known = {pid for pid, inode in inodes.items() if self._strangers.get(pid) == inode}
        children: dict[int | None, list[int]] = defaultdict(list)
        for pid in inodes.keys() - known - {os.getpid()}:
            children[_parent_of(pid)].append(pid)
        own = _take_pids_below([os.getpid()], children)
        # A process whose parent went during the scan is in neither list, and is read again.
        new_strangers = _take_pids_below([_NO_PARENT, *known], children)
        self._strangers = {pid: inodes[pid] for pid in (*known, *new_strangers)}
        return own

    def find(self, is_spared: ProcessTest) -> list[psutil.Process]:
        """Return the descendants, parents first, less each spared process and all below it."""
        if not has_children():  # The usual case at a job's end, and far cheaper than a scan.
            return []
        found = []
        for pid in self._pids():
            try:
                found.append(psutil.Process(pid))
            except psutil.Error:
                continue
        return _subtrees(found, lambda each: each.ppid() == os.getpid(), is_spared)


def _parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            # The line begins `PID (NAME) STATE PARENT`, and the name may hold any character.
            after_name = stat.read(_STAT_BYTES).rpartition(b")")[2]
            return int(after_name.split(maxsplit=2)[1])
    except (OSError, IndexError):
        return None


def descendants(is_spared: ProcessTest) -> list[psutil.Process]:
    """Return the descendants of this process, less each spared one and all below it."""
    return Descendants().find(is_spared)


def _cpu_clock_id(pid: int) -> int:
    """Return the id of a process's CPU clock, as C's clock_getcpuclockid, which Python lacks."""
    return (~pid << 3) | _CPUCLOCK_SCHED


def cpu_clocks(pids: Iterable[int]) -> dict[int, int] | None:
    """Return the nanoseconds that each process has run, or None if one of them has gone."""
    try:
        return {pid: time.clock_gettime_ns(_cpu_clock_id(pid)) for pid in pids}
    except OSError:
        return None


def search(matches: ProcessTest, is_spared: ProcessTest) -> list[psutil.Process]:
    """Return every matching process on the machine with its descendants, less the spared ones."""
    return _subtrees(psutil.process_iter(), matches, is_spared)


def is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie with threads left still has its memory and its GPU.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def is_stopped(pid: int) -> bool:
    """Return whether the process is suspended, as by Ctrl-Z or SIGSTOP."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def _is_in_mask(pid: int, name: bytes, number: int) -> bool | None:
    """Return whether a signal is in one of the masks of /proc/PID/status. gVisor shows none."""
    with open(f"/proc/{pid}/status", "rb") as status:
        after_name = status.read().partition(b"\n%b:" % name)[2]
    digits = after_name.partition(b"\n")[0]
    signals_bit = 1 << (number - 1)
    return int(digits, 16) & signals_bit != 0 if digits else None


def catches(pid: int, number: int) -> bool | None:
    """Return whether the process has a handler for this signal, or None if that is unknown."""
    return _is_in_mask(pid, b"SigCgt", number)


def ignores(pid: int, number: int) -> bool | None:
    """Return whether the process ignores this signal, or None if that is unknown."""
    return _is_in_mask(pid, b"SigIgn", number)


def was_born_at(process: psutil.Process, seconds_after_boot: float) -> bool:
    """Return whether the process began at about this time. One that reuses a pid did not."""
    born = process.create_time() - psutil.boot_time()
    return abs(born - seconds_after_boot) < _BIRTH_TOLERANCE_SECONDS


def target_of(pid: int, descriptor: int) -> str:
    """Return what one of a process's descriptors leads to, such as `pipe:[123]`, if anything."""
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return ""


def output_names(process: psutil.Process) -> set[str]:
    """Return what the process's stdout and stderr lead to."""
    return {target_of(process.pid, each) for each in (_STDOUT, _STDERR)} - {""}


def describe(process: psutil.Process) -> str:
    try:
        return f"{process.name()} (pid {process.pid})"
    except psutil.Error:
        return f"pid {process.pid}"


def send(processes: Iterable[psutil.Process], number: int) -> None:
    """Send a signal to each process in order, passing over any that has gone or is another's."""
    for process in processes:
        try:
            process.send_signal(number)
        except psutil.Error:
            continue
