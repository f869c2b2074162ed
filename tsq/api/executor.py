"""`tsq.Executor`."""

from __future__ import annotations

import concurrent.futures
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack

from tsq.api import calls
from tsq.api.futures import Future, Watcher
from tsq.api.queue import Queue
from tsq.call import chunks
from tsq.core.errors import UsageError

if TYPE_CHECKING:
    from tsq.api.options import Options, Path

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


class Executor(concurrent.futures.Executor):
    """Runs each call as a job in this interpreter's environment, with the options of `add`.

    The queue decides how many run at once. Jobs go on if this process ends, and
    `Queue.value` then fetches what they returned.
    """

    def __init__(
        self,
        *,
        home: Path | None = None,
        host: str | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **options: Unpack[Options],
    ) -> None:
        self.queue = Queue(home, host=host)
        self._options = calls.check_options(self.queue.home, options)
        initargs = tuple(initargs)
        self._secrets = calls.secrets_in(initializer, [initargs]) if initializer else set()
        self._initialize = functools.partial(initializer, *initargs) if initializer else None
        self._watcher = Watcher(self.queue)
        self._submitting = threading.RLock()
        self._is_shut_down = False

    def _submit(
        self,
        fn: Callable[..., Any],
        each: list[calls.Call],
        name: str | None = None,
        sizes: Sequence[int] = (),
        secrets: Iterable[str] = (),
    ) -> list[Future[Any]]:
        with self._submitting:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            ids = calls.submit(
                self.queue.home,
                fn,
                each,
                self._options,
                name=name,
                initialize=self._initialize,
                secrets=self._secrets.union(secrets),
            )
            return self._watcher.futures_for(ids, sizes)

    def submit(
        self,
        fn: Callable[_Arguments, _Value],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> Future[_Value]:
        """Queue the call, and return once its job is on disk."""
        return self._submit(fn, [calls.Call(args, kwargs)])[0]

    def submit_each(
        self, fn: Callable[..., _Value], /, *iterables: Iterable[Any], chunksize: int = 1
    ) -> list[Future[_Value]]:
        """Queue calls as `map` does, but return their futures, so a failure cancels nothing."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        every = list(zip(*iterables, strict=False))
        if chunksize == 1 or not callable(fn):
            return self._submit(fn, [calls.Call(args) for args in every])
        if self._options.get("fail_on"):
            raise UsageError(chunks.NO_FAIL_ON)
        each = []
        for start in range(0, len(every), chunksize):
            chunk = every[start : start + chunksize]
            each.append(calls.Call(chunk, params={"calls": f"{start}-{start + len(chunk) - 1}"}))
        sizes = [len(call.args) for call in each]
        return self._submit(
            functools.partial(chunks.run, fn),
            each,
            calls.name_of(fn),
            sizes,
            calls.secrets_in(fn, every),
        )

    def map(
        self,
        fn: Callable[..., _Value],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **newer: Any,
    ) -> Iterator[_Value]:
        """Queue one sweep, with a job for each `chunksize` calls."""
        if newer and chunksize == 1:  # Python 3.14's `buffersize` asks for a few at a time.
            return super().map(fn, *iterables, timeout=timeout, **newer)
        deadline = None if timeout is None else time.monotonic() + timeout
        return self._in_order(self.submit_each(fn, *iterables, chunksize=chunksize)[::-1], deadline)

    def _in_order(
        self, last_first: list[Future[_Value]], deadline: float | None
    ) -> Iterator[_Value]:
        try:
            while last_first:
                last_first[-1].exception(None if deadline is None else deadline - time.monotonic())
                yield last_first.pop().result()
        finally:
            self._watcher.cancel(last_first)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._submitting:
            self._is_shut_down = True
        if cancel_futures:
            self._watcher.cancel(self._watcher.unfinished())
        if wait:
            self._watcher.join()
