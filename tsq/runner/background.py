"""Keeps a job running while what its shell has left in the background is still at work."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import psutil

from tsq.attempt.directory import Spec
from tsq.core.gpu.cards import IDLE_BELOW
from tsq.core.job import background
from tsq.core.job.background import Seen, WorkWatch
from tsq.core.job.stopping import SHELLS, Member
from tsq.core.shell.scripts import sleeps_of_endless_loops, stops_its_background
from tsq.core.text import cut_to, inert
from tsq.home import programs
from tsq.linux import accounting, tree
from tsq.runner.scripts import shell_text
from tsq.runner.teardown import members_of

_PROBE_SECONDS = 20
_EVENTFD_BYTES = 8
_MOST_NAMED = 3
_PYTHONS = ("python", "pt_", "torchrun")  # By name, where the kernel shows no signal masks.
_PYTHONS_THAT_RUN_A_SHELL = ("conda", "mamba")  # As in `conda run bash run.sh`.


class Failure(NamedTuple):
    exit_code: int  # A negative one is the signal that killed it.
    name: str


def _is_python(pid: int) -> bool:
    """CPython ignores SIGXFSZ, and no shell does. That shows under any name, and after its exit."""
    try:
        ignores = tree.ignores(pid, signal.SIGXFSZ)
        return psutil.Process(pid).name().startswith(_PYTHONS) if ignores is None else ignores
    except (OSError, psutil.Error):
        return False


def _has_an_eventfd(pid: int) -> bool:
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            if os.readlink(f"/proc/{pid}/fd/{name}") == "anon_inode:[eventfd]":
                return True
    return False


def _measure(member: Member, endless_sleeps: Collection[str]) -> Seen:
    process = psutil.Process(member.pid)
    with process.oneshot():
        times = process.cpu_times()
        waits_for_a_disk = process.status() == psutil.STATUS_DISK_SLEEP
    io = accounting.io_of(member.pid) or accounting.Io()
    written = io.written
    if _has_an_eventfd(member.pid):  # An idle event loop writes to that, to wake its own threads.
        written -= _EVENTFD_BYTES * io.writes
    return Seen(
        member,
        cpu_seconds=times.user + times.system + times.children_user + times.children_system,
        bytes_read=io.read,
        bytes_written=written + io.written_to_disk,
        waits_for_a_disk=waits_for_a_disk,
        stdin=tree.target_of(member.pid, 0),
        stdout=tree.target_of(member.pid, 1),
        endless_sleeps=endless_sleeps,
    )


def _connections(pid: int) -> set[str]:
    try:
        return {each.status for each in psutil.Process(pid).net_connections("tcp")}
    except psutil.Error:
        return set()


def _serves(pid: int) -> bool:
    return psutil.CONN_LISTEN in _connections(pid)


def _awaits_an_answer(pid: int) -> bool:
    """Return whether a process is a client of some service, such as a model's, and serves none."""
    return psutil.CONN_ESTABLISHED in _connections(pid) and not _serves(pid)


def _works_on_a_card(spec: Spec, pids: set[int]) -> bool:
    """Have a probe read the cards once. NVML may hang, so the runner itself never calls it."""
    try:
        probe = subprocess.Popen(
            programs.command("tsq.probe"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, programs.MARK: "1"},
        )
        try:
            answers, _ = probe.communicate(b'{"skip": [], "expected": 0}\n', _PROBE_SECONDS)
        finally:
            probe.kill()
        cards = json.loads(answers.splitlines()[-1])["snapshot"]["cards"]
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError):
        return False
    taken_whole = spec.launch.whole if spec.task.vram else spec.launch.gpu_uuids
    for card in cards:
        is_on_it = not pids.isdisjoint(process["pid"] for process in card["processes"])
        if card["utilization"] is None:  # As on a MIG instance, so it may well be at work.
            if is_on_it:
                return True
        elif card["utilization"] >= IDLE_BELOW and (is_on_it or card["uuid"] in taken_whole):
            return True
    return False


def _label(member: Member) -> str:
    words = [os.path.basename(member.argv[0]), *member.argv[1:]] if member.argv else [member.name]
    return f"{cut_to(inert(' '.join(words)), 40)} (pid {member.pid})"


