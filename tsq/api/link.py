"""Calls a method of the client: directly where the whole of tsq is installed, else by a pipe.

`client/methods.py` lists the methods. Both ways take and give the same plain data.
"""

from __future__ import annotations

import os

from tsq.api.plain import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from tsq.home.paths import Home

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
HAS_CLIENT = os.path.exists(f"{_PACKAGE}/client/methods.py")


def call(home: Home, method: str, /, **arguments: Any) -> Any:
    """Return the method's result. Only an argument named `data` may be bytes."""
    arguments = {name: each if name == "data" else plain(each) for name, each in arguments.items()}
    if HAS_CLIENT:
        from tsq.client.methods import find_method

        return find_method(method)(home, **arguments)
    from tsq.api import pipe

    return pipe.call(home.path, method, arguments)


def stream(home: Home, method: str, /, **arguments: Any) -> Iterator[Any]:
    """Call a method that returns an iterator."""
    if HAS_CLIENT:
        items: Iterator[Any] = call(home, method, **arguments)
        return items
    from tsq.api import pipe

    return pipe.stream(home.path, method, plain(arguments))
