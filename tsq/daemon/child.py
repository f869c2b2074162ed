"""A helper program that runs off the daemon's loop. SIGCHLD wakes the loop when it ends."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsq.daemon.events import Events
from tsq.linux import files, process


class Finished(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def complaint(self) -> str:
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        return lines[-1] if lines else f"exit status {self.status}"


def _memory_file(content: bytes = b"") -> int:
    """Unlike a pipe, it never fills up and never has to be read in time."""
    descriptor = process.memory_file()
    files.write_all(descriptor, content)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def _take_text(descriptor: int) -> str:
    with open(descriptor, errors="replace") as file:
        file.seek(0)
        return file.read()


class Child:
    def __init__(
        self,
        events: Events,
        argv: Sequence[str],
        timeout: float,
        *,
        stdin: bytes = b"",
        stdout: int | None = None,
        env: Mapping[str, str] | None = None,
        keep: Sequence[int] = (),
    ) -> None:
        self._events = events
        self.started_at = time.monotonic()
        self._deadline = self.started_at + timeout
        self._finished: Finished | None = None
        source, self._output, self._errors = _memory_file(stdin), _memory_file(), _memory_file()
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=source,
                stdout=self._output if stdout is None else stdout,
                stderr=self._errors,
                env=env,
                pass_fds=keep,
                start_new_session=True,
            )
        except OSError as error:
            self._finish(127, f"cannot run {argv[0]}: {error.strerror}")
            events.wake_in(0)
        finally:
            os.close(source)

    def _finish(self, status: int, remark: str = "") -> None:
        output, errors = _take_text(self._output), _take_text(self._errors)
        self._finished = Finished(status, output, errors + remark)

    def poll(self) -> Finished | None:
        if self._finished is None:
            if (status := self._process.poll()) is not None:
                self._finish(status)
            elif time.monotonic() >= self._deadline:
                self._process.kill()
                self._finish(-9, "\ntimed out")
            else:
                self._events.wake_in(self._deadline - time.monotonic())
        return self._finished
