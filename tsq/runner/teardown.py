"""The one way that a job's processes end, whatever ended the job."""

import signal
import time
from collections.abc import Callable
from typing import Protocol

import psutil

from tsq.core.text import inert
from tsq.home.programs import MARK
from tsq.linux import tree

# For processes that outlive the job's own exit, such as a TensorBoard.
LEFTOVER_GRACE = 2.0
# A process stuck in a dead driver survives SIGKILL. It keeps its lease, so its card stays taken.
_KILL_PATIENCE = 60.0
_MOST_NAMED = 20


class Ending(Protocol):
    def processes(self) -> list[psutil.Process]: ...

    def grace_deadline(self) -> float:
        """Asked again and again, since a second `kill` may bring it forward."""

    def pause(self, seconds: float) -> None:
        """Wait for at most so long, reading output meanwhile."""


def is_tsq(process: psutil.Process) -> bool:
    return tree.variable(process, MARK) is not None


def _remaining(ending: Ending) -> list[psutil.Process]:
    # A scan can miss a process whose parent exits during it, so "none" takes two.
    return ending.processes() or ending.processes()


def _wait(ending: Ending, deadline: Callable[[], float], number: int = 0) -> list[psutil.Process]:
    delay = 0.005
    while (left := _remaining(ending)) and time.monotonic() < deadline():
        if number:
            tree.send(left, number)
        ending.pause(delay)
        delay = min(2 * delay, 0.1)
    return left


def end_processes(ending: Ending, stop_signal: int, main_pid: int | None) -> list[str]:
    """Ask, wait, then kill. Returns the processes besides the main one, for `show`.

    Every descendant is asked and waited for, since a wrapping shell dies at once while its child
    still writes a checkpoint, and torchrun puts each worker in a session of its own.
    """
    found = _remaining(ending)
    if not found:
        return []
    names = {each.pid: tree.describe(each) for each in found if each.pid != main_pid}
    tree.send(found, stop_signal)
    tree.send(found, signal.SIGCONT)
    stubborn = _wait(ending, ending.grace_deadline)
    notes = {each.pid: f"{tree.describe(each)}, by SIGKILL" for each in stubborn}
    give_up_at = time.monotonic() + _KILL_PATIENCE
    for each in _wait(ending, lambda: give_up_at, signal.SIGKILL):
        notes[each.pid] = f"{tree.describe(each)}, which survived SIGKILL"
    return [inert(text) for text in (notes | names | notes).values()][:_MOST_NAMED]
