"""Makes a pseudo-terminal for a job, and for `tsq run` links it to the user's own terminal."""

import contextlib
import fcntl
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import psutil

from tsq.linux import files, tree
from tsq.linux.process import STDERR, STDIN
from tsq.runner.waits import Wait, Waits

_ROWS_AND_COLUMNS = 40, 120
# Places in the list of modes that `termios.tcgetattr` returns.
_OUTPUT_FLAGS, _LOCAL_FLAGS, _SPECIAL_KEYS = 1, 3, 6
_MOST_KEYS_IN_A_READ = 4096
_ABOVE_EVERY_DESCRIPTOR = 1 << 16


class Pty(NamedTuple):
    """The two ends of a pseudo-terminal."""

    ours: int  # The runner's.
    theirs: int  # The job's.


def open_plain() -> Pty:
    """Open a pseudo-terminal that passes output on unchanged, and controls no process."""
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[_OUTPUT_FLAGS] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    termios.tcsetwinsize(theirs, _ROWS_AND_COLUMNS)
    return Pty(ours, theirs)


def _is_in_the_foreground() -> bool:
    """Return whether this process's group is the one that the user's terminal takes keys for."""
    return os.tcgetpgrp(STDIN) == os.getpgrp()


def _report_pid(pipe: int, pid: int) -> None:
    files.write_all(pipe, b"%d " % pid)


