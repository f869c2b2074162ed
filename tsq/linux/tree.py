"""Finding and signalling processes. psutil checks start times, so a reused pid is never hit."""

import os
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
    return list(found.values())


def descendants(is_spared: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    """This process's descendants, less each spared one's whole subtree."""
    if not has_children():  # The usual case at a job's end, and far cheaper than a scan.
        return []
    me = psutil.Process()
    return _prune(me.children(recursive=True), lambda each: each.ppid() == me.pid, is_spared)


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
