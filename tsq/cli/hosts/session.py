"""Runs a command on a host, as if it had this process's output and terminal."""

import contextlib
import os
import re
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from typing import Any

from tsq import console
from tsq.api import lines, remote, submitter
from tsq.api.channel import Channel, Died
from tsq.api.hosts import Host
from tsq.cli.hosts.arguments import command_in, values_in
from tsq.core.errors import Unreachable

# These take input, and print whatever their programs do.
_ATTACHED = ("run", "exec", "top")
_VARIABLES = ("TERM", "COLORTERM", "COLUMNS", "LINES", "NO_COLOR")
# In any other output, only colours may reach the terminal.
_CONTROL = re.compile(rb"(\x1b\[[0-9;]{0,20}m)|[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")


def _size() -> list[int]:
    return list(termios.tcgetwinsize(1)) if os.isatty(1) else [0, 0]


class _Output:
    """Writes to stdout or stderr. Unless it `is_raw`, it does so by whole lines, made inert."""

    def __init__(self, stream: Any, is_raw: bool) -> None:
        self._stream, self._is_raw, self._unfinished = stream, is_raw, b""
        self.last_line = b""

    def write(self, data: bytes, is_last: bool = False) -> None:
        self.last_line = data or self.last_line
        if not self._is_raw:
            data = self._unfinished + data
            end = len(data) if is_last else data.rfind(b"\n") + 1
            data, self._unfinished = _CONTROL.sub(lambda m: m[1] or b"?", data[:end]), data[end:]
        self._stream.buffer.write(data)
        self._stream.buffer.flush()


@contextlib.contextmanager
def _attached(channel: Channel, has_the_terminal: bool) -> Iterator[None]:
    """Pass on stdin, Ctrl-C and the window's size."""
    sending = threading.RLock()

    def send(message: dict[str, Any]) -> None:
        with sending, contextlib.suppress(OSError):
            channel.send(lines.encode(message))

    def pass_on_input() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 1 << 16):
                send({"data": data})
        send({"is_at_the_end": True})

    def send_soon(message: dict[str, Any]) -> None:
        """A handler must not write into the middle of a line."""
        threading.Thread(target=send, args=[message], daemon=True).start()

    channel.socket.settimeout(None)  # A cut may mend, and giving up would end the job.
    signal.signal(signal.SIGINT, lambda number, _: send_soon({"signal": number}))
    signal.signal(signal.SIGWINCH, lambda *_: send_soon({"size": _size()}))
    before = termios.tcgetattr(0) if has_the_terminal else None
    if before:
        tty.setraw(0, termios.TCSADRAIN)
    threading.Thread(target=pass_on_input, daemon=True).start()
    try:
        yield
    finally:
        if before:
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _snapshot_of_a_run(host: Host, words: list[str]) -> dict[str, Any] | None:
    if command_in(words) != "run" or "--snapshot" not in words:
        return None
    given = values_in(words)
    cwd = os.path.abspath(given.get("cwd") or ".")
    return remote.send_snapshot(host, cwd) if given.get("snapshot") else None


def run_there(host: Host, words: list[str]) -> int:
    command = command_in(words)
    is_attached = command in _ATTACHED
    has_the_terminal = is_attached and os.isatty(0) and os.isatty(1)
    snapshot = _snapshot_of_a_run(host, words)
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    asked = {
        "words": submitter.words_of(words),
        "cwd": host.far_path(submitter.absolute(".")) if command == "run" else "~",
        "variables": submitter.describe(host)["env"] if host.is_twin else variables,
        "terminals": [has_the_terminal, os.isatty(1), os.isatty(1) and os.isatty(2)],
        "size": _size(),
        "snapshot": snapshot,
    }
    outputs = {1: _Output(sys.stdout, is_attached), 2: _Output(sys.stderr, is_attached)}
    with contextlib.closing(Channel(host)) as channel:
        channel.await_greeting()
        channel.send(lines.encode({"method": "command", "arguments": asked}))
        try:
            lines.value_in(channel.next_reply())  # It has started, or says why not.
            with _attached(channel, has_the_terminal) if is_attached else contextlib.nullcontext():
                while (reply := channel.next_reply()).get("to") in outputs:
                    outputs[reply["to"]].write(reply["data"])
        except Died as death:
            raise Unreachable(
                f"{host.name} was lost ({death}), so how this ended is unknown; "
                f"check with tsq -H {host.name} list"
            ) from None
    for output in outputs.values():
        output.write(b"", is_last=True)
    status = int(lines.value_in(reply))
    if status == 2 and any(b"No such " in each.last_line for each in outputs.values()):
        console.say(f"{host.name} has tsq {channel.version}")
    return status
