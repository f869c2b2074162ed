"""What `Queue` does differently for a queue on another host."""

import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from tsq.api import link
from tsq.api.hosts import Host
from tsq.core.errors import OutcomeUnknown, TsqError, Unreachable, WaitTimeout
from tsq.core.hosts import mapped
from tsq.home.paths import Home

_Answer = TypeVar("_Answer")
_BYTES_AT_ONCE = 4 << 20
_PAUSE_BETWEEN_TRIES = 1


def _directory(host: Host, here: str, must_exist: bool) -> str:
    return str(link.call(host, "directory", path=host.far_path(here), must_exist=must_exist))


def call_with(host: Host, method: str, options: dict[str, Any], arguments: dict[str, Any]) -> Any:
    """Make a call that takes a job's options, with the host's own paths and any snapshot."""
    here = options.get("cwd")
    if isinstance(here, str):
        start, marker, typed = here.partition("/./")
        options["cwd"] = _directory(host, start, not options.get("snapshot")) + marker + typed
    if arguments.get("from_path"):
        arguments["from_path"] = _directory(host, arguments["from_path"], must_exist=False)
    if options.get("snapshot") is not True or host.is_twin:
        return link.call(host, method, options=options, **arguments)
    is_dry_run = bool(arguments.get("dry_run"))
    copy, notes = send_snapshot(host, here or os.getcwd(), is_dry_run)
    try:
        answer = link.call(host, method, options=options | {"sent_snapshot": copy}, **arguments)
    except (Unreachable, OutcomeUnknown):
        raise
    except TsqError:
        link.call(host, "discard_snapshot", name=copy["name"])
        raise
    if is_dry_run:
        link.call(host, "discard_snapshot", name=copy["name"])
    if isinstance(answer, dict):
        answer["notes"] += notes
    return answer


def _content(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while piece := file.read(_BYTES_AT_ONCE):
            yield piece


def send_snapshot(host: Host, cwd: str, dry_run: bool = False) -> tuple[Any, list[str]]:
    """Send those files of a work tree that the host lacks. Return its snapshot, and any notes."""
    tree = link.call(Home(), "list_tree", cwd=cwd)
    paths = {each["hash"]: f"{tree['root']}/{each['name']}" for each in tree["files"]}
    parts, data = list[tuple[str, int, int]](), bytearray()

    def flush() -> None:
        link.call(host, "store_contents", parts=parts, data=bytes(data))
        parts.clear()
        data.clear()

    for digest in link.call(host, "lacking_contents", hashes=[each for each in paths if each]):
        if digest not in paths:
            raise TsqError(f"{host.name} has asked for a file that is no part of the snapshot")
        start = 0
        for piece in itertools.chain(_content(paths[digest]), [b""]):  # An empty one ends it.
            parts.append((digest, start, len(piece)))
            data += piece
            start += len(piece)
            if len(data) >= _BYTES_AT_ONCE:
                flush()
    if parts:
        flush()
    tree |= {"root": host.far_path(tree["root"]), "cwd": host.far_path(tree["cwd"])}
    received = link.call(host, "receive_snapshot", dry_run=dry_run, **tree)
    if not (absent := received["absent"]):
        return received["snapshot"], []
    named = absent[0] + (f" and {len(absent) - 1:,} more" if absent[1:] else "")
    return received["snapshot"], [f"{host.name} lacks {named}; data is sent only if git tracks it"]


def far_python(host: Host) -> tuple[str, list[str]]:
    """Return the Python that runs a call there, and where it is to look for modules."""
    python = link.call(host, "python")
    if python["version"] != list(sys.version_info[:2]):
        theirs, ours = ("{}.{}".format(*each) for each in (python["version"], sys.version_info))
        raise TsqError(
            f"{host.name} has Python {theirs}, which would crash on a function of {ours}; "
            f"activate another with [hosts.{host.name}] setup"
        )
    installed = tuple(os.path.realpath(each) + "/" for each in (sys.prefix, sys.base_prefix))
    entries = (os.path.realpath(entry) for entry in sys.path)
    own = [each for each in entries if not (each.startswith(installed) or "site-packages" in each)]
    far = [mapped(host.far_path(entry), {"~": python["home"]}) for entry in own]
    return python["path"], far + python["sys_path"]


def _say_lost(error: Unreachable) -> None:
    import logging  # It is slow to import.

    logging.getLogger("tsq").warning("tsq: %s; trying again", error)


def insist(ask: Callable[[], _Answer], deadline: float = math.inf) -> _Answer:
    """Ask again for as long as the host is lost, or until that moment of the monotonic clock."""
    has_said_so = False
    while True:
        try:
            return ask()
        except Unreachable as error:
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"timed out; {error}") from None
            if not has_said_so:
                _say_lost(error)
            has_said_so = True
            time.sleep(_PAUSE_BETWEEN_TRIES)


def followed(host: Host, method: str, **arguments: Any) -> Iterator[Any]:
    """Yield the items of a stream that has bookmarks, and go on from the last after any cut.

    A bookmark comes just before the item that it is the end of, and counts once that has come.
    """
    bookmark: dict[str, Any] = {}
    has_said_so = False
    while True:
        try:
            pending: Mapping[str, Any] = {}
            for item in link.stream(host, method, bookmark=bookmark, **arguments):
                has_said_so = False
                if isinstance(item, dict):
                    pending = item
                else:
                    bookmark |= pending
                    yield item
            return
        except Unreachable as error:
            if not bookmark:
                raise
            if not has_said_so:
                _say_lost(error)
            has_said_so = True
            time.sleep(_PAUSE_BETWEEN_TRIES)
