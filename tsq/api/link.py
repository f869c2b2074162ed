"""Calls a method of the client: directly where the whole of tsq is installed, else by a pipe.

`client/methods.py` lists the methods. Both ways take and give the same plain data.
"""

from __future__ import annotations

import os

from tsq.api.plain import plain
from tsq.core.errors import UsageError
from tsq.home import login_nodes
from tsq.home.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from tsq.api.hosts import Host

    Place = Home | Host

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
HAS_CLIENT = os.path.exists(f"{_PACKAGE}/client/methods.py")


def default_host() -> str:
    """Return the machine whose queue is meant where none is named, or nothing for this one."""
    named = os.environ.get("TSQ_HOST")
    return login_nodes.node_with_the_queue() or "" if named is None else named


def place_of(home: str | os.PathLike[str] | None, host: str | Host | None) -> Place:
    if home and host:
        raise UsageError("give home or host, not both; a host's setup line can set its TSQ_HOME")
    if host is None and not home:
        host = default_host()
    if not host:
        return Home(home)
    from tsq.api.hosts import Host

    return Host(host) if isinstance(host, str) else host


def call(home: Place, method: str, /, **arguments: Any) -> Any:
    """Return the method's result. Only an argument named `data` may be bytes."""
    arguments = {name: each if name == "data" else plain(each) for name, each in arguments.items()}
    if HAS_CLIENT and isinstance(home, Home):
        from tsq.client.methods import find_method

        return find_method(method)(home, **arguments)
    from tsq.api import pipe

    return pipe.call(home, method, arguments)


def stream(home: Place, method: str, /, **arguments: Any) -> Iterator[Any]:
    """Call a method that returns an iterator."""
    if HAS_CLIENT and isinstance(home, Home):
        items: Iterator[Any] = call(home, method, **arguments)
        return items
    from tsq.api import pipe

    return pipe.stream(home, method, plain(arguments))
