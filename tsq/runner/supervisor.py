"""The runner's loop: from the job's start to its last process's end."""

import math
import os
import select
import signal
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from tsq.attempt.directory import Attempt, Live, Spec, receive_stops
from tsq.core.gpu.cards import lease_units
from tsq.core.job.record import Stop
from tsq.core.job.stopping import signal_name
from tsq.core.output.lines import lines_of
from tsq.core.output.progress import ProgressReader
from tsq.core.output.stuck import StuckWatch
from tsq.core.slurm.translation import longest_grace
from tsq.core.units import format_size
from tsq.linux import tree
from tsq.linux.machine import uptime
from tsq.linux.process import SignalPipe
from tsq.runner.limits import Limits
from tsq.runner.memory import MemoryGuard
from tsq.runner.output import Output
from tsq.runner.pace import Pacer
from tsq.runner.summary import Summariser
from tsq.runner.teardown import LEFTOVER_GRACE, is_tsq
from tsq.runner.terminal import Console
from tsq.runner.usage import Usage
from tsq.sharing import leases

_FIRST_SAMPLE, _SLOWEST_SAMPLE = 0.25, 2.0
# A job that neither runs nor prints is sampled only so often, for what the clock alone changes.
_SAMPLE_ASLEEP = 30.0
# systemd signals one cgroup after another, and a job may exit with 0 before the runner's turn.
_BETWEEN_CGROUPS = 0.05


class Handover(NamedTuple):
    """What a runner is given: descriptors by the daemon, or a time limit by Slurm."""

    control: int | None = None
    leases: Sequence[int] = ()
    kill_wait: float | None = None  # From Slurm's SIGTERM to its SIGKILL.
    scope: str | None = None  # The cgroup in which each job gets one.


class Foreground(NamedTuple):
    """How `tsq run` ties the job to its own input and output."""

    echo: bool = True
    interactive: bool = False  # The job gets a terminal of its own, linked to this one.


def _is_in_a_step(process: psutil.Process) -> bool:
    """What srun starts is a child of Slurm's, and not of the job."""
    in_step = tree.variable(process, "SLURM_STEP_ID") is not None
    return in_step and tree.variable(process, "SLURM_JOB_ID") == os.environ.get("SLURM_JOB_ID")


