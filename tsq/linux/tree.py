"""Finding and signalling processes. psutil checks start times, so a reused pid is never hit."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import psutil


def variable(process: psutil.Process, name: str) -> str | None:
    try:
        return process.environ().get(name)
    except (psutil.Error, OSError):
        return None


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _prune(
    processes: Iterable[psutil.Process],
    is_root: Callable[[psutil.Process], bool],
    is_spared: Callable[[psutil.Process], bool],
) -> list[psutil.Process]:
    """Parents come first: a shell that is signalled after its child may run its next command."""
    children, pending = defaultdict(list), []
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
    below = {child.pid for pid in found for child in children[pid]}
    ordered = [each for each in found.values() if each.pid not in below]
    for process in ordered:
        ordered += [each for each in children[process.pid] if each.pid in found]
    return ordered


class Descendants:
    """This process's. A stranger can never become one, so each is looked at only once."""

    def __init__(self) -> None:
        self._strangers: dict[int, int] = {}  # Inodes, by which a reused pid is told.

    def _pids(self) -> list[int]:
        with os.scandir("/proc") as entries:
            listed = {int(each.name): each.inode() for each in entries if each.name.isdigit()}
        known = {pid for pid, inode in listed.items() if self._strangers.get(pid) == inode}
        children = defaultdict(list)
        for pid in listed.keys() - known - {os.getpid()}:
            children[_parent_of(pid)].append(pid)

        def below(roots: Iterable[int | None]) -> list[int]:
            found = [child for root in roots for child in children.pop(root, ())]
            for pid in found:
                found += children.pop(pid, ())
            return found

        own = below([os.getpid()])
        # One whose parent went during the scan may be either, and is looked at again.
        self._strangers = {pid: listed[pid] for pid in (*known, *below([0, *known]))}
        return own

    def find(self, is_spared: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
        """Less each spared one's whole subtree."""
        if not has_children():  # The usual case at a job's end, and far cheaper than a scan.
            return []
        found = []
        for pid in self._pids():
            try:
                found.append(psutil.Process(pid))
            except psutil.Error:
                continue
        return _prune(found, lambda each: each.ppid() == os.getpid(), is_spared)


def _parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            return int(stat.read(1024).rpartition(b")")[2].split(None, 2)[1])
    except (OSError, IndexError):
        return None


def descendants(is_spared: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    return Descendants().find(is_spared)


def cpu_clocks(pids: Iterable[int]) -> dict[int, int] | None:
    """Nanoseconds that each has run. None if one has gone."""
    try:  # The clock's id is that of clock_getcpuclockid, which Python lacks.
        return {pid: time.clock_gettime_ns(~pid << 3 | 2) for pid in pids}
    except OSError:
        return None


def search(
    matches: Callable[[psutil.Process], bool], is_spared: Callable[[psutil.Process], bool]
) -> list[psutil.Process]:
    """Every matching process on the machine, with its descendants."""
    return _prune(psutil.process_iter(), matches, is_spared)


def is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie with threads left still has its memory and its GPU.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def _is_in_mask(pid: int, name: bytes, number: int) -> bool:
    with open(f"/proc/{pid}/status", "rb") as status:
        mask = status.read().partition(b"\n%b:" % name)[2].partition(b"\n")[0]
    return bool(int(mask or b"0", 16) >> (number - 1) & 1)


def catches(pid: int, number: int) -> bool:
    return _is_in_mask(pid, b"SigCgt", number)


def ignores(pid: int, number: int) -> bool:
    return _is_in_mask(pid, b"SigIgn", number)


def was_born_at(process: psutil.Process, seconds_after_boot: float) -> bool:
    return abs(process.create_time() - psutil.boot_time() - seconds_after_boot) < 2


def output_names(process: psutil.Process) -> set[str]:
    """What its stdout and stderr are, such as `pipe:[123]`."""
    names = set()
    for descriptor in (1, 2):
        try:
            names.add(os.readlink(f"/proc/{process.pid}/fd/{descriptor}"))
        except OSError:
            continue
    return names


def describe(process: psutil.Process) -> str:
    try:
        return f"{process.name()} (pid {process.pid})"
    except psutil.Error:
        return f"pid {process.pid}"


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        try:
            process.send_signal(number)
        except psutil.Error:
            continue
