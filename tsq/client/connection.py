"""One exchange with the daemon. It imports little, for `tsq add`'s sake."""

from __future__ import annotations

import _socket  # `socket` would import `enum` and `selectors`.
import os
import time

from tsq.core.errors import OutcomeUnknown, TsqError, UsageError
from tsq.protocol import verbs, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from tsq.home.paths import Home
    from tsq.protocol.verbs import Question

# A daemon that neither answers nor computes for this many seconds is taken to be hung.
PATIENCE = 8.0
# One that computes and does not answer is given this long.
LONGEST_WORK = 600
HUNG = "the daemon does not answer; run tsq daemon restart (jobs go on)"
_UNKNOWN = "so whether this was done is unknown"

_MOST_DESCRIPTORS = 253  # Linux's limit for one message.
_HOW_TO_RECEIVE = 1 << 20, _socket.CMSG_SPACE(_MOST_DESCRIPTORS * 4), _socket.MSG_CMSG_CLOEXEC


class NoDaemon(TsqError):
    """Nothing listens on the queue's socket."""


class Interrupted(OutcomeUnknown):
    """The daemon went away before it answered."""


class OlderDaemon(TsqError):
    """The daemon is of an earlier version, and has not carried out the request."""

    def __init__(self, pid: int) -> None:
        super().__init__("the daemon is of an older tsq; run tsq daemon restart (jobs go on)")
        self.pid = pid


class NewerDaemon(TsqError):
    def __init__(self, version: str) -> None:
        super().__init__(f"this tsq is older than the queue's daemon ({version}); upgrade it")


def encode(question: Question[Any], request_id: str | None = None) -> bytes:
    request = wire.encode(
        {"verb": question.verb, "arguments": question.arguments, "id": request_id}
    )
    if len(request) > wire.MAX_REQUEST_BYTES:
        raise UsageError("the request is over the limit of 64M; split it")
    return request


def exchange(
    home: Home,
    request: bytes,
    timeout: float | None,
    keep_waiting: Callable[[], bool] = lambda: False,
) -> tuple[Any, list[int]]:
    """Send a request once, and return its result with any descriptors that came along.

    Each time the timeout runs out, `keep_waiting` says whether to wait that long again.
    """
    connection = _connect(home, timeout)
    try:
        _send(connection, request, keep_waiting)
        reply, descriptors = _receive(connection, keep_waiting)
    except TimeoutError:
        mend = "run tsq daemon restart (jobs go on), then check with tsq list"
        raise OutcomeUnknown(f"the daemon does not answer, {_UNKNOWN}; {mend}") from None
    except ConnectionError:
        raise Interrupted(f"the daemon died, {_UNKNOWN}; check with tsq list") from None
    finally:
        connection.close()
    if "error" in reply:
        raise (UsageError if reply["usage"] else TsqError)(reply["error"])
    return reply["result"], descriptors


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


def _send(connection: _socket.socket, request: bytes, keep_waiting: Callable[[], bool]) -> None:
    unsent = memoryview(request)
    while unsent:
        try:
            unsent = unsent[connection.send(unsent, _socket.MSG_NOSIGNAL) :]
        except TimeoutError:
            if not keep_waiting():
                raise
        except ConnectionError:
            return  # It may have refused the first line, and its reply can still be read.


def _receive(connection: _socket.socket, keep_waiting: Callable[[], bool]) -> tuple[Any, list[int]]:
    received, descriptors = bytearray(), list[int]()
    while True:
        try:
            data, extras, _, _ = connection.recvmsg(*_HOW_TO_RECEIVE)
        except TimeoutError:
            if keep_waiting():
                continue
            raise
        if not data:
            raise ConnectionResetError
        received += data
        for _, _, packed in extras:
            descriptors += memoryview(packed).cast("i")
        try:
            if (reply := wire.decode(received)) is not None:
                return reply, descriptors
        except wire.OtherVersion:
            raise _other_version(connection, received) from None


def _other_version(connection: _socket.socket, reply: bytearray) -> TsqError:
    import json

    from tsq.version import is_newer

    version = json.loads(reply).get("version", "")  # Before 0.2.0, the reply did not say.
    if is_newer(version):
        return NewerDaemon(version)
    # The peer's credentials begin with its pid.
    return OlderDaemon(connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED))


def answers(home: Home, timeout: float) -> bool:
    """Return whether a daemon of any version replies within this time."""
    try:
        exchange(home, encode(verbs.PING({})), timeout)
    except (OlderDaemon, NewerDaemon):
        return True
    except TsqError:
        return False
    return True


def is_responsive(home: Home, timeout: float) -> bool:
    """Return whether the daemon answers, or is only too busy to."""
    from tsq.home import presence

    has_worked = presence.watch_for_work(home)
    return answers(home, timeout) or has_worked()


def patience_with(home: Home) -> Callable[[], bool]:
    """Return a `keep_waiting` that holds while the daemon answers others, or is busy."""
    give_up_at = time.monotonic() + LONGEST_WORK

    def keep_waiting() -> bool:
        return is_responsive(home, 2) if time.monotonic() < give_up_at else answers(home, 2)

    return keep_waiting
