"""The one way that a job's processes end, whatever ended the job."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import psutil

from tsq.attempt.directory import Live
from tsq.core.job.stopping import Member, first_to_ask
from tsq.core.text import inert
from tsq.home.programs import MARK, TOKEN
from tsq.linux import tree

# For processes that outlive the job's own exit, such as a TensorBoard.
LEFTOVER_GRACE = 2.0
# A process stuck in a dead driver survives SIGKILL. It keeps its lease, so its card stays taken.
_KILL_PATIENCE = 60.0
# After the last handler has exited, a `tee` writes its last words and a launcher tidies up.
_DRAIN = 1.0
_MOST_NAMED = 20


class Ending(Protocol):
    def processes(self) -> list[psutil.Process]: ...

    def grace_deadline(self) -> float:
        """Asked again and again, since a second `kill` may bring it forward."""

    def pause(self, seconds: float) -> None:
        """Wait for at most so long, reading output meanwhile."""


def is_tsq(process: psutil.Process) -> bool:
    return tree.variable(process, MARK) is not None


def is_part_of(process: psutil.Process, token: str, live: Live) -> bool:
    """Of the attempt, as seen from outside its runner."""
    is_main = process.pid == live.pid and tree.was_born_at(process, live.born or 0)
    return is_main or tree.variable(process, TOKEN) == token


def _remaining(ending: Ending) -> list[psutil.Process]:
    # A scan can miss a process whose parent exits during it, so "none" takes two.
    return ending.processes() or ending.processes()


def members_of(processes: Iterable[psutil.Process], stop_signal: int) -> Iterator[Member]:
    for process in processes:
        try:
            yield Member(
                process.pid,
                process.ppid(),
                process.name(),
                process.cmdline(),
                tree.is_alive(process) and tree.catches(process.pid, stop_signal),
                tree.variable(process, "TORCHELASTIC_RUN_ID") is not None,
            )
        except (psutil.Error, OSError):
            continue


class _Asker:
    """Sends the stop signal in the order of `core.job.stopping`, and to no process twice."""

    def __init__(self, processes: Iterable[psutil.Process], stop_signal: int) -> None:
        self._signal = stop_signal
        self._original = set(processes)
        self._asked: set[psutil.Process] = set()
        self._handlers: set[int] = set()
        # Those that caught the signal, and what they have started since, such as an upload.
        self._saving: set[int] = set()
        self._ask_all_at = -math.inf

    def _ask(self, processes: Iterable[psutil.Process]) -> None:
        unasked = [each for each in dict.fromkeys(processes) if each not in self._asked]
        tree.send(unasked, self._signal)
        self._asked.update(unasked)

    def _intruders(self, left: list[psutil.Process]) -> Iterator[psutil.Process]:
        """New processes that are no part of the saving, such as a driver's next run."""
        newcomers = {each.pid: each for each in left if each not in self._original}
        parents = {each.pid: each.parent for each in members_of(newcomers.values(), self._signal)}
        for pid, ancestor in parents.items():
            while ancestor in parents and ancestor not in self._saving:
                ancestor = parents[ancestor]
            if ancestor in self._saving or (self._saving and ancestor == os.getpid()):
                self._saving.add(pid)
            elif pid not in self._saving:
                yield newcomers[pid]

    def __call__(self, left: list[psutil.Process]) -> None:
        self._ask(self._intruders(left))
        by_pid = {each.pid: each for each in left if each in self._original}
        if self._asked.issuperset(by_pid.values()):
            return
        # A handler stays one, though it may restore or ignore the signal while it saves.
        members = [
            each._replace(catches=each.catches or each.pid in self._handlers)
            for each in members_of(by_pid.values(), self._signal)
        ]
        shells, handlers = first_to_ask(members, self._signal)
        if handlers:
            self._ask_all_at = time.monotonic() + _DRAIN
        due = [*shells, *([] if time.monotonic() < self._ask_all_at else by_pid), *handlers]
        self._ask(by_pid[pid] for pid in due)
        self._handlers.update(handlers)
        self._saving.update(handlers, (m.pid for m in members if m.catches and m.pid in shells))


def _wait(
    ending: Ending, deadline: Callable[[], float], act: Callable[[list[psutil.Process]], object]
) -> list[psutil.Process]:
    delay = 0.005
    while (left := _remaining(ending)) and time.monotonic() < deadline():
        act(left)
        ending.pause(delay)
        delay = min(2 * delay, 0.1)
    return left


def end_processes(ending: Ending, stop_signal: int, main_pid: int | None) -> list[str]:
    """Ask, wait, then kill. Returns the processes besides the main one, for `show`.

    Every descendant is waited for, since a wrapping shell dies at once while its child still
    writes a checkpoint, and torchrun puts each worker in a session of its own.
    """
    found = _remaining(ending)
    if not found:
        return []
    names = {each.pid: tree.describe(each) for each in found if each.pid != main_pid}
    ask = _Asker(found, stop_signal)
    ask(found)
    tree.send(found, signal.SIGCONT)
    stubborn = _wait(ending, ending.grace_deadline, ask)
    notes = {each.pid: f"{tree.describe(each)}, by SIGKILL" for each in stubborn}
    give_up_at = time.monotonic() + _KILL_PATIENCE
    for each in _wait(ending, lambda: give_up_at, lambda left: tree.send(left, signal.SIGKILL)):
        notes[each.pid] = f"{tree.describe(each)}, which survived SIGKILL"
    return [inert(text) for text in (notes | names | notes).values()][:_MOST_NAMED]
