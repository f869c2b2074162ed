"""Reaches the queue through `tsq api`, for an installation that has only tsq-api.

The calls of all threads take turns on one long-lived process of that command. Only a slow call
makes the others start a second. If the process dies, the call goes to a new one with the same
`once`, so the daemon still makes a change only once.
"""

import atexit
import math
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from tsq.api import lines
from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.home import paths

_TRIES = 3
# No call waits longer behind another. It may be a lease's check of whether it still has its cards.
_SLOW_CALL = 0.5
_MOST_IDLE = 2
# The daemon has no part in these, so nothing would keep a second try from doing the thing again.
_NOT_REPEATABLE = {"signal"}


class _Died(Exception):
    """The command has ended. The text is the last thing that it said, if anything."""


def _find_command() -> str:
    # A notebook's server often lacks pipx's directory in its PATH.
    places = os.pathsep.join([*os.get_exec_path(), os.path.expanduser("~/.local/bin")])
    if not (program := shutil.which("tsq", path=places)):
        raise TsqError("tsq-api needs the tsq command, and finds none; install tsq with pipx")
    return program


def _settings() -> dict[str, str]:
    """Return what the command has taken from this process. It is replaced when that changes."""
    names = [name for name in os.environ if name.startswith(("TSQ_", "XDG_")) or name == "TZ"]
    # These may be relative to the current directory.
    files = {"TSQ_CONFIG": paths.settings_path(), "TSQ_SITE_CONFIG": paths.site_settings_path()}
    return {name: os.environ.get(name, "") for name in names} | files


class _Pipe:
    """One process of `tsq api`."""

    def __init__(self) -> None:
        self.program, self.settings = _find_command(), _settings()
        # The command has a Python of its own, which the training environment must not reach into.
        env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        self._received = bytearray()
        self._complaints = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # A socket, since writing to it after the command's death need not raise SIGPIPE.
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                self._process: subprocess.Popen[bytes] | None = subprocess.Popen(
                    [self.program, "api"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._complaints,
                    env=env,
                    start_new_session=True,  # Ctrl-C is for the caller to deal with.
                )
            except OSError as error:
                self._close_files()
                raise TsqError(f"cannot run {self.program}: {error.strerror}") from None
        self._is_greeted = False
        _every_pipe.add(self)

    def ask(self, call: bytes) -> dict[str, Any]:
        if not self._is_greeted:
            self._await_greeting()
        try:
            self._socket.sendall(call, socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass  # Reading finds that it has died, and why.
        return self.next_reply()

    def _await_greeting(self) -> None:
        try:
            while not self._next_line().startswith(b'{"tsq"'):
                pass  # A .pth file or a sitecustomize may print before tsq's own code runs.
        except _Died as death:
            if "No such command" in str(death):
                raise TsqError(f"{self.program} is older than this tsq-api; upgrade it") from None
            raise
        self._is_greeted = True

    def next_reply(self) -> dict[str, Any]:
        return lines.decode(self._next_line())

    def _next_line(self) -> bytes:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            try:
                data = self._socket.recv(1 << 20)
            except ConnectionError:
                data = b""
            if not data:
                raise _Died(self._last_complaint())
            self._received += data
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        return line

    def _last_complaint(self) -> str:
        self._complaints.seek(0)
        said = self._complaints.read().decode(errors="replace").strip()
        return said.rpartition("\n")[2]

    def _close_files(self) -> None:
        self._socket.close()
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


class _Pool:
    """The pipes that are free, and those that are in the middle of a call."""

    def __init__(self) -> None:
        self._changed = threading.Condition()  # Re-entrant, so a signal handler may call too.
        self._idle: list[_Pipe] = []
        self._busy_since: dict[_Pipe, float] = {}

    def take(self) -> _Pipe:
        """Return a free pipe, or wait for one. Start a new one if every call is a slow one."""
        with self._changed:
            while not (pipe := self._take_idle()):
                latest = max(self._busy_since.values(), default=-math.inf)
                if (left := latest + _SLOW_CALL - time.monotonic()) <= 0:
                    pipe = _Pipe()
                    break
                self._changed.wait(left)
            self._busy_since[pipe] = time.monotonic()
            return pipe

    def _take_idle(self) -> _Pipe | None:
        while self._idle:
            if (pipe := self._idle.pop()).settings == _settings():
                return pipe
            pipe.close()
        return None

    def give_back(self, pipe: _Pipe) -> None:
        with self._changed:
            self._release(pipe)
            if len(self._idle) < _MOST_IDLE:
                self._idle.append(pipe)
            else:
                pipe.close()

    def discard(self, pipe: _Pipe) -> None:
        self._release(pipe)
        pipe.close()

    def _release(self, pipe: _Pipe) -> None:
        with self._changed:
            self._busy_since.pop(pipe, None)
            self._changed.notify()

    def close_idle(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.pop().close()


_pool = _Pool()
_every_pipe = weakref.WeakSet[_Pipe]()


def _first_reply(home: str, method: str, arguments: dict[str, Any]) -> tuple[_Pipe, dict[str, Any]]:
    """Send a call, and return its first reply with the pipe, which the caller must give back."""
    message = {"method": method, "home": home, "once": os.urandom(16).hex()}
    if "data" in arguments:
        message["data"] = arguments.pop("data")
    call = lines.encode(message | {"arguments": arguments})
    if method in _NOT_REPEATABLE:
        close_idle_pipes()  # One may have died unnoticed, and this call has a single try.
    for _ in range(1 if method in _NOT_REPEATABLE else _TRIES):
        pipe = _pool.take()
        try:
            return pipe, pipe.ask(call)
        except _Died as death:
            _pool.discard(pipe)
            last_words = f" ({death})" if str(death) else ""
        except BaseException:  # As with Ctrl-C. Its reply would be taken for that of the next call.
            _pool.discard(pipe)
            raise
    raise OutcomeUnknown(
        f"{pipe.program} died{last_words}, so whether this was done is unknown; check with tsq list"
    )


def call(home: str, method: str, arguments: dict[str, Any]) -> Any:
    pipe, reply = _first_reply(home, method, arguments)
    _pool.give_back(pipe)
    return lines.value_in(reply)


def stream(home: str, method: str, arguments: dict[str, Any]) -> Iterator[Any]:
    """Return the method's items. It has a pipe to itself meanwhile, as it may follow a log."""
    items = _items(home, method, arguments)
    next(items)  # So that a refusal is raised now, and the pipe is closed even if nobody reads on.
    return items


def _items(home: str, method: str, arguments: dict[str, Any]) -> Iterator[Any]:
    pipe, reply = _first_reply(home, method, arguments)
    try:
        while reply.get("more"):
            yield lines.value_in(reply)
            reply = pipe.next_reply()
    except _Died:
        _pool.discard(pipe)
        raise TsqError(f"{pipe.program} died before the end of its answer; ask again") from None
    except BaseException:
        _pool.discard(pipe)
        raise
    _pool.give_back(pipe)
    lines.value_in(reply)  # Raises, if the items ended in an error.


def close_idle_pipes() -> None:
    _pool.close_idle()


def _start_afresh_after_fork() -> None:
    global _pool
    _pool = _Pool()
    for pipe in list(_every_pipe):
        pipe.leave_to_the_parent()


os.register_at_fork(after_in_child=_start_afresh_after_fork)
# It would end by itself, but perhaps too late for a job's runner not to call it a leftover.
atexit.register(close_idle_pipes)
