"""Runs a helper program without blocking the daemon. SIGCHLD wakes the loop when it ends."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tsq.daemon.wakeups import Wakeups
from tsq.linux import files, process

_CANNOT_RUN = 127  # As a shell reports it.


class Finished(NamedTuple):
    """How a helper program ended, and what it printed."""

    status: int  # The exit code, or the negated number of the signal that killed it.
    output: str
    errors: str
    timed_out: bool = False

    @property
    def complaint(self) -> str:
        """Return the one line that best says what went wrong."""
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        return lines[-1] if lines else f"exit status {self.status}"


def _memory_file(content: bytes = b"") -> int:
    """Return the descriptor of a new file in memory that holds `content`.

    Unlike a pipe, it never fills up and never has to be read in time.
    """
    descriptor = process.memory_file()
    files.write_all(descriptor, content)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def _take_text(descriptor: int) -> str:
    """Read a file in memory from its start, and close it."""
    with open(descriptor, errors="replace") as file:
        file.seek(0)
        return file.read()


class Child:
    """A helper program that has been started. Call `poll` in each cycle until it has ended.

    A program that cannot be started raises nothing, but ends at once with status 127.
    """

    def __init__(
        self,
        wakeups: Wakeups,
        argv: Sequence[str],
        timeout: float,
        *,
        stdin: bytes = b"",
        stdout: int | None = None,
        env: Mapping[str, str] | None = None,
        keep: Sequence[int] = (),
        prepare: Callable[[], None] | None = None,  # Called in the new process.
    ) -> None:
        self._wakeups = wakeups
        self.started_at = time.monotonic()
        self._deadline = self.started_at + timeout
        self._finished: Finished | None = None
        descriptors: list[int] = []
        try:
            for content in (stdin, b"", b""):
                descriptors.append(_memory_file(content))
            self._input, self._output, self._errors = descriptors
            self._process = subprocess.Popen(
                argv,
                stdin=self._input,
                stdout=self._output if stdout is None else stdout,
                stderr=self._errors,
                env=env,
                preexec_fn=prepare,
                pass_fds=keep,
                start_new_session=True,
            )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            for descriptor in descriptors:
                os.close(descriptor)
            why = error.strerror if isinstance(error, OSError) else error
            self._finished = Finished(_CANNOT_RUN, "", f"cannot run {argv[0]}: {why}")
            wakeups.wake_in(0)

    def _finish(self, status: int, timed_out: bool = False) -> None:
        os.close(self._input)
        output = _take_text(self._output)
        errors = _take_text(self._errors)
        if timed_out:
            errors += "\ntimed out"
        self._finished = Finished(status, output, errors, timed_out)

    def poll(self) -> Finished | None:
        """Return how the program ended, or None while it runs. Kill it if its time is up."""
        if self._finished is not None:
            return self._finished
        status = self._process.poll()
        if status is not None:
            self._finish(status)
        elif time.monotonic() >= self._deadline:
            self._process.kill()
            self._finish(-signal.SIGKILL, timed_out=True)
        else:
            self._wakeups.wake_in(self._deadline - time.monotonic())
        return self._finished
