"""A helper program that runs off the daemon's loop. SIGCHLD wakes the loop when it ends."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsq.daemon.wakeups import Wakeups
from tsq.linux import files, process


class Finished(NamedTuple):
    status: int
    output: str
    errors: str
    timed_out: bool = False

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
        wakeups: Wakeups,
        argv: Sequence[str],
        timeout: float,
        *,
        stdin: bytes = b"",
        stdout: int | None = None,
        env: Mapping[str, str] | None = None,
        keep: Sequence[int] = (),
    ) -> None:
        self._wakeups = wakeups
        self.started_at = time.monotonic()
        self._deadline = self.started_at + timeout
        self._finished: Finished | None = None
        self._files: list[int] = []
        try:
            for content in (stdin, b"", b""):
                self._files.append(_memory_file(content))
            source, output, errors = self._files
            self._process = subprocess.Popen(
                argv,
                stdin=source,
                stdout=output if stdout is None else stdout,
                stderr=errors,
                env=env,
                pass_fds=keep,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._finish(127, f"cannot run {argv[0]}: {getattr(error, 'strerror', error)}")
            wakeups.wake_in(0)

    def _finish(self, status: int, remark: str = "", timed_out: bool = False) -> None:
        _, output, errors, *_ = *map(_take_text, self._files), "", "", ""
        self._finished = Finished(status, output, errors + remark, timed_out)

    def poll(self) -> Finished | None:
        if self._finished is None:
            if (status := self._process.poll()) is not None:
                self._finish(status)
            elif time.monotonic() >= self._deadline:
                self._process.kill()
                self._finish(-9, "\ntimed out", timed_out=True)
            else:
                self._wakeups.wake_in(self._deadline - time.monotonic())
        return self._finished
