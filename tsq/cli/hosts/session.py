"""Runs a command on a host, as if it had this process's output and terminal."""

import contextlib
import os
import re
import signal
import socket
import sys
import termios
import threading
import time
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
_UNKNOWN_WORD = re.compile(rb"tsq: No such (option|command)")
_CTRL_C = b"\x03"
_SEEMS_LOST_AFTER = 3  # Seconds without a sign of life.
_PIECES_ON_THEIR_WAY = 16
# No mouse, plain keys, a cursor, and the usual screen.
_LEAVE_THE_FULL_SCREEN = b"\x1b[?1000;1003;1006;1015;1004;2004l\x1b[<u\x1b[?25;7h\x1b[?1049l"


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
def _attached(
    channel: Channel, has_the_terminal: bool, room: threading.Semaphore
) -> Iterator[None]:
    """Pass on stdin, Ctrl-C and the window's size.

    Input is sent only while there is `room`, or a signal would wait behind what nobody reads.
    """
    sending = threading.RLock()

    def send(message: dict[str, Any]) -> None:
        with sending, contextlib.suppress(OSError):
            channel.send(lines.encode(message))

    def give_up_if_lost() -> None:
        if time.monotonic() - channel.heard_at > _SEEMS_LOST_AFTER:
            channel.socket.shutdown(socket.SHUT_RDWR)

    def pass_on_input() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 1 << 16):
                if has_the_terminal and _CTRL_C in data:
                    give_up_if_lost()
                if not has_the_terminal:
                    room.acquire()
                send({"data": data})
        send({"is_at_the_end": True})

    def send_soon(message: dict[str, Any]) -> None:
        """A handler must not write into the middle of a line."""
        threading.Thread(target=send, args=[message], daemon=True).start()

    def interrupt(number: int, _: object) -> None:
        give_up_if_lost()
        send_soon({"signal": number})

    signal.signal(signal.SIGINT, interrupt)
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


def _place_of_a_run(host: Host, words: list[str]) -> dict[str, Any]:
    """Return its directory there, and the options that stand in for those in its words."""
    needs_reading = any(word == "--snapshot" or word.startswith("--cwd") for word in words)
    given = values_in(words) if needs_reading else {}
    cwd = submitter.absolute(given.get("cwd") or ".")
    options: dict[str, Any] = {"cwd": "."} if given.get("cwd") else {}
    if given.get("snapshot") and not host.is_twin:
        options["sent_snapshot"], notes = remote.send_snapshot(host, cwd)
        for note in notes:
            console.say(note)
    return {"cwd": host.far_path(cwd), "options": options}


def run_there(host: Host, words: list[str]) -> int:
    command = command_in(words)
    is_attached = command in _ATTACHED
    has_the_terminal = is_attached and os.isatty(0) and os.isatty(1)
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    asked = {
        "words": submitter.words_of(words),
        **(_place_of_a_run(host, words) if command == "run" else {"cwd": "~"}),
        "variables": submitter.describe(host)["env"] if host.is_twin else variables,
        "terminals": [has_the_terminal, os.isatty(1), os.isatty(1) and os.isatty(2)],
        "size": _size(),
    }
    outputs = {1: _Output(sys.stdout, is_attached), 2: _Output(sys.stderr, is_attached)}
    with contextlib.closing(Channel(host)) as channel:
        channel.await_greeting()
        channel.send(lines.encode({"method": "command", "arguments": asked}))
        try:
            lines.value_in(channel.next_reply())  # It has started, or says why not.
            if command in ("run", "exec"):  # A cut may mend, and giving up would end the job.
                channel.socket.settimeout(None)
            room = threading.Semaphore(_PIECES_ON_THEIR_WAY)
            attached = _attached(channel, has_the_terminal, room)
            with attached if is_attached else contextlib.nullcontext():
                while not (reply := channel.next_reply()).keys() & {"result", "error"}:
                    if reply.get("to") in outputs:
                        outputs[reply["to"]].write(reply["data"])
                    elif "taken" in reply:
                        room.release()
        except Died as death:
            if command == "top":
                outputs[1].write(_LEAVE_THE_FULL_SCREEN)
            why = f" ({death})" if str(death) else ""
            raise Unreachable(
                f"{host.name} was lost{why}, so how this ended is unknown; "
                f"check with tsq -H {host.name} list"
            ) from None
    for output in outputs.values():
        output.write(b"", is_last=True)
    status = int(lines.value_in(reply))
    if status == 2 and any(_UNKNOWN_WORD.match(each.last_line) for each in outputs.values()):
        console.say(f"{host.name} has tsq {channel.version}")
    return status
