"""`tsq api`. `api/lines.py` describes what it reads and writes."""

import contextlib
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import tsq.version
from tsq.api import lines
from tsq.cli.grammar import switch
from tsq.cli.serving import FOR_OTHER_MACHINES, Command
from tsq.client.methods import find_method
from tsq.client.requests import use_id_for_next_change
from tsq.core.errors import TsqError, UsageError
from tsq.core.text import inert
from tsq.home import login_nodes
from tsq.home.paths import Home
from tsq.linux import files

_SIGN_OF_LIFE_EVERY = 2  # Seconds.
_writing = threading.Lock()
_before_exiting: list[Callable[[], None]] = []


def api(remote: bool = switch("--remote", "The caller is on another machine.")) -> None:
    """Serve the Python API as JSON lines, for tsq-api and tsq -H."""
    if remote:
        _go_on_to_the_queue(os.environ.pop("TSQ_SETUP", ""))
        # As at a prompt. With less, each `bash -c` of a job would read .bashrc, as sshd's own does.
        os.environ["SHLVL"] = "1"
    threading.Thread(target=_exit_once_nobody_reads, daemon=True).start()
    installed = _installation()
    _write({"tsq": tsq.version.__version__})
    if remote:
        threading.Thread(target=_give_signs_of_life, daemon=True).start()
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


def _go_on_to_the_queue(setup: str) -> None:
    """A cluster's name may have led to another login node than the one with the user's queue."""
    if node := login_nodes.node_with_the_queue():
        from tsq.api.hosts import Host
        from tsq.core.hosts import HostSettings

        host = Host(node, is_unattended=True)
        host.settings = HostSettings(setup)
        command = host.command()
        os.execv(command[0], command)


def _give_signs_of_life() -> None:
    while True:
        time.sleep(_SIGN_OF_LIFE_EVERY)
        with _writing, contextlib.suppress(OSError):
            os.write(sys.stdout.fileno(), b"\n")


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
    for step in _before_exiting:
        step()
    os._exit(0)


def _write(message: dict[str, Any]) -> None:
    with _writing:
        files.write_all(sys.stdout.fileno(), lines.encode(message))


def _serve(line: bytes) -> None:
    result = _call(line)
    if isinstance(result, Command):
        _before_exiting.append(result.send_signal)
        try:
            result.serve(_write)
        finally:
            result.send_signal()
        sys.exit()  # It has had the rest of the input.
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
    method, home = FOR_OTHER_MACHINES.get(name) or find_method(name), Home(call.get("home"))
    use_id_for_next_change(str(call["once"]) if "once" in call else None)
    try:
        return method(home, **arguments)
    except TypeError:
        _check_arguments(name, method, home, arguments)
        raise


def _check_arguments(name: str, method: Any, home: Home, arguments: dict[str, Any]) -> None:
    import inspect  # It is slow to import.

    try:
        inspect.signature(method).bind(home, **arguments)
    except TypeError as error:
        mend = "if this tsq command is older than tsq-api, upgrade it"
        raise UsageError(inert(f"{name}: {error}; {mend}")) from None
