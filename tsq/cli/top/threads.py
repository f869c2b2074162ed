"""Reads and asks in threads, so that a slow disk or daemon never stalls a key press."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

REFRESH = 1.0  # Seconds.
_Result = TypeVar("_Result")


class Failed(NamedTuple):
    """Stands for the result of work that raised an exception."""

    message: str


async def in_thread(work: Callable[[], _Result]) -> _Result | Failed:
    """Run `work` in a daemon thread, so that quitting never waits for it."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_Result | Failed] = loop.create_future()

    def deliver(result: _Result | Failed) -> None:
        if not future.done():  # The caller may have been cancelled.
            future.set_result(result)

    def run() -> None:
        result: _Result | Failed
        try:
            result = work()
        except Exception as error:
            result = Failed(str(error))
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(deliver, result)

    threading.Thread(target=run, daemon=True).start()
    return await future
