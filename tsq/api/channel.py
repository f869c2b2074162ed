"""One process of `tsq api`, here or at the end of an ssh."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
import weakref
from typing import Any, Protocol

from tsq.api import lines
from tsq.core.errors import TsqError, Unreachable
from tsq.core.text import inert
from tsq.home import paths

SETUP_FAILED = "its setup line has failed"
# The far side gives a sign of life every two seconds, so a host that is silent this long is lost.
SILENCE = 8
_LONGEST_LOGIN = 120
_PIECE = 1 << 20
_LONGEST_COMPLAINT = 300


class Way(Protocol):
    """To another machine."""

    name: str
    is_unattended: bool

    def command(self) -> list[str]: ...
    def is_connected(self) -> bool: ...
    def stop_sharing(self) -> None: ...


class Died(Exception):
    """The command has ended. The text is the last thing that it said, if anything."""


def _find_command() -> str:
    # A notebook's server often lacks pipx's directory in its PATH.
    places = os.pathsep.join([*os.get_exec_path(), os.path.expanduser("~/.local/bin")])
    if not (program := shutil.which("tsq", path=places)):
        raise TsqError("tsq-api needs the tsq command, and finds none; install tsq with pipx")
    return program


def settings() -> dict[str, str]:
    """Return what the command has taken from this process. It is replaced when that changes."""
    names = [name for name in os.environ if name.startswith(("TSQ_", "XDG_")) or name == "TZ"]
    # These may be relative to the current directory.
    files = {"TSQ_CONFIG": paths.settings_path(), "TSQ_SITE_CONFIG": paths.site_settings_path()}
    return {name: os.environ.get(name, "") for name in names} | files


def _has_a_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


class Channel:
    def __init__(self, host: Way | None = None) -> None:
        self.host, self.settings = host, settings()
        argv = host.command() if host else [_find_command(), "api"]
        self.name = host.name if host else argv[0]
        self.version = ""  # Of the command, once it has greeted.
        self.is_silent = False
        self.heard_at = 0.0
        self._complaints_start = 0
        # The command has a Python of its own, which the training environment must not reach into.
        env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        self._received = bytearray()
        self._complaints = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._may_ask_for_a_password = bool(
            host and not host.is_unattended and _has_a_terminal() and not host.is_connected()
        )
        # A socket, since writing to it after the command's death need not raise SIGPIPE.
        self.socket, theirs = socket.socketpair()
        with theirs:
            try:
                self._process: subprocess.Popen[bytes] | None = subprocess.Popen(
                    argv,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._complaints,
                    env=env,
                    # Ctrl-C is for the caller to deal with.
                    start_new_session=not self._may_ask_for_a_password,
                )
            except OSError as error:
                self._close_files()
                raise TsqError(f"cannot run {argv[0]}: {error.strerror}") from None
        every_channel.add(self)

    def await_greeting(self) -> None:
        """Raise Unreachable for a host that gives none. Nothing has been asked of it by then."""
        if self.version:
            return
        self._bear_silence()
        try:
            # A .bashrc, a .pth file or a sitecustomize may print before tsq's own code runs.
            while not (line := self._next_line()).startswith(b'{"tsq"'):
                pass
        except Died as death:
            if "No such command" in str(death):
                if self.host:
                    raise TsqError(f"{self.name}: its tsq is too old; upgrade it there") from None
                raise TsqError(f"{self.name} is older than this tsq-api; upgrade it") from None
            if self.host:
                raise Unreachable(f"{self.name}: {str(death) or 'ssh has ended'}") from None
            raise
        self.version = inert(str(lines.decode(line)["tsq"]))
        self._complaints_start = self._complaints.seek(0, os.SEEK_END)  # Past the login's noise.
        self._bear_silence()

    def _bear_silence(self) -> None:
        self.socket.settimeout(SILENCE if self.host else None)

    def _after_a_silence(self) -> None:
        """Raise Died, unless someone may be typing a password, or a slow login is under way."""
        assert self.host
        is_logging_in = bool(self.heard_at) and not self.version
        if is_logging_in and not self.host.is_unattended:
            if time.monotonic() - self.heard_at < _LONGEST_LOGIN:
                return
        elif self._may_ask_for_a_password and not self.heard_at:
            return
        self.host.stop_sharing()
        self.is_silent = True
        raise Died("its login takes too long" if is_logging_in else "it does not answer")

    def explained(self, error: str) -> str:
        """Add to a host's refusal what only this end knows."""
        if "is not on your PATH" in error:
            return f"{error}; on {self.name}, a setup line in [hosts] can activate it"
        if re.search("unknown option|No such (option|command)|older than tsq-api", error):
            return f"{error.replace('tsq-api', 'yours')} ({self.name} has tsq {self.version})"
        return error

    def ask(self, call: bytes) -> dict[str, Any]:
        self.await_greeting()
        self.send(call)
        return self.next_reply()

    def send(self, line: bytes) -> None:
        unsent = memoryview(line)
        try:
            while unsent:  # `sendall` would count the time for all of it as one silence.
                unsent = unsent[self.socket.send(unsent[:_PIECE], socket.MSG_NOSIGNAL) :]
        except (ConnectionError, TimeoutError):
            pass  # Reading finds that it has died, and why.

    def next_reply(self) -> dict[str, Any]:
        while not (line := self._next_line()):
            pass  # A sign of life.
        try:
            return lines.decode(line)
        except ValueError:
            raise Died(f"it has said {line!r:.60}") from None

    def _next_line(self) -> bytes:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            try:
                data = self.socket.recv(_PIECE)
            except ConnectionError:
                data = b""
            except TimeoutError:
                self._after_a_silence()
                continue
            if not data:
                raise Died(self._last_complaint())
            self._received += data
            self.heard_at = time.monotonic()
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        return line

    def _last_complaint(self) -> str:
        if self._process and self.host:  # ssh closes its output before it has said why.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self._complaints.seek(self._complaints_start)
        said = self._complaints.read().decode(errors="replace").strip().splitlines()
        said = [line for line in said if line not in ("logout", "exit")]  # A shell's farewell.
        last = said[-2:] if said[-1:] == [SETUP_FAILED] else said[-1:]
        return inert(": ".join(reversed(last)).strip()[:_LONGEST_COMPLAINT])

    def _close_files(self) -> None:
        self.socket.close()
        self._complaints.close()

    def close(self) -> None:
        self._close_files()
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()

    def leave_to_the_parent(self) -> None:
        """After a fork, let go of the process without ending it."""
        self._close_files()
        if self._process:
            self._process.returncode = 0  # Or Python would warn that it still runs.
            self._process = None


every_channel = weakref.WeakSet[Channel]()
