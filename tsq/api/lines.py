"""The lines that `tsq api` reads and writes. Each is one JSON object.

Any two versions of tsq may meet here, so a field may be added, and none may ever change.

    it says first:  {"tsq": "0.2.0"}
    a call:         {"method": "kill", "home": "/…", "arguments": {"jobs": [7]}, "once": "f3a…"}
    its reply:      {"result": null}, or {"error": "there is no job 7", "kind": "TsqError"}

`once` is a random text. If a call is sent again with the same one, its change is not made again.

Bytes, whether an argument or a result, go in base64 under `data`. A method that returns an
iterator first replies {"more": true}, then gives each item as a reply that also has `more`, and
ends with one that has not.
"""

import base64
import json
from typing import Any

from tsq.core.errors import OutcomeUnknown, TsqError, UsageError, WaitTimeout

_KINDS = {kind.__name__: kind for kind in (UsageError, OutcomeUnknown, WaitTimeout, TsqError)}


def encode(message: dict[str, Any]) -> bytes:
    if "data" in message:
        message = message | {"data": base64.b64encode(message["data"]).decode()}
    return json.dumps(message).encode() + b"\n"


def decode(line: bytes) -> dict[str, Any]:
    """Return a line's message, or raise ValueError."""
    message = json.loads(line)
    if not isinstance(message, dict):
        raise ValueError("it is not a JSON object")
    if "data" in message:
        message["data"] = base64.b64decode(str(message["data"]))
    return message


def reply_with(value: object) -> dict[str, Any]:
    return {"data": value} if isinstance(value, bytes) else {"result": value}


def refusal_for(error: TsqError) -> dict[str, Any]:
    name = next(name for name, kind in _KINDS.items() if isinstance(error, kind))
    return {"error": str(error), "kind": name}


def value_in(reply: dict[str, Any]) -> Any:
    """Return a reply's value, or raise its error."""
    if "error" in reply:
        raise _KINDS.get(reply.get("kind", ""), TsqError)(reply["error"])
    return reply["data"] if "data" in reply else reply.get("result")
