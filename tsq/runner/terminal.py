"""A pseudo-terminal for a job, and for `tsq run` its link to the user's own."""

import contextlib
import fcntl
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from tsq.linux import files, tree

_ROWS_AND_COLUMNS = 40, 120
_LOCAL_FLAGS, _OUTPUT_FLAGS, _KEYS = 3, 1, 6


def open_plain() -> tuple[int, int]:
    """Both ends of one that changes nothing that is written to it. It controls no process."""
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[_OUTPUT_FLAGS] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    termios.tcsetwinsize(theirs, _ROWS_AND_COLUMNS)
    return ours, theirs


class Console:
    """Passes keys and the window's size from this process's terminal to the job's.

    The job does not lead the new terminal's session. When a leader exits, as a wrapping shell does
    at a stop, the kernel hangs up on the trainer that is still saving. So an idle keeper leads it.
    """

    def __init__(self) -> None:
        self.ours, self.theirs = os.openpty()
        self._pty = os.dup(self.ours)
        self._modes: list[Any] | None = None  # The user's, while they are set aside.
        self._unsent = b""
        self._keeper_hold: int | None = None
        self.job = 0
        self.keeper: psutil.Process | None = None
        self.saw_ctrl_c = False
        self.resumed_at = 0.0
        self._is_open = True
        termios.tcsetattr(self.theirs, termios.TCSANOW, termios.tcgetattr(0))
        self.follow()

    @contextlib.contextmanager
    def launching(self) -> Iterator[Callable[[], None]]:
        """Gives a `preexec_fn` that leaves the job and its keeper as children of this process."""
        (pids, tell), (held, self._keeper_hold) = os.pipe(), os.pipe()

        def detach() -> None:
            if os.fork():
                os._exit(0)
            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            if go_between := os.fork():
                os.waitpid(go_between, 0)
                files.write_all(tell, b"%d " % os.getpid())
                os.dup2(held, 0)
                os.closerange(1, 1 << 16)
                os.read(0, 1)
                os._exit(0)
            if job := os.fork():
                files.write_all(tell, b"%d " % job)
                os._exit(0)
            os.setpgid(0, 0)
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            os.tcsetpgrp(0, os.getpid())
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        with open(pids, "rb") as told:
            try:
                yield detach
            except BaseException:
                self._dismiss_keeper()
                raise
            finally:
                os.close(tell)
                os.close(held)
            self.job, keeper = map(int, told.read().split())
        self.keeper = psutil.Process(keeper)

    @property
    def has_keyboard(self) -> bool:
        return self._modes is not None

    def follow(self) -> None:
        """Take the keyboard if this process is in the foreground, and pass on the size."""
        with contextlib.suppress(OSError, termios.error):  # The terminal has hung up.
            termios.tcsetwinsize(self._pty, termios.tcgetwinsize(0))
            if os.tcgetpgrp(0) != os.getpgrp():
                self._modes = None
            elif self._modes is None:
                self._modes = termios.tcgetattr(0)
                tty.setraw(0, termios.TCSADRAIN)

    def _let_go(self) -> None:
        modes, self._modes = self._modes, None
        with contextlib.suppress(OSError, termios.error):
            if modes and os.tcgetpgrp(0) == os.getpgrp():
                termios.tcsetattr(0, termios.TCSADRAIN, modes)

    def waits(self) -> dict[int, tuple[int, Callable[[], object]]]:
        if self._unsent:
            return {self._pty: (select.POLLOUT, self._send)}
        return {0: (select.POLLIN, self._take_keys)} if self._modes and self._is_open else {}

    def _take_keys(self) -> None:
        try:
            keys = os.read(0, 4096)
        except OSError:
            keys = b""
        self._is_open, self._unsent = bool(keys), keys
        modes = termios.tcgetattr(self._pty)
        if any(
            key > ord(" ") for key in keys
        ):  # The job took Ctrl-C in its stride, as a shell does.
            self.saw_ctrl_c = False
        if modes[_LOCAL_FLAGS] & termios.ISIG:
            self.saw_ctrl_c |= modes[_KEYS][termios.VINTR] in keys
            if modes[_KEYS][termios.VSUSP] in keys and self._may_suspend():
                self._unsent = keys.replace(modes[_KEYS][termios.VSUSP], b"")
                self._suspend()

    def _send(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._pty, self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = b""

    def _may_suspend(self) -> bool:
        """A shell in the job suspends its own commands, and ignores the key itself."""
        try:
            return os.tcgetpgrp(self._pty) == self.job and not tree.ignores(
                self.job, signal.SIGTSTP
            )
        except OSError:
            return False

    def _suspend(self) -> None:
        """The kernel would drop the signal, since the job's parent is in another session."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.job, signal.SIGSTOP)
            self._let_go()
            os.killpg(0, signal.SIGTSTP)
            self.resumed_at = time.monotonic()
            self.follow()
            os.killpg(self.job, signal.SIGCONT)

    def _dismiss_keeper(self) -> None:
        hold, self._keeper_hold = self._keeper_hold, None
        if hold is not None:
            os.close(hold)

    def close(self) -> None:
        self._let_go()
        os.close(self._pty)
        self._dismiss_keeper()
