"""Completes futures as their jobs end, with one thread and one look at the index for them all."""

import concurrent.futures
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tsq.client import calls, waiting
from tsq.client.daemon import revive
from tsq.client.jobs import Job, view
from tsq.client.queue import Queue
from tsq.client.status import shown_state
from tsq.core.errors import TsqError
from tsq.index.access import read_index

_Value = TypeVar("_Value")


class Future(concurrent.futures.Future[_Value]):
    """A call's future. `job_id` is for `Queue`'s methods and for the `tsq` command."""

    def __init__(self, watcher: "Watcher", job_id: int) -> None:
        super().__init__()
        self._watcher, self.job_id = watcher, job_id

    def cancel(self) -> bool:
        """Cancels the job too, unless it has started. `Queue.kill` ends one that has."""
        self._watcher.cancel([self])
        return self.cancelled()

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]} job={self.job_id}>"


class Watcher:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._home = queue, queue.home
        # Whoever takes a future out of this table completes it, and does so without the lock.
        self._open: dict[int, list[Future[Any]]] = {}
        self._lock = threading.RLock()
        self._news = threading.Event()
        self._thread: threading.Thread | None = None

    def _follow(self, futures: Iterable[Future[Any]]) -> None:
        with self._lock:
            for future in futures:
                self._open.setdefault(future.job_id, []).append(future)
            self._news.set()
            if not (self._thread and self._thread.is_alive()):
                # Jobs outlive their caller, so this must not keep it from exiting.
                self._thread = threading.Thread(target=self._watch, name="tsq", daemon=True)
                self._thread.start()

    def futures_for(self, ids: Sequence[int]) -> list[Future[Any]]:
        futures = [Future[Any](self, each) for each in ids]
        self._follow(futures)
        return futures

    def unfinished(self) -> list[Future[Any]]:
        with self._lock:
            return [future for futures in self._open.values() for future in futures]

    def join(self) -> None:
        while (thread := self._thread) and thread is not threading.current_thread():
            if not thread.is_alive():
                return
            thread.join()

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        """Those whose jobs have not started, in one request."""
        with self._lock:
            if not (pending := [each for each in futures if not (each.running() or each.done())]):
                return
            left = set(self._look(sorted({each.job_id for each in pending})))
            taken = [each for each in pending if each.job_id in left and not each.running()]
            taken = [each for each in taken if each in self._open.get(each.job_id, ())]
            # Under `once`, equal calls share a job.
            gone = set(taken)
            rest = {f.job_id: [e for e in self._open[f.job_id] if e not in gone] for f in taken}
            if unwanted := [job for job, others in rest.items() if not others]:
                self._queue.kill(unwanted)
            self._open |= rest
            for job in unwanted:
                del self._open[job]
            self._news.set()
        for future in taken:
            concurrent.futures.Future.cancel(future)
            future.set_running_or_notify_cancel()

    def _look(self, ids: Sequence[int]) -> list[int]:
        """Marks the futures whose jobs run, and returns the ids that are not final."""
        with read_index(self._home) as index:
            left = waiting.still_open(self._home, index, ids)
            running = [j.id for j in index.running() if shown_state(self._home, j) == "running"]
        with self._lock:
            for future in (each for job in running for each in self._open.get(job, ())):
                if not future.running():
                    future.set_running_or_notify_cancel()
        return left

    def _complete(self, number: int, job: Job | None) -> None:
        with self._lock:
            futures = self._open.pop(number, [])
        for future in futures:
            try:
                if job is None:
                    raise TsqError(f"job {number} was removed before its value was read")
                value = calls.value_of(self._home, job)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(value)

    def _catch_up(self, ids: list[int]) -> float:
        """Returns the seconds that the look took."""
        began = time.monotonic()
        ended = sorted({*ids} - {*self._look(ids)})
        cost = time.monotonic() - began
        jobs = {job.id: job for job in view(self._home, ended)} if ended else {}
        for number in ended:
            if (job := jobs.get(number)) is None or job.finished:  # Else it was just retried.
                self._complete(number, job)
        revive(self._home)
        return cost

    def _watch(self) -> None:
        news_at, trouble = time.monotonic(), None
        while True:
            with self._lock:
                self._news.clear()
                if not (ids := list(self._open)):
                    self._thread = None
                    return
            try:
                pause = waiting.pause_after(time.monotonic() - news_at, cost := self._catch_up(ids))
            except (TsqError, OSError) as error:  # The jobs go on, and a disk may get room again.
                if trouble != (trouble := str(error)):
                    calls.log.warning("tsq: %s", error)
                cost, pause = 0, 2
            if not self._open:
                continue
            time.sleep(min(10 * cost, pause))
            if self._news.wait(pause - min(10 * cost, pause)):
                news_at = time.monotonic()
