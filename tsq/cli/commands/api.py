"""`tsq api`. `api/lines.py` describes what it reads and writes."""

import inspect
import os
import select
import sys
import threading
from collections.abc import Iterator
from typing import Any

import tsq.version
from tsq.api import lines
from tsq.client.methods import find_method
from tsq.client.requests import use_id_for_next_change
from tsq.core.errors import TsqError, UsageError
from tsq.core.text import inert
from tsq.home.paths import Home


def api() -> None:
    """Serve the Python API as JSON lines, for tsq-api."""
    threading.Thread(target=_exit_once_nobody_reads, daemon=True).start()
    installed = _installation()
    _write({"tsq": tsq.version.__version__})
    for line in sys.stdin.buffer:
        if _installation() != installed:
            return  # tsq has been upgraded. The caller sends its call again, to the new one.
        try:
            _serve(line)
        except BrokenPipeError:
            raise
        except TsqError as error:
            _write(lines.refusal_for(error))
        except OSError as error:
            _write(lines.refusal_for(TsqError(error)))
        except Exception as error:  # The next call may well work.
            _write(lines.refusal_for(TsqError(f"the tsq command has failed: {error!r}")))


def _installation() -> object:
    """Return something that changes whenever tsq is installed again."""
    try:
        status = os.stat(tsq.version.__file__)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _exit_once_nobody_reads() -> None:
    """Or this process would go on following a quiet log after its caller has been killed."""
    poll = select.poll()
    poll.register(sys.stdout.fileno(), 0)  # A hang-up is always reported.
    poll.poll()
    os._exit(0)


def _write(message: dict[str, Any]) -> None:
    sys.stdout.buffer.write(lines.encode(message))
    sys.stdout.buffer.flush()


def _serve(line: bytes) -> None:
    result = _call(line)
    if not isinstance(result, Iterator):
        _write(lines.reply_with(result))
        return
    _write({"more": True})
    for item in result:
        _write({"more": True, **lines.reply_with(item)})
    _write({})


def _call(line: bytes) -> object:
    try:
        call = lines.decode(line)
        name, arguments = str(call["method"]), dict(call.get("arguments", {}))
    except (ValueError, TypeError, KeyError, RecursionError):
        example = '{"method": "job", "arguments": {"job": 1}}'
        raise UsageError(f"a call is one line of JSON, such as {example}") from None
    if "data" in call:
        arguments["data"] = call["data"]
    method, home = find_method(name), Home(call.get("home"))
    try:
        inspect.signature(method).bind(home, **arguments)
    except TypeError as error:
        mend = "if this tsq command is older than tsq-api, upgrade it"
        raise UsageError(inert(f"{name}: {error}; {mend}")) from None
    use_id_for_next_change(str(call["once"]) if "once" in call else None)
    return method(home, **arguments)
