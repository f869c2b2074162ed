"""Keeps a probe process at arm's length: it may hang, crash, or outlive SIGKILL."""

import json
import os
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import Scan
from tsq.core.job.stopping import signal_name
from tsq.core.stored import unpack
from tsq.daemon.wakeups import Wakeups
from tsq.home import programs

MOST_STUCK = 3
_MESSAGE_STARTS = (b'{"count":', b'{"touching":', b'{"snapshot":')


class Failure(NamedTuple):
    card: int | None  # The index that it was touching.
    problem: str | None  # None if it bowed out for a fresh probe to answer.


class Prober:
    def __init__(self, wakeups: Wakeups) -> None:
        self._wakeups = wakeups
        self._process: subprocess.Popen[bytes] | None = None
        self._killed: list[subprocess.Popen[bytes]] = []
        self._received = b""
        self._touching: int | None = None
        self._answer: Scan | None = None
        self._heard_at = 0.0
        self._has_spoken = False
        self.busy = False
        self.card_count = 0

    @property
    def is_open(self) -> bool:
        return self._process is not None

    def silence(self) -> tuple[float, bool]:
        """How long it has been at its present step, and whether that is starting NVML."""
        return time.monotonic() - self._heard_at, not self._has_spoken

    def stuck(self) -> int:
        """How many probes were killed and have not gone."""
        self._killed = [each for each in self._killed if each.poll() is None]
        return len(self._killed)

    def ask(self, skip: Sequence[int]) -> None:
        if self._process and self._process.poll() is not None:
            self.close()
        if self._process is None:
            self._process = subprocess.Popen(
                programs.command("tsq.probe"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
            self._has_spoken = False
            assert self._process.stdout
            self._wakeups.watch(self._process.stdout.fileno(), self._receive)
        self.busy, self._touching, self._heard_at = True, None, time.monotonic()
        assert self._process.stdin
        try:
            question = {"skip": skip, "expected": self.card_count}
            self._process.stdin.write(json.dumps(question).encode() + b"\n")
        except BrokenPipeError:
            pass  # poll() will find it dead.

    def _receive(self) -> None:
        assert self._process and self._process.stdout
        descriptor = self._process.stdout.fileno()
        if not (data := os.read(descriptor, 1 << 20)):
            self._wakeups.forget(descriptor)
        *lines, self._received = (self._received + data).split(b"\n")
        # A .pth file or a sitecustomize may print before the probe's own code runs.
        for message in (json.loads(line) for line in lines if line.startswith(_MESSAGE_STARTS)):
            self._heard_at, self._touching = time.monotonic(), message.get("touching")
            self._has_spoken = True
            self.card_count = message.get("count", self.card_count)
            if "snapshot" in message:
                self._answer = unpack(Scan, message["snapshot"])

    def poll(self, timeout: float) -> Scan | Failure | None:
        """`timeout` is for each step, since attaching many cards is slow but not stuck."""
        self.stuck()
        if not (self.busy and self._process):
            return None
        if self._process.poll() is not None:
            self._receive()  # Its last words name the card.
        if answer := self._answer:
            self.busy, self._answer = False, None
            return answer
        if (status := self._process.returncode) is not None:
            how = signal_name(-status) if status < 0 else f"exit code {status}"
            problem = f"NVML crashed ({how})" if status else None
        elif (left := self._heard_at + timeout - time.monotonic()) <= 0:
            problem = "NVML hangs"
        else:
            self._wakeups.wake_in(left)
            return None
        self.close()
        return Failure(self._touching, problem)

    def close(self) -> None:
        """Never waits, since a probe inside a dead driver cannot be killed."""
        if process := self._process:
            assert process.stdin and process.stdout
            self._wakeups.forget(process.stdout.fileno())
            process.kill()
            process.stdin.close()
            process.stdout.close()
            self._killed.append(process)
        self._process, self._received, self._answer, self.busy = None, b"", None, False
