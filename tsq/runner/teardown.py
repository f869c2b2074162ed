"""Ends a job's processes. Every ending goes this one way, whatever its cause."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import psutil

from tsq.attempt.directory import Live
from tsq.core.job.record import DEFAULT_GRACE, Outcome
from tsq.core.job.stopping import Member, first_to_ask
from tsq.core.text import inert
from tsq.core.units import format_duration
from tsq.home.programs import MARK, TOKEN
from tsq.linux import tree
from tsq.runner.saving import SaveWatch

# The grace of processes that outlive the job's own exit, such as a TensorBoard.
LEFTOVER_GRACE = 2.0
# A process stuck in a dead driver survives SIGKILL, so the wait for it ends after so many seconds.
# It keeps its lease, so its card stays taken.
_KILL_PATIENCE = 60.0
# After the last handler has exited, the other processes have so long before they are signalled:
# a `tee` writes its last words, and a launcher such as torchrun tidies up.
_DRAIN_SECONDS = 1.0
# The pause between two looks at what is left doubles, from the first of these to the second.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1
_MOST_LEFTOVERS_NAMED = 20
_STILL_WRITING = 10.0  # A job that wrote within so many seconds was in the middle of its save.
_LEAST_GRACE = 0.5  # Whoever gives less wants no save.


class Grace(NamedTuple):
    """When what is left of a job is killed, on the monotonic clock."""

    ends_at: float = math.inf
    ends_at_latest: float = math.inf  # If it is still writing a save.

    @classmethod
    def starting_now(cls, seconds: float, longest: float) -> "Grace":
        return cls(time.monotonic() + seconds, time.monotonic() + longest)

    def or_sooner(self, other: "Grace") -> "Grace":
        return Grace(*map(min, self, other))

    def deadline(self, wrote_at: float | None) -> float:
        """Return when it ends for a job that last wrote then. Each write starts it again."""
        if wrote_at is None:
            return self.ends_at
        return min(max(self.ends_at, wrote_at + DEFAULT_GRACE), self.ends_at_latest)


class Teardown(NamedTuple):
    """How the ending of a job's processes went."""

    # What `tsq show` names: those that had to be killed, and then others besides the main one.
    leftovers: Sequence[str] = ()
    cut_short: str | None = None  # If it was killed in the middle of its answer to the signal.
    was_saving: bool = False

    def added_to(self, outcome: Outcome) -> Outcome:
        """Return the outcome of a job that was stopped, with what its grace was too short for."""
        reason = "; ".join(filter(None, [outcome.reason, self.cut_short])) or None
        return outcome._replace(
            reason=reason, cut_short=self.cut_short, is_save_cut_short=self.was_saving
        )


class Ending(Protocol):
    """A job whose processes are to be ended: one that this runner watches, or a dead runner's."""

    def processes(self) -> list[psutil.Process]:
        """Return the job's processes as they are now, parents first."""

    def grace(self) -> Grace:
        """Return the grace as it stands. A second `kill` may shorten it."""

    def note_saving(self) -> None:
        """Take the news that the job is writing a save."""

    def pause(self, seconds: float) -> None:
        """Wait for at most so long, reading the job's output meanwhile."""


def is_tsq(process: psutil.Process) -> bool:
    """Return whether a process is a daemon or a runner, which is never a part of a job."""
    return tree.variable(process, MARK) is not None


def is_part_of(process: psutil.Process, token: str, live: Live) -> bool:
    """Return whether a process belongs to the attempt with this token, as seen from outside it."""
    is_main = process.pid == live.pid and tree.was_born_at(process, live.born or 0)
    return is_main or tree.variable(process, TOKEN) == token


def _remaining(ending: Ending) -> list[psutil.Process]:
    # A scan can miss a process whose parent exits during it, so "none" takes two.
    return ending.processes() or ending.processes()


def _may_catch(pid: int, stop_signal: int) -> bool:
    """Where handlers are unknown, any process may have one, but for a filter such as `tee`."""
    catches = tree.catches(pid, stop_signal)
    return not tree.target_of(pid, 0).startswith("pipe:") if catches is None else catches


def members_of(processes: Iterable[psutil.Process], stop_signal: int) -> Iterator[Member]:
    """Describe each process that still exists, as `core.job.stopping` needs it described."""
    for process in processes:
        try:
            yield Member(
                pid=process.pid,
                parent=process.ppid(),
                name=process.name(),
                argv=process.cmdline(),
                catches=tree.is_alive(process) and _may_catch(process.pid, stop_signal),
                is_rank=tree.variable(process, "TORCHELASTIC_RUN_ID") is not None,
            )
        except (psutil.Error, OSError):
            continue


