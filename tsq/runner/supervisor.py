"""The runner's loop, which watches a job from its start to the end of its last process."""

import math
import os
import select
import signal
import time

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
from tsq.runner import signals
from tsq.runner.background import Background
from tsq.runner.handover import Foreground, Handover
from tsq.runner.limits import Limits
from tsq.runner.memory import MemoryGuard
from tsq.runner.output import Output
from tsq.runner.pace import Pacer
from tsq.runner.revival import Reviver
from tsq.runner.snapshot import SnapshotUse
from tsq.runner.summary import Summariser
from tsq.runner.teardown import LEFTOVER_GRACE, Grace, is_tsq
from tsq.runner.terminal import Console
from tsq.runner.tracking.tracker import Tracker
from tsq.runner.usage import Usage
from tsq.runner.waits import Wait, handle_ready
from tsq.sharing import leases

# All these times are in seconds. The interval between samples doubles, from the first to a longest.
_FIRST_INTERVAL = 0.25
_LONGEST_INTERVAL = 2.0
_LONGEST_INTERVAL_OF_A_SEARCH = 0.25
_LONGEST_INTERVAL_WITH_RAM = 1.0
# A job that neither runs nor prints is still sampled, for what the clock alone changes.
_LONGEST_INTERVAL_ASLEEP = 30.0
_BACKGROUND_INTERVAL = 0.5
_STOP_FILE_INTERVAL = 1.0
_KEYBOARD_INTERVAL = 0.1
# systemd signals one cgroup after another, so a job may exit with 0 before its runner is signalled.
_BETWEEN_CGROUPS = 0.05


def _is_in_a_step(process: psutil.Process) -> bool:
    """Return whether srun started this process for the Slurm job that the runner is in.

    Such a process is a child of Slurm's own daemon, so it is not among the job's descendants.
    """
    in_step = tree.variable(process, "SLURM_STEP_ID") is not None
    return in_step and tree.variable(process, "SLURM_JOB_ID") == os.environ.get("SLURM_JOB_ID")


