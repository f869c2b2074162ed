"""The methods of `tsq api` that need the command line, for `tsq -H` on another machine."""

import contextlib
import fcntl
import json
import os
import queue
import select
import signal
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tsq.api import lines, submitter
from tsq.client.remote.login import directory
from tsq.core.errors import TsqError
from tsq.home import programs
from tsq.home.paths import Home
from tsq.linux import files

_Write = Callable[[dict[str, Any]], None]
_PIECE = 1 << 16
_LOOK_EVERY = 0.05


class Command:
    """One `tsq` command, whose input and output are the caller's.

    `terminals` says whether the caller's stdin, stdout and stderr are each a terminal.
    """

    def __init__(
        self,
        home: Home,
        *,
        words: Sequence[str],
        cwd: str,
        variables: Mapping[str, str],
        terminals: Sequence[bool],
        size: Sequence[int],
        options: Mapping[str, Any] | None = None,
        **_newer: object,
    ) -> None:
        cwd = directory(home, path=cwd, must_exist=True)
        self._terminal, its_terminal = os.openpty()
        self._resize(size)
        if not terminals[0]:  # The caller's own terminal adds the carriage returns.
            modes = termios.tcgetattr(its_terminal)
            modes[1] &= ~termios.OPOST
            termios.tcsetattr(its_terminal, termios.TCSANOW, modes)
        stdin, stdout, stderr = (its_terminal if each else subprocess.PIPE for each in terminals)
        sent = {"TSQ_SENT_OPTIONS": json.dumps(options)} if options else {}
        self._process = subprocess.Popen(
            programs.command("tsq", *words),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env={**os.environ, **variables, **sent},
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if terminals[0] else None,
        )
        os.close(its_terminal)

    def _resize(self, size: Sequence[int]) -> None:
        termios.tcsetwinsize(self._terminal, (size[0], size[1]))

    def send_signal(self, number: int = signal.SIGHUP) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _take_messages(self, inputs: "queue.SimpleQueue[bytes]") -> None:
        # Not `sys.stdin`, whose lock this thread would hold as Python ends.
        for line in open(os.dup(sys.stdin.fileno()), "rb"):  # noqa: SIM115
            with contextlib.suppress(ValueError):  # A cut may have left half a line.
                message = lines.decode(line)
                if "size" in message:
                    self._resize(message["size"])
                elif "signal" in message:
                    self.send_signal(message["signal"])
                else:
                    inputs.put(message.get("data", b""))

    def _feed(self, inputs: "queue.SimpleQueue[bytes]", write: _Write) -> None:
        stdin = self._process.stdin
        with contextlib.suppress(OSError):  # It need not read its input.
            while data := inputs.get():
                files.write_all(stdin.fileno() if stdin else self._terminal, data)
                write({"taken": True})
            if stdin:
                stdin.close()

    def serve(self, write: _Write) -> None:
        """Send all its output, and then its status. What it has left running may keep a pipe."""
        write({})
        inputs = queue.SimpleQueue[bytes]()
        threading.Thread(target=self._take_messages, args=[inputs], daemon=True).start()
        threading.Thread(target=self._feed, args=[inputs, write], daemon=True).start()
        pipes = {1: self._process.stdout, 2: self._process.stderr}
        outputs = {self._terminal: 1} | {pipe.fileno(): to for to, pipe in pipes.items() if pipe}
        while outputs:
            has_ended = self._process.poll() is not None
            ready, _, _ = select.select(outputs, [], [], 0 if has_ended else _LOOK_EVERY)
            if has_ended and not ready:
                break
            for descriptor in ready:
                data = b""
                with contextlib.suppress(OSError):  # That is how a terminal ends.
                    data = os.read(descriptor, _PIECE)
                if data:
                    write({"to": outputs[descriptor], "data": data})
                else:
                    del outputs[descriptor]
        status = self._process.wait()
        write({"result": status if status >= 0 else 128 - status})


def _listing(home: Home, *, ids: Sequence[int] | None) -> dict[str, Any]:
    """Return the cells of `tsq list` for these jobs, or of its overview, and the lines below."""
    from tsq.cli import listing
    from tsq.cli.notes import NO_DAEMON
    from tsq.client import daemon
    from tsq.client.read import advice
    from tsq.client.read.overview import overview
    from tsq.client.read.rows import rows_of

    with contextlib.suppress(TsqError):  # The line below says that there is none.
        daemon.revive(home)
    view = overview(home) if ids is None else None
    rows = view.rows if view else rows_of(home, ids or ())
    below = list(listing.lines_below(view)) if view else []
    below += [NO_DAEMON] * advice.waits_for_a_daemon(home)
    return {"rows": [listing.cells(row) for row in rows], "below": below}


# As in `client/methods.py`, these keep their names, arguments and results for ever.
FOR_OTHER_MACHINES: dict[str, Callable[..., Any]] = {
    "command": Command,
    "listing": _listing,
    "submitter": submitter.describe,
}
