"""Completes futures as their jobs end, with one thread and one look at the index for them all."""

import concurrent.futures
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tsq.api import calls
from tsq.api.queue import Queue
from tsq.api.records import Job, view
from tsq.client import wait
from tsq.client.change import changes
from tsq.client.daemon import revive
from tsq.client.status import shown_state
from tsq.core.errors import TsqError
from tsq.core.job.states import WAITING
from tsq.index.access import read_index
from tsq.index.schema import in_states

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
        self._may_be_held = set[int]()  # Failures, which the daemon may have yet to count.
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

    def _cancel_jobs(self, ids: list[int]) -> set[int]:
        """Those that have not started, as the daemon sees it at the moment of cancelling them."""
        with read_index(self._home) as index:
            chosen = set(ids)
            running = (job for job in index.running() if job.id in chosen)
            pending = [job.id for job in running if shown_state(self._home, job) == "queued"]
        changes.kill(self._home, {"selection": {"ids": ids, "states": [*WAITING]}, "grace": None})
        if pending:  # In Slurm's queue.
            self._queue.kill(pending)
        with read_index(self._home) as index:
            return {*pending, *index.among(ids, in_states(["cancelled"]))}

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        with self._lock:
            asked = {f for f in futures if f in self._open.get(f.job_id, ()) and not f.running()}
            ids = sorted({each.job_id for each in asked})
            # Under `once`, equal calls share a job.
            rest = {job: [each for each in self._open[job] if each not in asked] for job in ids}
            unwanted = [job for job in ids if not rest[job]]
            gone = self._cancel_jobs(unwanted) if unwanted else set()
            taken = [each for each in asked if each.job_id in gone or rest[each.job_id]]
            self._open |= {job: others for job, others in rest.items() if others}
            for job in gone:
                del self._open[job]
            self._news.set()
        for future in taken:
            concurrent.futures.Future.cancel(future)
            future.set_running_or_notify_cancel()

    def _look(self, ids: Sequence[int]) -> list[int]:
        """Marks the futures whose jobs run, and returns the ids that are not final."""
        with read_index(self._home) as index:
            left = wait.still_open(self._home, index, ids)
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
        self._mention_held_sweeps(job for job in jobs.values() if job.state != "succeeded")
        revive(self._home)
        return cost

    def _mention_held_sweeps(self, failed: Iterable[Job]) -> None:
        """Their futures would wait for ever, and without a word."""
        self._may_be_held |= {job.id for job in failed}
        if not self._may_be_held:
            return
        with read_index(self._home) as index:
            batches = {j.batch for j in index.jobs([*self._may_be_held]) if j.task.max_failures}
            held = [job for batch in batches for job in index.members(batch, ["held"])[:1]]
        if held or not batches:
            self._may_be_held.clear()
        for job in view(self._home, held) if held else ():
            calls.say_once(f"job {job.id} is {job.reason}")

    def _watch(self) -> None:
        news_at = time.monotonic()
        while True:
            with self._lock:
                self._news.clear()
                if not (ids := list(self._open)):
                    self._thread = None
                    return
            try:
                pause = wait.pause_after(time.monotonic() - news_at, cost := self._catch_up(ids))
            except Exception as error:  # The jobs go on, and a disk may get room again.
                calls.say_once(str(error))
                cost, pause = 0, 2
            if not self._open:
                continue
            time.sleep(min(10 * cost, pause))
            if self._news.wait(pause - min(10 * cost, pause)):
                news_at = time.monotonic()