class Supervisor:
    """Watches one job: carries its output, samples it, and takes signals, edits and stops.

    It is also the `Ending` through which the teardown sees the job.
    """

    def __init__(
        self,
        attempt: Attempt,
        spec: Spec,
        handover: Handover,
        foreground: Foreground | None,
        snapshot: SnapshotUse,
    ) -> None:
        self._attempt = attempt
        self._snapshot = snapshot
        self._handover = handover
        self._foreground = foreground
        self._is_under_slurm = handover.kill_wait is not None
        self.task = spec.task  # With the limits of any edit since.

        self.console = Console() if foreground and foreground.interactive else None
        self.signals = SignalPipe(*signals.to_catch(has_console=self.console is not None))
        self.limits = Limits(spec.task)
        self._progress = ProgressReader()
        self._progress_pacer = Pacer(self._progress)
        self.summariser = Summariser(attempt, spec.task, before_ready=snapshot.deliver_so_far)
        curves = self.summariser.curves
        self.tracker = Tracker(attempt, spec, curves, snapshot.outside, self._on_redirected_output)
        echo = foreground is not None and foreground.echo
        self.output = Output(attempt, spec.task, echo, self.console, self._on_output)
        self.memory = MemoryGuard(spec, handover.scope)
        self.usage = Usage(self.processes, self.memory.limit)
        self._stuck = StuckWatch(spec.stuck_after)

        # The job's main process.
        self.pid: int | None = None
        self._born: float | None = None  # In seconds after the boot.
        self.exit_code: int | None = None  # None until it has exited, and negative for a signal.
        self.background = Background(spec)
        self._waits_for_background = False
        self._descendants = tree.Descendants()
        # In `tsq run CMD > >(tee file)`, the shell leaves tee as a child of this process.
        self._not_the_jobs = set(self._descendants.find(is_tsq))

        self.stop: Stop | None = None  # Why the job is being stopped.
        self.stop_signal = spec.task.stop_signal
        self.interrupted = False  # The runner itself was told to end.
        self._got_ctrl_c = False
        self._grace = Grace()
        self._is_saving = False
        self._reviver = Reviver(attempt, spec)
        self._look_for_stop_at = 0.0

        self._began = uptime()
        self._sampled_at = self._active_at = time.monotonic()
        self._interval = _FIRST_INTERVAL
        self._sample_at = math.inf
        self._reported = Live()

    def _on_output(self, data: memoryview) -> None:
        self.limits.watch(data)
        self._progress_pacer.take(data)
        self.summariser.take(data)

    def _on_redirected_output(self, data: bytes) -> None:
        self._progress.read(data, time.monotonic())

    @property
    def saw_ctrl_c(self) -> bool:
        """Whether the user of `tsq run` has pressed Ctrl-C, which the job was left to handle."""
        return self.console.saw_ctrl_c if self.console else self._got_ctrl_c

    @property
    def _goes_on(self) -> bool:
        return (self.exit_code is None or self._waits_for_background) and not self.stop

    def close(self) -> None:
        self.memory.close()
        self.signals.close()
        if self.console:
            self.console.close()

    def processes(self) -> list[psutil.Process]:
        """Return the job's processes. During a stop under Slurm, those of srun are included."""
        self._reap()
        found = self._descendants.find(lambda each: each in self._not_the_jobs or is_tsq(each))
        if self.stop and self._is_under_slurm:
            found += (each for each in tree.search(_is_in_a_step, is_tsq) if each not in found)
        self.background.note_parents(found)
        return found

    def grace(self) -> Grace:
        return self._grace

    def note_saving(self) -> None:
        if self.stop and not self._is_saving:
            self._is_saving = True
            self._report()

    def _limit_grace(self, exactly: float | None) -> None:
        """End the grace within so many seconds, or for None within the task's own grace."""
        own = self.task.grace, self.task.longest_grace
        grace = (
            Grace.starting_now(*own) if exactly is None else Grace.starting_now(exactly, exactly)
        )
        self._grace = self._grace.or_sooner(grace)

    def _take_edits(self) -> bool:
        """Take on the limits that `tsq edit` has changed, and return whether there were any."""
        if self.stop:
            return False
        task = self._attempt.edited(self.task)
        if task == self.task:
            return False
        if task.vram and not self.task.vram:  # It took its cards whole, and now shares them.
            for lease in self._handover.leases:
                leases.shrink(lease, lease_units(task.vram))
        self.task = task
        self.stop_signal = task.stop_signal
        self.limits.change(task)
        return True

    def request_stop(self, stop: Stop) -> None:
        """Have the job stop. The first request is the reason; a later one may shorten the grace."""
        self._take_edits()
        if self._goes_on:
            self.stop = stop
            self._attempt.mark_stopping()
        self._limit_grace(stop.grace)

    def _reap(self) -> None:
        """Reap every child that has exited, and note the main process's status if it is one."""
        while exited := tree.next_exited_child():
            pid, exit_code = exited
            is_main = pid == self.pid and self.exit_code is None
            if not is_main:
                self.background.note_exit(pid, exit_code)
            elif exit_code == 0 and not self.stop:
                self.background.note_main_exit(pid)
            _, _, used = os.wait4(pid, 0)
            self.usage.add_reaped(used)
            if is_main:
                # At a shutdown the job and the runner are signalled together. The runner's signal
                # is taken first, so that it counts as the reason for the job's end.
                if self.memory.has_cgroup and not self.stop:
                    time.sleep(_BETWEEN_CGROUPS)
                self._take_signals()
                self.exit_code = exit_code

    def _take_signals(self) -> None:
        for number in self.signals.read():
            if number in signals.RELAYED:
                if self.pid and self.exit_code is None:
                    os.kill(self.pid, number)
            elif self.console and number in signals.FOR_THE_CONSOLE:
                self.console.follow()
            elif self._foreground and not self.console and signals.reached_the_job_too(number):
                # The job got it too, and it is the job's to handle: pdb breaks in with it.
                self._got_ctrl_c = True
            elif number in signals.INTERRUPTS:
                self._on_interrupt(number)

    def _on_interrupt(self, number: int) -> None:
        """Stop the job, because the runner itself got a signal that tells it to end."""
        self.interrupted = True
        name = signal_name(number)
        if self._foreground is not None:
            if number == signal.SIGINT:
                self.stop_signal = signal.SIGINT
            self.request_stop(Stop(f"tsq run got {name}"))
        elif self._handover.kill_wait is not None:
            grace = min(self.task.grace, longest_grace(self._handover.kill_wait))
            self.request_stop(Stop(f"its runner got {name} on the node", "reboot", grace))
        else:
            self.request_stop(Stop(f"its runner got {name}, as at a shutdown", "reboot"))

    def _take_stops(self) -> None:
        assert self._handover.control is not None
        for stop in receive_stops(self._handover.control):
            self.request_stop(stop)

    def _look_for_stop_file(self) -> None:
        """Under Slurm, where no FIFO reaches the runner, look now and then for `stop.json`."""
        if self._is_under_slurm and time.monotonic() >= self._look_for_stop_at:
            self._look_for_stop_at = time.monotonic() + _STOP_FILE_INTERVAL
            if stop := self._attempt.stop():
                self.request_stop(stop)

    def pause(self, seconds: float) -> None:
        """Wait at most so long for output, keys, a signal or a stop, and handle what comes."""
        if self.console and not self.console.has_keyboard:
            self.console.follow()  # A shell's fg sends no signal to a job that is running.
            seconds = min(seconds, _KEYBOARD_INTERVAL)
        waits = self.output.waits()
        if self.console:
            waits.update(self.console.waits())
        waits[self.signals.descriptor] = Wait(select.POLLIN, self._on_signals)
        if self._handover.control is not None:
            waits[self._handover.control] = Wait(select.POLLIN, self._take_stops)
        handle_ready(waits, seconds)
        self._look_for_stop_file()

    def _on_signals(self) -> None:
        self._take_signals()
        self._reap()

    @property
    def elapsed(self) -> float:
        return uptime() - self._began

    @property
    def _silent_since(self) -> float:
        """When the job last printed or logged a point, or was last resumed after a Ctrl-Z."""
        resumed_at = self.console.resumed_at if self.console else -math.inf
        return max(self.output.last_at, self.tracker.active_at, resumed_at)

    @property
    def warning(self) -> str | None:
        """The most important thing that has gone wrong without ending the job, if any has."""
        log = self.output.log
        if log.dropped:
            return f"{format_size(log.dropped)} of its log were lost: {log.error}"
        parts = self.background, self.limits, self.summariser, self.usage
        return next((part.warning for part in parts if part.warning), None)

    def _report(self) -> None:
        """Write `live.json` if it is out of date, and under Slurm show that the runner lives."""
        self._progress_pacer.catch_up(self.output.tail)
        live = Live(
            pid=self.pid,
            usage=dict(self.usage.totals),
            stuck=self._stuck.verdict(time.monotonic()),
            warning=self.warning,
            born=self._born,
            silent=self.limits.stall_warning(self._silent_since),
            progress=list(self._progress.progress(time.monotonic())),
            memory=self.usage.memory if self.memory.limit else 0,
            background=self.background.note,
            is_saving=self._is_saving,
        )
        try:
            if self._is_under_slurm:
                self._attempt.beat()
            if live != self._reported:
                self._attempt.write_live(live)
                self._reported = live
        except OSError:
            pass  # The disk is full. The job goes on, and the next sample tries again.

    def _is_idle(self) -> bool:
        """Return whether the job has neither printed nor run since the last sample.

        Under Slurm a job never counts as idle, since each sample is also the runner's heartbeat.
        """
        has_printed = self.output.last_at >= self._sampled_at
        has_work = has_printed or self._is_under_slurm or self.tracker.is_behind
        return not has_work and self.usage.is_asleep

    def _sample(self) -> None:
        """Take any edit, measure the job and report on it. An idle job is measured less often."""
        now = time.monotonic()
        was_edited = self._take_edits()
        if was_edited or not self._is_idle():
            self._active_at = now
        else:
            idle_for = now - self._active_at
            if now < self._sampled_at + min(idle_for / 2, _LONGEST_INTERVAL_ASLEEP):
                return
        self._sampled_at = now
        self.usage.sample()
        if stop := self.memory.check(self.usage.memory, self.processes):
            self.request_stop(stop)
        self.tracker.look(self.usage.pids)
        self._stuck.read(lines_of(self.output.take_news()), time.monotonic())
        self.limits.note_writes(self.usage.totals.get("write_bytes") or 0, self._silent_since)
        self._snapshot.keep_up()
        self.output.log.mark_gap()
        self.summariser.update(self.task, self.tracker.complaints)
        self._report()

    def _keep_limits(self, seconds: float) -> None:
        """Do the next thing that is due: stop the job at a limit, sample it, or wait so long."""
        now = time.monotonic()
        due = self.limits.next_stop(self._silent_since)
        if due.stop and now >= due.at:
            was_edited = self._take_edits()  # An edit may just have lifted the limit.
            if due.stop.cause == "stalled":  # So may a point that the job has just logged.
                self.tracker.look(self.usage.pids)
            if not was_edited and self.limits.next_stop(self._silent_since).at <= now:
                self.request_stop(due.stop)
        elif now >= self._sample_at:
            self._sample()
            self._reviver.keep_up()
            if self.console and (warning := self.limits.time_warning(self._attempt.job)):
                self.console.say(warning)
            longest = _LONGEST_INTERVAL_WITH_RAM if self.memory.limit else _LONGEST_INTERVAL
            if self.task.stop_early:  # A verdict that comes late saves little.
                longest = _LONGEST_INTERVAL_OF_A_SEARCH
            self._interval = (
                _FIRST_INTERVAL if self.tracker.is_behind else min(2 * self._interval, longest)
            )
            self._sample_at = time.monotonic() + self._interval
        else:
            self.pause(min(due.at - now, self._sample_at - now, seconds))

    def _is_at_work(self) -> bool:
        return self.background.is_awaited and self.background.is_at_work(self.processes())

    def _outwait_background(self) -> None:
        """Go on with the job for as long as what its shell has left behind is at work."""
        self._waits_for_background = True
        began = time.monotonic()
        # A scan can miss a process whose parent exits during it, so "none" takes two.
        while self._goes_on and (self._is_at_work() or self._is_at_work()):
            self._report()
            pause = min(_FIRST_INTERVAL / 10 + (time.monotonic() - began) / 4, _BACKGROUND_INTERVAL)
            look_at = time.monotonic() + pause
            while self._goes_on and time.monotonic() < look_at and tree.has_children():
                self._keep_limits(look_at - time.monotonic())
            if self.saw_ctrl_c:  # What is in the background ignores the keyboard.
                self.request_stop(Stop("interrupted from the terminal"))
        self._reap()
        self._waits_for_background = False
        if self.background.failure:
            self.exit_code = self.background.failure.exit_code

    def watch(self, pid: int) -> None:
        """Watch the job until it has ended by itself, or until it must be stopped.

        The closing of its pipes does not end the watch, since a job may close them and go on.
        """
        self.pid = pid
        self._born = uptime()
        if self.console and self.console.keeper:
            self._not_the_jobs.add(self.console.keeper)
        self._report()
        self._sample_at = time.monotonic() + self._interval
        while self._goes_on:
            self._keep_limits(math.inf)
        if not self.stop:
            self._outwait_background()
        self.background.close()
        if not self.stop:  # After a Ctrl-C, the processes that are left may still be saving.
            self._limit_grace(None if self.saw_ctrl_c else min(self.task.grace, LEFTOVER_GRACE))
