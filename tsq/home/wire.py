"""The daemon's protocol: one line of JSON each way, on a connection of its own.

A request has `protocol`, `verb`, `arguments` and, if it changes anything, a unique `id`. A reply
has `result`, or else `error` and `usage`.

`import json` brings in `re`, and together they take as long as starting Python. So this module
calls json's C core directly, which cuts a third from `tsq add`.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PROTOCOL = 1
MAX_REQUEST_BYTES = 64 << 20


class _Grammar:
    strict = True
    array_hook = object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def _refuse(value: object) -> None:
    raise TypeError(f"{value!r} has no form in JSON")


try:
    _core: Any = __import__("_json")
    _encode = _core.make_encoder(
        None, _refuse, _core.encode_basestring_ascii, None, ":", ",", False, False, True
    )
    _scan = _core.make_scanner(_Grammar)
except (ImportError, AttributeError, TypeError):  # It is private, and Python 3.15 changed it.
    import json

    _encode, _scan = json.JSONEncoder().iterencode, json.JSONDecoder().raw_decode


def encode(message: object) -> bytes:
    return "".join(_encode(message, 0)).encode() + b"\n"


def decode_reply(line: bytes) -> Any:
    return _scan(line.decode(), 0)[0]
