"""Runs attempts on this machine, by handing their descriptors to a runner."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from tsq.attempt.directory import Attempt, Spec, Started, send_stop
from tsq.attempt.observe import observe
from tsq.core.job.events import LateResult, Ready
from tsq.core.job.record import Record, Task
from tsq.daemon.backends import local_checks
from tsq.daemon.backends.base import News
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request
from tsq.home import programs
from tsq.linux import tree

# All running jobs are looked at once in a period. That grows with their number, within bounds, so
# as to keep to this rate.
_LOOKS_A_SECOND = 10
_SHORTEST_PERIOD, _LONGEST_PERIOD = 1, 10
_SECONDS_TO_REACH_LAUNCHER = 2
_SECONDS_AFTER_HANGUP = 0.05
_SECONDS_BETWEEN_CLEANUPS = 1


class _Launcher:
    """The process that forks runners. It exits when the daemon does; the runners do not."""

    def __init__(self, log_path: str) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(_SECONDS_TO_REACH_LAUNCHER)
        with theirs, open(log_path, "ab") as log:
            self.process = subprocess.Popen(
                programs.command("tsq.runner"),
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def launch(self, attempt: Attempt, descriptors: Sequence[int]) -> None:
        """Hand an attempt to the launcher. One that does not take it is killed, to be replaced."""
        try:
            socket.send_fds(self._socket, [b"%d %d" % (attempt.job, attempt.number)], descriptors)
        except OSError:
            self.process.kill()
            raise


class LocalBackend:
    """The `Backend` for this machine.

    It keeps each running job's control FIFO open. That carries stops to the runner, and wakes the
    daemon when the runner ends.
    """

    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared, self._fleet = shared, fleet
        # Started at once, so that it has the daemon's version even if tsq is upgraded later.
        self._launcher = _Launcher(shared.home.daemon_log)
        self._controls: dict[int, int] = {}  # The daemon's end of each FIFO, by job.
        # For each job whose runner died, the earliest time to send another to clean up.
        self._next_cleanup_at: dict[int, float] = {}
        self._looks_at_all = True  # This cycle looks at every running job.
        self._look_at_all_at = 0.0
        # The `tsq run` clients that wait for their descriptors in this cycle, by `Task.waiter`.
        self.waiters: dict[str, Request] = {}

    def admit(
        self, request: Request, task: Task, given: Collection[str], env: Mapping[str, str]
    ) -> list[str]:
        return local_checks.admit(self._shared, self._fleet, request, task, given)

    def begin_cycle(self, must_be_current: bool) -> None:
        self.waiters.clear()
        self._looks_at_all = must_be_current or time.monotonic() >= self._look_at_all_at
        if self._looks_at_all:
            period = len(self._controls) / _LOOKS_A_SECOND
            period = min(max(_SHORTEST_PERIOD, period), _LONGEST_PERIOD)
            self._look_at_all_at = time.monotonic() + period

    def can_skip(self, job: Record) -> bool:
        """Return whether this cycle need not observe a running job, and schedule a later cycle.

        Most jobs can be skipped. The FIFO tells of the runner's end, so a look would find only
        rare things, such as a deleted directory.
        """
        is_server_starting = job.task.ready and not job.serves_on
        if job.id not in self._controls or job.stop or is_server_starting:
            self._shared.wakeups.wake_in(_SHORTEST_PERIOD)
            return False
        self._shared.wakeups.wake_in(self._look_at_all_at - time.monotonic())
        return not self._looks_at_all

    def late_results(self) -> Iterable[tuple[Record, LateResult]]:
        return ()  # A job is lost here only once its lock is free, so no result can follow.

    def end_cycle(self) -> None:
        pass

    def is_suspended(self, waiter: str | None) -> bool:
        """Return whether this `tsq run` is suspended, as by Ctrl-Z, and so cannot run its job."""
        return waiter in self.waiters and tree.is_stopped(self.waiters[waiter].pid)

    def start(self, job: Record, leases: Sequence[int]) -> None:
        attempt = Attempt.of(self._shared.home, job)
        lock = attempt.create(Spec.of(job, self._shared.settings.notify.stuck_after))
        where = f" on GPU {job.launch.card_numbers}" if job.launch and job.launch.gpus else ""
        self._shared.log_on_commit("job %d starts%s", job.id, where)
        waiter = self.waiters.get(job.task.waiter) if job.task.waiter else None
        self._hand_over(job, attempt, lock, leases, waiter)

    def _hand_over(
        self,
        job: Record,
        attempt: Attempt,
        lock: int,
        leases: Sequence[int],
        waiter: Request | None,
    ) -> None:
        """After the commit, send the attempt's descriptors to its `tsq run` or to the launcher.

        The lock is sent while it is held: a runner that took it itself would look dead as it
        started.
        """
        self._shared.close_after_cycle(lock)
        control = self._shared.close_after_cycle(attempt.open_control())
        descriptors = [lock, control, *leases]

        def send() -> None:
            self._disconnect(job.id)
            self._connect(job)
            if waiter:
                waiter.answer({"attempt": job.attempt}, descriptors)
                return
            if self._launcher.process.poll() is not None:
                self._launcher = _Launcher(self._shared.home.daemon_log)
            self._launcher.launch(attempt, descriptors)

        self._shared.on_commit(send)

    def _connect(self, job: Record) -> int | None:
        """Return the daemon's end of the job's FIFO, now watched, or None if no runner has it."""
        if job.id not in self._controls:
            if (control := Attempt.of(self._shared.home, job).connect_control()) is None:
                return None
            self._controls[job.id] = control
            self._shared.wakeups.watch(control, lambda: self._on_hangup(job.id))
        return self._controls[job.id]

    def _on_hangup(self, job: int) -> None:
        self._disconnect(job)
        # Only a hint: a dying runner's FIFO can close before its lock comes free.
        self._shared.wakeups.wake_in(_SECONDS_AFTER_HANGUP)

    def _disconnect(self, job: int) -> None:
        if (control := self._controls.pop(job, None)) is not None:
            self._shared.wakeups.forget(control)
            os.close(control)

    def observe(self, job: Record) -> News:
        seen = observe(self._shared.home, job)
        if seen.verdict == "running":
            self._connect(job)
            if job.task.ready and job.launch and not job.launch.serves_on:
                return self._readiness(job)
        elif seen.verdict == "runner_died":
            self._clean_up_after(job)
        else:
            self._disconnect(job.id)
            self._next_cleanup_at.pop(job.id, None)
        return seen.event

    def _readiness(self, server: Record) -> Ready | None:
        """Return `Ready` once the server's runner has seen its `--ready` pattern."""
        summary = Attempt.of(self._shared.home, server).summary()
        if summary and summary.is_ready and summary.port:
            return Ready(summary.port)
        return None

    def _clean_up_after(self, job: Record) -> None:
        """Send a new runner to end what a dead one left of the job, and to record the loss."""
        attempt = Attempt.of(self._shared.home, job)
        if time.monotonic() < self._next_cleanup_at.get(job.id, 0):
            return
        if attempt.spec() is None:
            # The directory is deleted or damaged. It is made again, with a marker so that the new
            # runner does not take the job for one that has yet to run.
            assert job.launch
            os.makedirs(attempt.path, exist_ok=True)
            attempt.mark_started(Started(job.launch.at))
            os.close(attempt.create(Spec.of(job, stuck_after=0)))
        if (lock := attempt.take_lock()) is not None:
            self._next_cleanup_at[job.id] = time.monotonic() + _SECONDS_BETWEEN_CLEANUPS
            self._hand_over(job, attempt, lock, leases=(), waiter=None)

    def stop(self, job: Record) -> None:
        if job.stop and (control := self._connect(job)) is not None:
            send_stop(control, job.stop)
            # A `tsq run` that Ctrl-Z has suspended must wake to act. Its end of the FIFO is open,
            # so the pid has not been reused.
            started = Attempt.of(self._shared.home, job).started()
            if started and started.runner_pid and tree.is_stopped(started.runner_pid):
                os.kill(started.runner_pid, signal.SIGCONT)