def _detach(pid_pipe: int, lifeline: int) -> None:
    """Fork a keeper and the job into a new session, on the terminal that is stdin.

    This runs between the runner's fork and the job's exec, and returns only in the job's process.
    The keeper and the job each lose their parent, so that the runner adopts both. The job's pid and
    then the keeper's are written to `pid_pipe`. The keeper lives until `lifeline` is closed.
    """
    if os.fork() != 0:
        os._exit(0)
    # This process is the keeper.
    os.setsid()
    fcntl.ioctl(STDIN, termios.TIOCSCTTY, 0)
    go_between = os.fork()
    if go_between != 0:
        os.waitpid(go_between, 0)
        _report_pid(pid_pipe, os.getpid())
        os.dup2(lifeline, STDIN)
        os.closerange(STDIN + 1, _ABOVE_EVERY_DESCRIPTOR)
        os.read(STDIN, 1)
        os._exit(0)
    # This process is the go-between.
    job = os.fork()
    if job != 0:
        _report_pid(pid_pipe, job)
        os._exit(0)
    # This process is the job. Its new group takes the foreground, for which SIGTTOU would stop it.
    os.setpgid(0, 0)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    os.tcsetpgrp(STDIN, os.getpid())
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Console:
    """Passes keys and the window's size from the user's terminal to the job's.

    The job does not lead the new terminal's session. When a leader exits, as a wrapping shell does
    at a stop, the kernel hangs up on the trainer that is still saving. So an idle process, the
    keeper, leads it.
    """

    def __init__(self) -> None:
        self.pty = Pty(*os.openpty())
        # The job's output stream closes `pty.ours` when it ends, so the console has its own copy.
        self._jobs_terminal = os.dup(self.pty.ours)
        # The modes that the user's terminal had before the console made it raw, while it is so.
        self._users_modes: list[Any] | None = None
        self._unsent_keys = b""
        self._is_input_open = True
        self._lifeline: int | None = None  # The keeper exits when this is closed.
        self.job_pid = 0
        self.keeper: psutil.Process | None = None
        self.saw_ctrl_c = False
        self.resumed_at = 0.0  # When the job last went on after a Ctrl-Z.
        termios.tcsetattr(self.pty.theirs, termios.TCSANOW, termios.tcgetattr(STDIN))
        self.follow()

    @contextlib.contextmanager
    def launching(self) -> Iterator[Callable[[], None]]:
        """Yield the `preexec_fn` that starts the job, and afterwards set `job_pid` and `keeper`."""
        pid_reader, pid_writer = os.pipe()
        keepers_lifeline, self._lifeline = os.pipe()
        with open(pid_reader, "rb") as pids:
            try:
                yield lambda: _detach(pid_writer, keepers_lifeline)
            except BaseException:
                self._dismiss_keeper()
                raise
            finally:
                os.close(pid_writer)
                os.close(keepers_lifeline)
            self.job_pid, keeper_pid = map(int, pids.read().split())
        self.keeper = psutil.Process(keeper_pid)

    @property
    def has_keyboard(self) -> bool:
        return self._users_modes is not None

    def follow(self) -> None:
        """Pass on the window's size, and take the keyboard if this process is in the foreground."""
        with contextlib.suppress(OSError, termios.error):  # The terminal has hung up.
            termios.tcsetwinsize(self._jobs_terminal, termios.tcgetwinsize(STDIN))
            if not _is_in_the_foreground():
                self._users_modes = None
            elif self._users_modes is None:
                self._users_modes = termios.tcgetattr(STDIN)
                tty.setraw(STDIN, termios.TCSADRAIN)

    def say(self, message: str) -> None:
        """Tell the user something on a line of its own, which is no part of the job's log."""
        with contextlib.suppress(OSError):
            os.write(STDERR, f"\a\r\ntsq: {message}\r\n".encode())

    def _give_keyboard_back(self) -> None:
        modes = self._users_modes
        self._users_modes = None
        with contextlib.suppress(OSError, termios.error):
            if modes and _is_in_the_foreground():
                termios.tcsetattr(STDIN, termios.TCSADRAIN, modes)

    def waits(self) -> Waits:
        """Return what the runner's loop should poll in order to carry the user's keys."""
        if self._unsent_keys:
            return {self._jobs_terminal: Wait(select.POLLOUT, self._send_keys)}
        if self.has_keyboard and self._is_input_open:
            return {STDIN: Wait(select.POLLIN, self._take_keys)}
        return {}

    def _take_keys(self) -> None:
        """Read what the user has typed, and note a Ctrl-C or act on a Ctrl-Z in it."""
        try:
            keys = os.read(STDIN, _MOST_KEYS_IN_A_READ)
        except OSError:
            keys = b""
        self._is_input_open = bool(keys)
        self._unsent_keys = keys
        modes = termios.tcgetattr(self._jobs_terminal)
        # If the user types on, the job has taken an earlier Ctrl-C in its stride, as a shell does.
        if any(key > ord(" ") for key in keys):
            self.saw_ctrl_c = False
        keys_send_signals = modes[_LOCAL_FLAGS] & termios.ISIG
        if not keys_send_signals:
            return
        ctrl_c = modes[_SPECIAL_KEYS][termios.VINTR]
        ctrl_z = modes[_SPECIAL_KEYS][termios.VSUSP]
        if ctrl_c in keys:
            self.saw_ctrl_c = True
        if ctrl_z in keys and self._may_suspend():
            self._unsent_keys = keys.replace(ctrl_z, b"")
            self._suspend()

    def _send_keys(self) -> None:
        try:
            sent = os.write(self._jobs_terminal, self._unsent_keys)
            self._unsent_keys = self._unsent_keys[sent:]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent_keys = b""

    def _may_suspend(self) -> bool:
        """Return whether a Ctrl-Z is meant for the whole job.

        It is not if the job is a shell, which suspends its own commands and ignores the key itself.
        """
        try:
            is_job_in_front = os.tcgetpgrp(self._jobs_terminal) == self.job_pid
            return is_job_in_front and not tree.ignores(self.job_pid, signal.SIGTSTP)
        except OSError:
            return False

    def _suspend(self) -> None:
        """Suspend the job and this process, as Ctrl-Z would, and resume the job when this resumes.

        The kernel would drop the key's own signal, since the job's parent is in another session.
        """
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.job_pid, signal.SIGSTOP)
            self._give_keyboard_back()
            os.killpg(0, signal.SIGTSTP)  # Our own group. This returns after `fg` or `bg`.
            self.resumed_at = time.monotonic()
            self.follow()
            os.killpg(self.job_pid, signal.SIGCONT)

    def _dismiss_keeper(self) -> None:
        lifeline = self._lifeline
        self._lifeline = None
        if lifeline is not None:
            os.close(lifeline)

    def close(self) -> None:
        self._give_keyboard_back()
        os.close(self._jobs_terminal)
        self._dismiss_keeper()
