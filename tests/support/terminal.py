"""Runs a program on a pseudo-terminal, as its foreground job."""

import fcntl
import os
import re
import select
import subprocess
import termios
import time

from tests.support.harness import PATIENCE


class Terminal:
    def __init__(self, *argv, columns=80):
        self._keyboard, screen = os.openpty()
        termios.tcsetwinsize(screen, (24, columns))
        self._received = b""
        self.process = subprocess.Popen(
            [str(word) for word in argv],
            **dict.fromkeys(("stdin", "stdout", "stderr"), screen),
            env={**os.environ, "TERM": "xterm"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._keyboard)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._keyboard, (rows, columns))

    @property
    def plain(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self._received.decode(errors="replace"))

    def _read(self):
        assert select.select([self._keyboard], [], [], PATIENCE)[0], self.plain
        try:
            data = os.read(self._keyboard, 1 << 16)
        except OSError:
            data = b""
        self._received += data
        return data

    def expect(self, text, times=1):
        give_up_at = time.monotonic() + PATIENCE  # A line that is redrawn never stops coming.
        while self.plain.count(text) < times:
            assert self._read() and time.monotonic() < give_up_at, self.plain

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def read_to_end(self, errors="strict"):
        while self._read():
            pass
        self.process.wait(PATIENCE)
        return self._received.decode(errors=errors)