class Supervisor:
    def __init__(
        self, attempt: Attempt, spec: Spec, handover: Handover, foreground: Foreground | None
    ) -> None:
        self._attempt, self.task, self._control = attempt, spec.task, handover.control
        self._leases = handover.leases
        self._foreground, self._kill_wait = foreground, handover.kill_wait
        # Whatever nohup told `tsq run` to ignore, it and its job go on ignoring.
        endings = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
        heeded = [each for each in endings if signal.getsignal(each) != signal.SIG_IGN]
        # Slurm's --signal sends these, and by default they would kill the runner.
        self._relayed = (signal.SIGUSR1, signal.SIGUSR2)
        self.console = Console() if foreground and foreground.interactive else None
        of_console = (signal.SIGWINCH, signal.SIGCONT) if self.console else ()
        self.signals = SignalPipe(signal.SIGCHLD, *heeded, *self._relayed, *of_console)
        self.limits, self._progress = Limits(spec.task), ProgressReader()
        self._pacer, self.summariser = Pacer(self._progress), Summariser(attempt, spec.task)
        echo = foreground is not None and foreground.echo
        self.output = Output(attempt, spec.task, echo, self.console, self._read)
        self.memory = MemoryGuard(spec, handover.scope)
        self.usage = Usage(self.processes, self.memory.limit)
        self.pid: int | None = None
        self.wait_status: int | None = None
        self.stop: Stop | None = None
        self.stop_signal = spec.task.stop_signal
        self.interrupted = False
        self._got_ctrl_c = False
        # In `tsq run CMD > >(tee file)`, the shell leaves tee as a child of this process.
        self._descendants = tree.Descendants()
        self._not_the_jobs = set(self._descendants.find(is_tsq))
        self._sampled_at = self._active_at = time.monotonic()
        self._stuck = StuckWatch(spec.stuck_after)
        self._began = uptime()
        self._born: float | None = None
        self._live = Live()
        self._deadline = math.inf
        self._look_for_stop_at = 0.0

    def _read(self, data: memoryview) -> None:
        self.limits.watch(data)
        self._pacer.take(data)
        self.summariser.take(data)

    @property
    def saw_ctrl_c(self) -> bool:
        return self.console.saw_ctrl_c if self.console else self._got_ctrl_c

    def close(self) -> None:
        self.memory.close()
        self.signals.close()
        if self.console:
            self.console.close()

    def processes(self) -> list[psutil.Process]:
        self._reap()
        found = self._descendants.find(lambda each: each in self._not_the_jobs or is_tsq(each))
        if self.stop and self._kill_wait is not None:
            found += (each for each in tree.search(_is_in_a_step, is_tsq) if each not in found)
        return found

    def grace_deadline(self) -> float:
        return self._deadline

    def _allow(self, grace: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + grace)

    def _take_edits(self) -> bool:
        """Whether there were any."""
        if self.stop or (task := self._attempt.edited(self.task)) == self.task:
            return False
        for lease in self._leases if task.vram and not self.task.vram else ():
            leases.shrink(lease, lease_units(task.vram))
        self.task, self.stop_signal = task, task.stop_signal
        self.limits.change(task)
        return True

    def request_stop(self, stop: Stop) -> None:
        """The first request is the reason; a later one can only shorten the grace."""
        self._take_edits()
        if self.wait_status is None:
            self.stop = self.stop or stop
        self._allow(self.task.grace if stop.grace is None else stop.grace)

    def _reap(self) -> None:
        while True:
            try:
                pid, status, used = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            self.usage.add_reaped(used)
            if pid == self.pid and self.wait_status is None:
                # At a shutdown the job and the runner are signalled together.
                if self.memory.has_cgroup and not self.stop:
                    time.sleep(_BETWEEN_CGROUPS)
                self._take_signals()
                self.wait_status = status

    def _take_signals(self) -> None:
        for number in self.signals.read():
            if number in self._relayed:
                if self.pid and self.wait_status is None:
                    os.kill(self.pid, number)
            elif self.console and number in (signal.SIGWINCH, signal.SIGCONT):
                self.console.follow()
            elif number in (signal.SIGINT, signal.SIGQUIT) and self._shares_terminal():
                # The job got it too, and it is the job's to handle: pdb breaks in with it.
                self._got_ctrl_c = True
            elif number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
                self._on_interrupt(number)

    def _shares_terminal(self) -> bool:
        try:
            with open("/dev/tty", "rb", buffering=0) as terminal:
                is_shared = self._foreground is not None and not self.console
                return is_shared and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False

    def _on_interrupt(self, number: int) -> None:
        self.interrupted = True
        name = signal_name(number)
        if self._foreground is not None:
            self.stop_signal = signal.SIGINT if number == signal.SIGINT else self.stop_signal
            self.request_stop(Stop(f"tsq run got {name}"))
        elif self._kill_wait is not None:
            grace = min(self.task.grace, longest_grace(self._kill_wait))
            self.request_stop(Stop(f"its runner got {name} on the node", "reboot", grace))
        else:
            self.request_stop(Stop(f"its runner got {name}, as at a shutdown", "reboot"))

    def _take_stops(self) -> None:
        assert self._control is not None
        for stop in receive_stops(self._control):
            self.request_stop(stop)

    def _look_for_stop_file(self) -> None:
        if self._kill_wait is not None and time.monotonic() >= self._look_for_stop_at:
            self._look_for_stop_at = time.monotonic() + 1
            if stop := self._attempt.stop():
                self.request_stop(stop)

    def pause(self, seconds: float) -> None:
        if self.console and not self.console.has_keyboard:
            self.console.follow()  # A shell's fg sends no signal to a job that is running.
            seconds = min(seconds, 0.1)
        waits = self.output.waits() | (self.console.waits() if self.console else {})
        waits[self.signals.descriptor] = select.POLLIN, self._on_signals
        if self._control is not None:
            waits[self._control] = select.POLLIN, self._take_stops
        poll = select.poll()
        for descriptor, (event, _) in waits.items():
            poll.register(descriptor, event)
        for descriptor, _ in poll.poll(max(0, seconds) * 1000):
            waits[descriptor][1]()
        self._look_for_stop_file()

    def _on_signals(self) -> None:
        self._take_signals()
        self._reap()

    @property
    def elapsed(self) -> float:
        return uptime() - self._began

    @property
    def _silent_since(self) -> float:
        return max(self.output.last_at, self.console.resumed_at if self.console else 0)

    @property
    def warning(self) -> str | None:
        log = self.output.log
        gap = log.dropped and f"{format_size(log.dropped)} of its log were lost: {log.error}"
        return gap or self.limits.warning or self.summariser.warning or self.usage.warning

    def _report(self) -> None:
        stuck = self._stuck.verdict(time.monotonic())
        silent = self.limits.stall_warning(self._silent_since)
        self._pacer.catch_up(self.output.tail)
        progress = self._progress.progress(time.monotonic())
        usage = dict(self.usage.totals)
        live = Live(self.pid, usage, stuck, self.warning, self._born, silent, list(progress))
        live = live._replace(memory=self.usage.memory if self.memory.limit else 0)
        try:
            if self._kill_wait is not None:
                self._attempt.beat()
            if live != self._live:
                self._attempt.write_live(live)
                self._live = live
        except OSError:
            pass  # The disk is full. The job goes on, and the next sample tries again.

    def _sample(self) -> None:
        now = time.monotonic()
        is_quiet = self.output.last_at < self._sampled_at and self._kill_wait is None
        if self._take_edits() or not (is_quiet and self.usage.is_asleep):
            self._active_at = now
        elif now < self._sampled_at + min(_SAMPLE_ASLEEP, (now - self._active_at) / 2):
            return
        self._sampled_at = now
        self.usage.sample()
        if stop := self.memory.check(self.usage.memory, self.processes):
            self.request_stop(stop)
        self._stuck.read(lines_of(self.output.take_news()), time.monotonic())
        self.limits.note_writes(self.usage.totals.get("write_bytes") or 0, self._silent_since)
        self.output.log.mark_gap()
        self.summariser.update(self.output.tail)
        self._report()

    def watch(self, pid: int) -> None:
        """Until the main process exits or must be stopped. Its pipe closing means nothing."""
        self.pid, self._born = pid, uptime()
        if self.console and self.console.keeper:
            self._not_the_jobs.add(self.console.keeper)
        self._report()
        interval, slowest = _FIRST_SAMPLE, _SLOWEST_SAMPLE / (2 if self.memory.limit else 1)
        sample_at = time.monotonic() + interval
        while self.wait_status is None and not self.stop:
            now = time.monotonic()
            limit_at, limit = self.limits.next_stop(self._silent_since)
            if limit and now >= limit_at:
                if not self._take_edits():
                    self.request_stop(limit)
            elif now >= sample_at:
                self._sample()
                interval = min(2 * interval, slowest)
                sample_at = time.monotonic() + interval
            else:
                self.pause(min(limit_at, sample_at) - now)
        if not self.stop:
            grace = self.task.grace
            self._allow(grace if self.saw_ctrl_c else min(grace, LEFTOVER_GRACE))
