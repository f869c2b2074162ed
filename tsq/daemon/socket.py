"""The daemon's socket. No client can make the daemon wait."""

import json
import os
import socket
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from tsq.daemon.wakeups import Events
from tsq.home import wire
from tsq.home.paths import Home
from tsq.linux import files

_CREDENTIALS = struct.Struct("iII")
_MOST_UNFINISHED = 128
_SECONDS_TO_SEND = 30


class Request:
    def __init__(self, server: "Server", connection: socket.socket) -> None:
        self._server, self._connection = server, connection
        self._received = bytearray()
        self._unsent: memoryview | None = None
        self.descriptor = connection.fileno()
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid, self.uid, _ = _CREDENTIALS.unpack(peer)
        self.arrived_at = time.monotonic()
        self.message: dict[str, Any] | None = None

    @property
    def verb(self) -> str:
        return str(self.message and self.message.get("verb"))

    @property
    def name(self) -> str | None:
        """Of one that changes something. A client that lost its answer sends the same again."""
        return self.message.get("id") if self.message else None

    @property
    def is_waiting(self) -> bool:
        return self._unsent is None and self._connection.fileno() >= 0

    @property
    def patience(self) -> float:
        """How long its answer may be put off. The first release's clients give up at 8 s."""
        return 60 if self.message and self.message.get("patient") else 6

    def receive(self) -> None:
        while True:
            try:
                data = self._connection.recv(1 << 18)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if not data or self.message:
                # Nobody would learn the answer, so it is better left undone.
                return self.close()
            self._received += data
            if len(self._received) > wire.MAX_REQUEST_BYTES:
                return self.refuse("the request is over the limit of 64M")
        if self._received.endswith(b"\n"):
            self._parse()
        return None

    def _parse(self) -> None:
        try:
            message = json.loads(self._received)
        except (ValueError, RecursionError):
            message = None
        self._received.clear()
        if not isinstance(message, dict) or "protocol" not in message:
            self.refuse("the request is not in tsq's protocol")
        elif message["protocol"] != wire.PROTOCOL:
            self.refuse("the daemon is another version of tsq; run tsq daemon restart")
        else:
            self.message = message

    def answer(self, result: object, descriptors: Sequence[int] = ()) -> None:
        self._send({"result": result}, descriptors)

    def refuse(self, error: str, *, usage: bool = False) -> None:
        self._send({"error": error[:4000], "usage": usage}, ())

    def _send(self, reply: object, descriptors: Sequence[int]) -> None:
        if self._unsent is None:
            self._unsent = memoryview(wire.encode(reply))
            self._send_some(descriptors)
            if self._unsent:  # It names more jobs than the socket's buffer holds.
                self._server.keep_sending(self, self._send_some)

    def _send_some(self, descriptors: Sequence[int] = ()) -> None:
        assert self._unsent
        try:
            sent = socket.send_fds(self._connection, [self._unsent], descriptors)
        except BlockingIOError:
            return
        except OSError:
            sent = len(self._unsent)
        self._unsent = self._unsent[sent:]
        if not self._unsent:
            self.close()

    def close(self) -> None:
        self._server.forget(self)
        self._connection.close()


class Server:
    def __init__(self, home: Home, events: Events) -> None:
        self._events = events
        self._requests: dict[Request, None] = {}
        self._sending: set[Request] = set()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        path = home.socket(home.open_directory())
        files.remove(path)  # Safe, as this process holds the daemon's lock.
        self._listener.bind(path)
        self._listener.listen(1024)
        events.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_MOST_UNFINISHED):
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            connection.setblocking(False)
            request = Request(self, connection)
            if request.uid != os.geteuid():
                request.refuse("this queue is another user's")
                continue
            self._requests[request] = None
            self._events.watch(request.descriptor, request.receive)
            request.receive()

    def keep_sending(self, request: Request, send_some: Callable[[], object]) -> None:
        self.forget(request)
        self._sending.add(request)
        self._events.watch(request.descriptor, send_some, writable=True)

    def forget(self, request: Request) -> None:
        if request in self._requests or request in self._sending:
            self._requests.pop(request, None)
            self._sending.discard(request)
            self._events.forget(request.descriptor)

    def requests(self) -> list[Request]:
        """Those that have arrived whole and have no answer yet, oldest first."""
        unfinished = [each for each in self._requests if each.message is None]
        for place, request in enumerate(reversed(unfinished)):
            if (
                place >= _MOST_UNFINISHED
                or time.monotonic() > request.arrived_at + _SECONDS_TO_SEND
            ):
                request.close()
        return [each for each in self._requests if each.message is not None]