class _Asker:
    """Sends the stop signal in the order of `core.job.stopping`, and to no process twice.

    Shells and handlers are signalled first. A handler is a process that catches the signal, so it
    may be saving a checkpoint. The rest are signalled a moment after the last handler has exited.
    """

    def __init__(self, processes: Iterable[psutil.Process], stop_signal: int) -> None:
        self._signal = stop_signal
        self._original = set(processes)  # Those that the job had when the stop began.
        self._asked: set[psutil.Process] = set()
        self._handlers: set[int] = set()
        # The pids that caught the signal, and what those have started since, such as an upload.
        self._saving: set[int] = set()
        self._ask_all_at = -math.inf

    def has_a_handler_among(self, processes: Iterable[psutil.Process]) -> bool:
        return any(each.pid in self._saving for each in processes)

    def _ask(self, processes: Iterable[psutil.Process]) -> None:
        unasked = [each for each in dict.fromkeys(processes) if each not in self._asked]
        tree.send(unasked, self._signal)
        self._asked.update(unasked)

    def _intruders(self, left: list[psutil.Process]) -> Iterator[psutil.Process]:
        """Yield the new processes that are no part of the saving, such as a script's next run.

        The other new processes are added to `_saving`.
        """
        newcomers = {each.pid: each for each in left if each not in self._original}
        parents = {each.pid: each.parent for each in members_of(newcomers.values(), self._signal)}
        for pid, ancestor in parents.items():
            # Climb to the nearest ancestor that is saving, or is not new.
            while ancestor in parents and ancestor not in self._saving:
                ancestor = parents[ancestor]
            # An orphan that this runner has adopted may have been started by any process.
            is_orphan = ancestor == os.getpid()
            if ancestor in self._saving or (self._saving and is_orphan):
                self._saving.add(pid)
            elif pid not in self._saving:
                yield newcomers[pid]

    def ask_those_due(self, left: list[psutil.Process]) -> None:
        """Of the processes that are left, signal those whose time has come."""
        self._ask(self._intruders(left))
        originals = {each.pid: each for each in left if each in self._original}
        if self._asked.issuperset(originals.values()):
            return
        # A handler stays one, though it may restore or ignore the signal while it saves.
        members = [
            each._replace(catches=each.catches or each.pid in self._handlers)
            for each in members_of(originals.values(), self._signal)
        ]
        shells, handlers = first_to_ask(members, self._signal)
        if handlers:
            self._ask_all_at = time.monotonic() + _DRAIN_SECONDS
        due = list(shells)
        if time.monotonic() >= self._ask_all_at:
            due.extend(originals.keys())
        due.extend(handlers)
        self._ask(originals[pid] for pid in due)
        self._handlers.update(handlers)
        self._saving.update(handlers)
        self._saving.update(each.pid for each in members if each.catches and each.pid in shells)


def _wait(
    ending: Ending, deadline: Callable[[], float], act: Callable[[list[psutil.Process]], object]
) -> list[psutil.Process]:
    """Call `act` on the processes that are left, until none is or the deadline has passed.

    Returns those that are left then.
    """
    pause = _SHORTEST_PAUSE
    while True:
        left = _remaining(ending)
        if not left or time.monotonic() >= deadline():
            return left
        act(left)
        ending.pause(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _kill(processes: list[psutil.Process]) -> None:
    tree.send(processes, signal.SIGKILL)


def _hang_up_if_only_prompts(processes: list[psutil.Process]) -> None:
    """An interactive shell ignores the stop signal. One that runs a script may be saving."""
    if all(each.is_interactive_shell for each in members_of(processes, signal.SIGHUP)):
        tree.send(processes, signal.SIGHUP)


def _describe_cut(save: SaveWatch, had_a_handler: bool, seconds: float) -> str | None:
    """Say what a job was killed in the middle of, so many seconds after it got its signal."""
    after = f"after {format_duration(round(seconds))}"
    if save.wrote_at is None:
        return f"it had not exited {after}, and was killed" if had_a_handler else None
    if time.monotonic() - save.wrote_at < _STILL_WRITING:
        return f"its save was cut short {after}"
    return f"it was killed {after}, so its save may have been cut short"


def end_processes(
    ending: Ending, stop_signal: int, main_pid: int | None, has_console: bool = False
) -> Teardown:
    """Ask a job's processes to stop, wait out the grace, and kill those that are left.

    Every descendant is waited for, since a wrapping shell dies at once while its child still
    writes a checkpoint, and torchrun puts each worker in a session of its own.
    """
    found = _remaining(ending)
    if not found:
        return Teardown()
    began = time.monotonic()
    names = {each.pid: tree.describe(each) for each in found if each.pid != main_pid}
    save, asker = SaveWatch(found), _Asker(found, stop_signal)

    def keep_up(left: list[psutil.Process]) -> None:
        asker.ask_those_due(left)
        if has_console and time.monotonic() > began + _DRAIN_SECONDS:
            _hang_up_if_only_prompts(left)
        save.look(left)
        if save.wrote_at is not None:
            ending.note_saving()

    asker.ask_those_due(found)
    tree.send(found, signal.SIGCONT)  # A suspended process could not act on the signal.
    stubborn = _wait(ending, lambda: ending.grace().deadline(save.wrote_at), keep_up)
    seconds, cut_short = time.monotonic() - began, None
    if stubborn and seconds >= _LEAST_GRACE:
        cut_short = _describe_cut(save, asker.has_a_handler_among(stubborn), seconds)
    leftovers = {each.pid: f"{tree.describe(each)}, by SIGKILL" for each in stubborn}
    give_up_at = time.monotonic() + _KILL_PATIENCE
    for survivor in _wait(ending, lambda: give_up_at, _kill):
        leftovers[survivor.pid] = f"{tree.describe(survivor)}, which survived SIGKILL"
    for pid, name in names.items():
        leftovers.setdefault(pid, name)
    named = [inert(text) for text in leftovers.values()][:_MOST_LEFTOVERS_NAMED]
    return Teardown(named, cut_short, was_saving=bool(cut_short and save.wrote_at))
