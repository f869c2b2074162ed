"""Stand-ins for the processes that the daemon starts. They speak the real protocols."""

import itertools
import json
import os
import socket
import time

from tsq.attempt.directory import Started, Summary, receive_stops
from tsq.core.job.record import Outcome
from tsq.core.stored import pack_all

MOST_DESCRIPTORS = 16
UNUSED_PIDS = itertools.count(2**22 + 1)  # Above the kernel's highest.


class Process:
    """As much of a `Popen` as the daemon uses. Without a status, it runs for ever."""

    def __init__(self, status=None):
        self.returncode = status

    def poll(self):
        return self.returncode

    def kill(self):
        self.returncode = -9


class Launcher(Process):
    def __init__(self, stdin):
        super().__init__()
        self.socket = socket.socket(fileno=os.dup(stdin))
        self.socket.setblocking(False)

    def receive(self):
        """Yields the job, the attempt's number and the descriptors of each new start."""
        while True:
            try:
                message, descriptors, _, _ = socket.recv_fds(self.socket, 64, MOST_DESCRIPTORS)
            except BlockingIOError:
                return
            job, number = map(int, message.split())
            yield job, number, descriptors


class Runner:
    """Holds an attempt's lock, FIFO and leases, and writes its files. It runs no command."""

    def __init__(self, attempt, descriptors):
        self.attempt, self._descriptors = attempt, descriptors
        self._started_at, self._stop = time.time(), None
        self.pid = next(UNUSED_PIDS)
        started = Started(self._started_at, runner_pid=self.pid, reads_stop=True, reads_limits=True)
        attempt.mark_started(started)

    @property
    def stop(self):
        """The last request to stop that the daemon has sent, if any."""
        _lock, control, *_leases = self._descriptors
        try:
            self._stop = receive_stops(control)[-1]
        except BlockingIOError:
            pass
        return self._stop

    def report_ready(self, port):
        self.attempt.write_summary(Summary(port=port, is_ready=True))

    def end(self, state, **fields):
        outcome = Outcome(state, time.time(), started_at=self._started_at, **fields)
        self.attempt.publish(outcome)
        self.close()

    def close(self):
        while self._descriptors:
            os.close(self._descriptors.pop())


class Probe(Process):
    def __init__(self):
        super().__init__()
        self._questions, self.stdin = _pipe()
        self.stdout, self._answers = _pipe()
        os.set_blocking(self._questions.fileno(), False)

    def answer(self, scan):
        """Gives this scan, if the daemon has asked for one."""
        if self.returncode is None and self._questions.read(1 << 16):
            self._answers.write(json.dumps({"snapshot": pack_all(scan)}).encode() + b"\n")

    def kill(self):
        super().kill()
        for file in (self._questions, self.stdin, self.stdout, self._answers):
            file.close()


def _pipe():
    reader, writer = os.pipe()
    return open(reader, "rb", buffering=0), open(writer, "wb", buffering=0)
