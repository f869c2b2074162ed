"""Sends a request to the daemon, starting one if need be. Imports little, for `tsq add`'s sake."""

from __future__ import annotations

import _socket
import os
import time

from tsq.core.errors import TsqError, UsageError
from tsq.home import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from tsq.home.paths import Home

PATIENCE = 8.0
HUNG = "the daemon does not answer; run tsq daemon restart (jobs go on)"
NO_AUTOSTART = "the daemon is not running and TSQ_AUTOSTART is 0; run tsq daemon start"
_ROOM_FOR_DESCRIPTORS = _socket.CMSG_SPACE(253 * 4)


class NoDaemon(TsqError):
    """Nothing listens on the queue's socket."""


class Interrupted(TsqError):
    """The daemon went away before it answered."""


def _connect(home: Home, timeout: float | None) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    connection.settimeout(timeout)
    try:
        directory = home.open_directory()
        try:
            connection.connect(home.socket(directory))
        finally:
            os.close(directory)
    except OSError:
        connection.close()
        raise NoDaemon(f"no daemon serves {home.path}; run tsq daemon start") from None
    return connection


def encode(verb: str, arguments: dict[str, Any], *, changes: bool) -> bytes:
    message = {"protocol": wire.PROTOCOL, "verb": verb, "arguments": arguments, "patient": True}
    request = wire.encode(message | {"id": os.urandom(16).hex()} if changes else message)
    if len(request) > wire.MAX_REQUEST_BYTES:
        raise UsageError("the request is over the limit of 64M; split it")
    return request


def answers(home: Home, timeout: float) -> bool:
    try:
        exchange(home, encode("ping", {}, changes=False), timeout)
    except TsqError:
        return False
    return True


def _receive(
    connection: _socket.socket, is_alive: Callable[[], bool]
) -> tuple[bytes, list[tuple[int, int, bytes]]]:
    while True:
        try:
            return connection.recvmsg(1 << 16, _ROOM_FOR_DESCRIPTORS, _socket.MSG_CMSG_CLOEXEC)[:2]
        except TimeoutError:
            if not is_alive():
                raise


def exchange(
    home: Home, request: bytes, timeout: float | None, is_alive: Callable[[], bool] = bool
) -> tuple[Any, list[int]]:
    """One try: the result, and any descriptors. It outwaits the timeout while `is_alive`."""
    connection, reply, descriptors = _connect(home, timeout), b"", list[int]()
    try:
        connection.sendall(request, _socket.MSG_NOSIGNAL)
        while not reply.endswith(b"\n"):
            data, extras = _receive(connection, is_alive)
            if not data:
                raise ConnectionResetError
            reply += data
            for _, _, packed in extras:
                descriptors += memoryview(packed).cast("i")
    except TimeoutError:
        raise TsqError(HUNG) from None
    except ConnectionError:
        raise Interrupted("the daemon died before it answered; see tsq list") from None
    finally:
        connection.close()
    answer = wire.decode_reply(reply)
    if "error" in answer:
        raise (UsageError if answer["usage"] else TsqError)(answer["error"])
    return answer["result"], descriptors


def call(
    home: Home, verb: str, *, changes: bool = True, patience: float = PATIENCE, **arguments: Any
) -> Any:
    """A request that changes something has an id, so it is safe to send again after a crash."""
    request = encode(verb, arguments, changes=changes)
    give_up_at = time.monotonic() + patience
    unanswered: TsqError | None = None
    while True:
        try:
            return exchange(home, request, patience, lambda: answers(home, 1))[0]
        except Interrupted as error:
            unanswered = error
        except NoDaemon:
            from tsq.client.daemon import ensure_daemon

            if not ensure_daemon(home) and not unanswered:
                raise NoDaemon(NO_AUTOSTART) from None
        if time.monotonic() > give_up_at:
            raise unanswered or TsqError("the daemon does not answer; run tsq daemon restart")
        time.sleep(0.005)


def portions(ids: Sequence[int]) -> list[list[int]]:
    """So many jobs at a time that the daemon keeps answering others in between."""
    return [list(ids[start : start + 1000]) for start in range(0, len(ids), 1000)]
