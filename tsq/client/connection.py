"""One exchange with the daemon. Imports little, for `tsq add`'s sake."""

from __future__ import annotations

import _socket
import os
import time

from tsq.core.errors import OutcomeUnknown, TsqError, UsageError
from tsq.home import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from tsq.home.paths import Home

PATIENCE = 8.0
HUNG = "the daemon does not answer; run tsq daemon restart (jobs go on)"
_UNKNOWN = "so whether this was done is unknown"
_LONGEST_TURN = 600
NO_AUTOSTART = "the daemon is not running and TSQ_AUTOSTART is 0; run tsq daemon start"
_HOW_TO_RECEIVE = 1 << 20, _socket.CMSG_SPACE(253 * 4), _socket.MSG_CMSG_CLOEXEC


class NoDaemon(TsqError):
    """Nothing listens on the queue's socket."""


class Interrupted(OutcomeUnknown):
    """The daemon went away before it answered."""


class UnknownVerb(TsqError):
    """The daemon is from an earlier release."""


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


def encode(verb: str, arguments: Mapping[str, object], *, changes: bool) -> bytes:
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


def is_responsive(home: Home, timeout: float) -> bool:
    """Whether the daemon answers, or is only too busy to. A hung one neither runs nor waits to."""
    from tsq.home import presence
    from tsq.linux.machine import cpu_use

    pid = presence.daemon_pid(home) or 0
    before = cpu_use(pid)
    if answers(home, timeout):
        return True
    after = cpu_use(pid)
    return before is not None and after is not None and (after.ticks > before.ticks or after.runs)


def patience_with(home: Home) -> Callable[[], bool]:
    """For `exchange`: wait while the daemon answers others, and for a while if it is only busy."""
    give_up_at = time.monotonic() + _LONGEST_TURN
    return lambda: (is_responsive if time.monotonic() < give_up_at else answers)(home, 2)


def _outwait(is_alive: Callable[[], bool], call: Callable[..., Any], *arguments: object) -> Any:
    while True:
        try:
            return call(*arguments)
        except TimeoutError:
            if not is_alive():
                raise


def exchange(
    home: Home, request: bytes, timeout: float | None, is_alive: Callable[[], bool] = bool
) -> tuple[Any, list[int]]:
    """One try: the result, and any descriptors. It outwaits the timeout while `is_alive`."""
    connection, reply, descriptors = _connect(home, timeout), b"", list[int]()
    try:
        unsent = memoryview(request)
        while unsent:
            unsent = unsent[_outwait(is_alive, connection.send, unsent, _socket.MSG_NOSIGNAL) :]
        while not reply.endswith(b"\n"):
            data, extras, _, _ = _outwait(is_alive, connection.recvmsg, *_HOW_TO_RECEIVE)
            if not data:
                raise ConnectionResetError
            reply += data
            for _, _, packed in extras:
                descriptors += memoryview(packed).cast("i")
    except TimeoutError:
        mend = "run tsq daemon restart (jobs go on), then check with tsq list"
        raise OutcomeUnknown(f"the daemon does not answer, {_UNKNOWN}; {mend}") from None
    except ConnectionError:
        raise Interrupted(f"the daemon died, {_UNKNOWN}; check with tsq list") from None
    finally:
        connection.close()
    answer = wire.decode_reply(reply)
    if "error" in answer:
        # The first release says so in words alone.
        if answer["error"].endswith(
            ("_jobs; run tsq daemon restart", "_group; run tsq daemon restart")
        ):
            raise UnknownVerb("the daemon is too old for this; run tsq daemon restart (jobs go on)")
        raise (UsageError if answer["usage"] else TsqError)(answer["error"])
    return answer["result"], descriptors