class Background:
    """What is left of a job after its main process, a shell, has exited with 0.

    What a Python leaves behind is no part of that: it is a worker that has lost its master.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._seen: set[psutil.Process] = set()
        self._of_python: set[int] = set()  # The processes that a Python has started.
        self._watch: WorkWatch | None = None
        self._began = 0.0
        self._handlers: set[int] = set()  # Those that handled SIGTERM as the shell exited.
        # By the pid and the command of each shell.
        self._endless_sleeps: dict[object, set[str]] = {}
        self.failure: Failure | None = None  # The first.
        self.warning: str | None = None

    def note_parents(self, processes: Sequence[psutil.Process]) -> None:
        """Note who has started each process, while that can still be seen."""
        for process in set(processes) - self._seen:
            with contextlib.suppress(psutil.Error):
                self._of_python.discard(process.pid)  # It may have been another's pid.
                if process.ppid() != os.getpid() and _is_python(process.ppid()):
                    self._of_python.add(process.pid)
        self._seen = set(processes)

    def note_main_exit(self, pid: int) -> None:
        """Take the exit with 0 of the job's main process, before that is reaped."""
        if not _is_python(pid) or psutil.Process(pid).name() in _PYTHONS_THAT_RUN_A_SHELL:
            self._began = time.monotonic()
            self._watch = WorkWatch(self._began, _serves)
            # Only a process that handles SIGTERM by now can answer the script's `kill` with a code.
            others = members_of(self._seen, signal.SIGTERM)
            self._handlers = {each.pid for each in others if each.catches}

    def note_exit(self, pid: int, exit_code: int) -> None:
        """Take the exit of any other process that the runner has adopted, before that is reaped."""
        if not self._watch or self.failure or pid in self._of_python or pid in self._watch.helpers:
            return
        task = self._spec.task
        was_told_to_stop = pid in self._handlers and stops_its_background(
            shell_text(task.argv, task.cwd)
        )
        if background.is_a_failure(exit_code, time.monotonic() - self._began, was_told_to_stop):
            name = psutil.Process(pid).name()
            if not background.is_helper(Member(pid, os.getpid(), name)):
                self.failure = Failure(exit_code, inert(name))

    @property
    def is_awaited(self) -> bool:
        return self._watch is not None

    @property
    def note(self) -> str | None:
        """What the job waits for, as `tsq list` shows it."""
        if not (self._watch and self._watch.awaited):
            return None
        return f"waits for {self._named(self._watch.awaited)} in the background"

    def _named(self, members: Sequence[Member]) -> str:
        pids = {each.pid for each in members}
        topmost = [each for each in members if each.parent not in pids]
        more = f" and {len(topmost) - _MOST_NAMED:,} more" if len(topmost) > _MOST_NAMED else ""
        return ", ".join(map(_label, topmost[:_MOST_NAMED])) + more

    def _less_pythons_orphans(self, processes: Sequence[psutil.Process]) -> list[Member]:
        members, left_out = [], set[int]()
        for member in members_of(filter(tree.is_alive, processes), signal.SIGTERM):
            is_an_orphan = member.parent == os.getpid() and member.pid in self._of_python
            if is_an_orphan or member.parent in left_out:
                left_out.add(member.pid)
            else:
                members.append(member)
        return members

    def _see(self, member: Member) -> Seen:
        try:
            key = member.pid, tuple(member.argv)
            if member.names & SHELLS and key not in self._endless_sleeps:
                text = shell_text(member.argv, self._spec.task.cwd)
                text = text or shell_text(member.argv, psutil.Process(member.pid).cwd())
                self._endless_sleeps[key] = sleeps_of_endless_loops(text)
            return _measure(member, self._endless_sleeps.get(key, ()))
        except psutil.Error:  # It has gone, or has become another user's.
            return Seen(member)

    def is_at_work(self, processes: Sequence[psutil.Process]) -> bool:
        """Look at the job's processes, and return whether the job is to go on."""
        assert self._watch
        watch, now = self._watch, time.monotonic()
        watch.look(list(map(self._see, self._less_pythons_orphans(processes))), now)
        if not watch.awaited:
            return False
        if self._spec.task.ready or not watch.is_quiet(now):  # A server is idle until it is asked.
            return True
        pids = {each.pid for each in watch.awaited}
        uses_a_card = self._spec.task.gpus and _works_on_a_card(self._spec, pids)
        if uses_a_card or any(map(_awaits_an_answer, pids)):
            watch.note_work(now)
            return True
        self.warning = f"{self._named(watch.awaited)} was idle in the background, and was ended"
        self.close()
        return False

    def close(self) -> None:
        """Take no later exit for a failure, since tsq is about to end what is left."""
        self._watch = None
