"""Talks to the probe, a process that reads the cards and may hang, crash or outlive SIGKILL."""

import json
import os
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import Scan
from tsq.core.job.stopping import signal_name
from tsq.core.stored import unpack
from tsq.core.units import MIB
from tsq.daemon.wakeups import Wakeups
from tsq.home import programs

# No new probe is started while so many killed ones have not gone.
MOST_STUCK = 3
_MESSAGE_STARTS = (b'{"count":', b'{"touching":', b'{"snapshot":')


class Failure(NamedTuple):
    """Why a probe gave no scan."""

    card: int | None  # The index of the card that it was reading, if any.
    problem: str | None  # None if it exited on purpose, so that a new probe answers.


def _describe_crash(status: int) -> str | None:
    """Say how a probe died, from the return code of its process. A clean exit is no crash."""
    if status == 0:
        return None
    how = signal_name(-status) if status < 0 else f"exit code {status}"
    return f"NVML crashed ({how})"


class Prober:
    """Starts a probe when one is needed, and asks it for scans without ever waiting for it."""

    def __init__(self, wakeups: Wakeups) -> None:
        self._wakeups = wakeups
        self._process: subprocess.Popen[bytes] | None = None
        self._killed: list[subprocess.Popen[bytes]] = []
        self._received = b""  # The start of a line whose end has yet to come.
        self._touching: int | None = None  # The index of the card that it is reading.
        self._answer: Scan | None = None
        self._heard_at = 0.0
        self._has_spoken = False
        self.busy = False  # It has been asked, and has not answered.
        self.card_count = 0

    @property
    def is_open(self) -> bool:
        return self._process is not None

    @property
    def silent_for(self) -> float:
        """Return how many seconds the probe has been at its present step."""
        return time.monotonic() - self._heard_at

    @property
    def is_starting(self) -> bool:
        """Return whether the probe has said nothing yet, and so is still starting NVML."""
        return not self._has_spoken

    def count_stuck(self) -> int:
        """Return how many probes were killed and have not gone."""
        self._killed = [each for each in self._killed if each.poll() is None]
        return len(self._killed)

    def ask(self, skip: Sequence[int]) -> None:
        """Ask for a scan of all cards but those with these indices. `poll` has the answer."""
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
        self.busy = True
        self._touching = None
        self._heard_at = time.monotonic()
        assert self._process.stdin
        try:
            question = {"skip": skip, "expected": self.card_count}
            self._process.stdin.write(json.dumps(question).encode() + b"\n")
        except BrokenPipeError:
            pass  # poll() will find it dead.

    def _receive(self) -> None:
        assert self._process and self._process.stdout
        descriptor = self._process.stdout.fileno()
        data = os.read(descriptor, MIB)
        if not data:
            self._wakeups.forget(descriptor)
        *lines, self._received = (self._received + data).split(b"\n")
        for line in lines:
            # A .pth file or a sitecustomize may print before the probe's own code runs.
            if not line.startswith(_MESSAGE_STARTS):
                continue
            message = json.loads(line)
            self._heard_at = time.monotonic()
            self._touching = message.get("touching")
            self._has_spoken = True
            self.card_count = message.get("count", self.card_count)
            if "snapshot" in message:
                self._answer = unpack(Scan, message["snapshot"])

    def poll(self, timeout: float) -> Scan | Failure | None:
        """Return the scan that was asked for, or why there will be none, or None for now.

        `timeout` is for each step, since attaching many cards is slow but not stuck.
        """
        self.count_stuck()  # This also reaps those that have gone.
        if not (self.busy and self._process):
            return None
        if self._process.poll() is not None:
            self._receive()  # Its last message names the card that it died on.
        if answer := self._answer:
            self.busy = False
            self._answer = None
            return answer
        status = self._process.returncode
        if status is not None:
            problem = _describe_crash(status)
        elif self.silent_for >= timeout:
            problem = "NVML hangs"
        else:
            self._wakeups.wake_in(timeout - self.silent_for)
            return None
        self.close()
        return Failure(self._touching, problem)

    def close(self) -> None:
        """Kill the probe. Do not wait, since one inside a dead driver cannot be killed."""
        if process := self._process:
            assert process.stdin and process.stdout
            self._wakeups.forget(process.stdout.fileno())
            process.kill()
            process.stdin.close()
            process.stdout.close()
            self._killed.append(process)
        self._process = None
        self._received = b""
        self._answer = None
        self.busy = False
