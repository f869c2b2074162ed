"""All reading and asking happens in threads, so a slow disk or daemon stalls no key."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

REFRESH = 1.0
_Result = TypeVar("_Result")


async def in_thread(work: Callable[[], _Result]) -> _Result | str:
    """Its result, or its error's text. A daemon thread, so that quitting never waits for it."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_Result | str] = loop.create_future()

    def run() -> None:
        try:
            result: _Result | str = work()
        except Exception as error:
            result = str(error)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(result))

    threading.Thread(target=run, daemon=True).start()
    return await future
