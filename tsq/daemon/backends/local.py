"""Runs attempts on this machine, by handing their descriptors to a runner."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Collection, Iterable, Sequence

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

_LOOKS_A_SECOND, _LONGEST_PERIOD = 10, 10


class _Launcher:
    """The process that forks runners. It exits when the daemon does; the runners do not."""

    def __init__(self, log_path: str) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(2)
        with theirs, open(log_path, "ab") as log:
            self.process = subprocess.Popen(
                programs.command("tsq.runner"),
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def launch(self, attempt: Attempt, descriptors: Sequence[int]) -> None:
        try:
            socket.send_fds(self._socket, [b"%d %d" % (attempt.job, attempt.number)], descriptors)
        except OSError:
            self.process.kill()
            raise


class LocalBackend:
    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._shared, self._fleet = shared, fleet
        # Started at once, so that it has the daemon's version even if tsq is upgraded later.
        self._launcher = _Launcher(shared.home.daemon_log)
        self._controls: dict[int, int] = {}
        self._cleanups: dict[int, float] = {}
        self._looks_at_all, self._look_at_all_at = True, 0.0
        # The `tsq run` clients that wait for their descriptors in this turn.
        self.waiters: dict[str, Request] = {}

    def admit(self, request: Request, task: Task, given: Collection[str]) -> list[str]:
        return local_checks.admit(self._shared, self._fleet, request, task, given)

    def begin_cycle(self, must_be_current: bool) -> None:
        self.waiters.clear()
        self._looks_at_all = must_be_current or time.monotonic() >= self._look_at_all_at
        if self._looks_at_all:
            period = min(max(1, len(self._controls) / _LOOKS_A_SECOND), _LONGEST_PERIOD)
            self._look_at_all_at = time.monotonic() + period

    def can_skip(self, job: Record) -> bool:
        """Its FIFO tells of its runner's end, so a look finds only rarities, such as deletion."""
        if job.id not in self._controls or job.stop or (job.task.ready and not job.serves_on):
            self._shared.wakeups.wake_in(1)
            return False
        self._shared.wakeups.wake_in(self._look_at_all_at - time.monotonic())
        return not self._looks_at_all

    def late_results(self) -> Iterable[tuple[Record, LateResult]]:
        return ()  # A free lock shows that no result can come.

    def end_cycle(self) -> None:
        pass

    def is_suspended(self, waiter: str | None) -> bool:
        return waiter in self.waiters and tree.is_stopped(self.waiters[waiter].pid)

    def start(self, job: Record, leases: Sequence[int]) -> None:
        attempt = Attempt.of(self._shared.home, job)
        lock = attempt.create(Spec.of(job, self._shared.settings.notify.stuck_after))
        where = f" on GPU {','.join(map(str, job.launch.gpus))}" if leases and job.launch else ""
        self._shared.log_on_commit("job %d starts%s", job.id, where)
        self._hand_over(job, attempt, lock, leases, self.waiters.get(job.task.waiter or ""))

    def _hand_over(
        self, job: Record, attempt: Attempt, lock: int, leases: Sequence[int], to: Request | None
    ) -> None:
        """The lock travels held: a runner that took it itself would look dead while it started."""
        self._shared.close_after_cycle(lock)
        descriptors = [lock, self._shared.close_after_cycle(attempt.open_control()), *leases]

        def send() -> None:
            self._disconnect(job.id)
            self._connect(job)
            if to:
                to.answer({"attempt": job.attempt}, descriptors)
                return
            if self._launcher.process.poll() is not None:
                self._launcher = _Launcher(self._shared.home.daemon_log)
            self._launcher.launch(attempt, descriptors)

        self._shared.on_commit(send)

    def _connect(self, job: Record) -> int | None:
        if job.id not in self._controls:
            if (control := Attempt.of(self._shared.home, job).connect_control()) is None:
                return None
            self._controls[job.id] = control
            self._shared.wakeups.watch(control, lambda: self._on_hangup(job.id))
        return self._controls[job.id]

    def _on_hangup(self, job: int) -> None:
        self._disconnect(job)
        # Only a hint: a dying runner's FIFO can close before its lock comes free.
        self._shared.wakeups.wake_in(0.05)

    def _disconnect(self, job: int) -> None:
        if (control := self._controls.pop(job, None)) is not None:
            self._shared.wakeups.forget(control)
            os.close(control)

    def observe(self, job: Record) -> News:
        seen = observe(self._shared.home, job)
        if seen.verdict == "running":
            self._connect(job)
            if job.task.ready and job.launch and not job.launch.serves_on:
                summary = Attempt.of(self._shared.home, job).summary()
                return (
                    Ready(summary.port) if summary and summary.is_ready and summary.port else None
                )
        elif seen.verdict == "runner_died":
            self._clean_up_after(job)
        else:
            self._disconnect(job.id)
            self._cleanups.pop(job.id, None)
        return seen.event

    def _clean_up_after(self, job: Record) -> None:
        """A new runner ends what the dead one left, by the usual steps, and records the loss."""
        attempt = Attempt.of(self._shared.home, job)
        if time.monotonic() < self._cleanups.get(job.id, 0):
            return
        if attempt.spec() is None:
            assert job.launch
            os.makedirs(attempt.path, exist_ok=True)
            attempt.mark_started(Started(job.launch.at))
            os.close(attempt.create(Spec.of(job, 0)))
        if (lock := attempt.take_lock()) is not None:
            self._cleanups[job.id] = time.monotonic() + 1
            self._hand_over(job, attempt, lock, (), None)

    def stop(self, job: Record) -> None:
        if job.stop and (control := self._connect(job)) is not None:
            send_stop(control, job.stop)
            # Ctrl-Z stops a `tsq run`, which must wake to act. The open FIFO vouches for the pid.
            started = Attempt.of(self._shared.home, job).started()
            if started and started.runner_pid and tree.is_stopped(started.runner_pid):
                os.kill(started.runner_pid, signal.SIGCONT)
