"""The daemon's socket. No client can make the daemon wait."""

import json
import os
import socket
import struct
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from tsq.core.stored import unpack
from tsq.daemon.wakeups import Wakeups
from tsq.home.paths import Home
from tsq.linux import files
from tsq.protocol import wire
from tsq.version import __version__

_CREDENTIALS = struct.Struct("iII")
_MOST_UNFINISHED = 128
_SECONDS_TO_SEND = 30
_LONGEST_ERROR = 4000

# Only an older client shows this. A newer one replaces the daemon instead.
_TO_ANOTHER_VERSION = {
    "error": f"this tsq or tsq-api is older than the queue's daemon ({__version__}); upgrade it",
    "usage": False,
    "version": __version__,
}


class Message(NamedTuple):
    verb: str
    arguments: Any
    id: str | None = None  # Of one that changes something. It is the same each time it is sent.


class Request:
    """One connection. It takes in a message, sends one reply, and closes."""

    def __init__(self, wakeups: Wakeups, connection: socket.socket) -> None:
        self._wakeups, self._connection = wakeups, connection
        self._descriptor = connection.fileno()
        self._received = bytearray()
        self._unsent: memoryview | None = None
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid, uid, _ = _CREDENTIALS.unpack(peer)
        self.arrived_at = time.monotonic()
        self.message: Message | None = None
        if uid != os.geteuid():
            self.refuse("this queue is another user's")
        else:
            wakeups.watch(self._descriptor, self._receive)
            self._receive()

    @property
    def awaits_reply(self) -> bool:
        return self._unsent is None and self._connection.fileno() >= 0

    def _receive(self) -> None:
        while True:
            try:
                data = self._connection.recv(1 << 18)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if not data or self.message:
                self.close()  # Nobody would learn the answer, so it is better left undone.
                return
            self._received += data
            if len(self._received) > wire.MAX_REQUEST_BYTES:
                self.refuse("the request is over the limit of 64M")
                return
        self._parse()

    def _parse(self) -> None:
        try:
            if (fields := wire.decode(self._received)) is not None:
                self.message = unpack(Message, fields)
                self._received.clear()
        except wire.OtherVersion:
            self._send(json.dumps(_TO_ANOTHER_VERSION).encode() + b"\n")
        except (ValueError, TypeError, EOFError, MemoryError):
            self.refuse("the request is not in tsq's protocol")

    def answer(self, result: object, descriptors: Sequence[int] = ()) -> None:
        self._send(wire.encode({"result": result}), descriptors)

    def refuse(self, error: str, *, usage: bool = False) -> None:
        self._send(wire.encode({"error": error[:_LONGEST_ERROR], "usage": usage}))

    def _send(self, reply: bytes, descriptors: Sequence[int] = ()) -> None:
        if not self.awaits_reply:
            return
        self._wakeups.forget(self._descriptor)
        self._unsent = memoryview(reply)
        self._send_some(descriptors)
        if self._unsent:  # It names more jobs than the socket's buffer holds.
            self._wakeups.watch(self._descriptor, self._send_some, writable=True)

    def _send_some(self, descriptors: Sequence[int] = ()) -> None:
        assert self._unsent
        try:
            sent = socket.send_fds(self._connection, [self._unsent], descriptors)
        except BlockingIOError:
            return
        except OSError:  # The client has gone.
            sent = len(self._unsent)
        self._unsent = self._unsent[sent:]
        if not self._unsent:
            self.close()

    def close(self) -> None:
        self._wakeups.forget(self._descriptor)
        self._connection.close()


class Listener:
    def __init__(self, home: Home, wakeups: Wakeups) -> None:
        self._wakeups = wakeups
        self._requests: list[Request] = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        path = home.socket(home.open_directory())
        files.remove(path)  # Safe, as this process holds the daemon's lock.
        self._socket.bind(path)
        self._socket.listen(1024)
        wakeups.watch(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_MOST_UNFINISHED):
            try:
                connection, _ = self._socket.accept()
            except OSError:
                return
            connection.setblocking(False)
            self._requests.append(Request(self._wakeups, connection))

    def requests(self) -> list[Request]:
        """Return those that have arrived whole and have no reply yet, oldest first."""
        self._requests = [request for request in self._requests if request.awaits_reply]
        unfinished = [request for request in self._requests if request.message is None]
        for place, request in enumerate(reversed(unfinished)):
            is_late = time.monotonic() > request.arrived_at + _SECONDS_TO_SEND
            if is_late or place >= _MOST_UNFINISHED:
                request.close()
        return [request for request in self._requests if request.message is not None]
