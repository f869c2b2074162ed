"""How a request and its reply are framed. Each request has a connection of its own.

A frame is the line `tsq VERSION LENGTH`, then that many bytes of `marshal`, then a newline. A
request has `verb`, `arguments` and `id`. A reply has `result`, or else `error` and `usage`.

It is not JSON, since importing `json` would make `tsq add` a third slower. Both ends are one user's
processes of one version, so `marshal` is safe here.

To a first line of any other version, the daemon replies with one line of JSON that has `error`,
`usage` and `version`. Every release can read that, and it must never change.
"""

from __future__ import annotations

import marshal

from tsq.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_REQUEST_BYTES = 64 << 20
_MARK = f"tsq {__version__} ".encode()
_MARSHAL_VERSION = 4  # The two ends may run in different Pythons.


class OtherVersion(Exception):
    """The first line is not that of this version of tsq."""


def encode(message: Any) -> bytes:
    content = marshal.dumps(message, _MARSHAL_VERSION)
    return b"%b%d\n%b\n" % (_MARK, len(content), content)


def decode(received: bytes | bytearray) -> Any:
    """Return the message, or None if only a part of it has arrived yet."""
    if (end_of_line := received.find(b"\n")) < 0:
        return None
    length = received[len(_MARK) : end_of_line]
    if not (received.startswith(_MARK) and length.isdigit()):
        raise OtherVersion
    if len(received) < end_of_line + int(length) + 2:
        return None
    return marshal.loads(received[end_of_line + 1 :])
