"""Completes futures as their jobs end, with one thread and one look at the queue for them all."""

import concurrent.futures
import functools
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tsq.api import calls, link
from tsq.api.queue import Queue
from tsq.api.records import Job
from tsq.api.returns import Returns
from tsq.api.waiting import Absence, insist, pause_after
from tsq.core.errors import TsqError

_Value = TypeVar("_Value")
_PAUSE_AFTER_AN_ERROR = 2
_FEWEST_WORTH_A_CHUNK = 8
_SLOW_START = 1  # Seconds.


class Future(concurrent.futures.Future[_Value]):
    """A call's future. `job_id` is for `Queue`'s methods and for the `tsq` command."""

    def __init__(self, watcher: "Watcher", job_id: int, place: int | None = None) -> None:
        super().__init__()
        self._watcher, self.job_id = watcher, job_id
        self.place = place  # In its job's chunk.
        self.is_of_a_map = False
        # The base class could never leave its own running state, as a preempted job does.
        self.job_runs = False

    def running(self) -> bool:
        return self.job_runs and not self.done()

    def cancel(self) -> bool:
        """Cancel the job too, unless it is running. `Queue.kill` ends one that is."""
        self._watcher.cancel([self])
        return self.cancelled()

    def __repr__(self) -> str:
        text = super().__repr__()[:-1]
        return (
            f"{text.replace('pending', 'running') if self.running() else text} job={self.job_id}>"
        )


def _mention_a_slow_start(job: Job, in_the_call: float | None) -> None:
    if in_the_call is not None and (job.seconds or 0) - in_the_call > max(_SLOW_START, in_the_call):
        calls.say_once("these calls take longer to start than to run; give map a chunksize")


class Watcher:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._home = queue, queue.home
        # Whoever takes a future out of this table completes it, and does so without the lock.
        self._open: dict[int, list[Future[Any]]] = {}
        self._may_be_held = set[int]()  # Failures, which the daemon may have yet to count.
        self._running = set[int]()  # As of the last look.
        self._absence = Absence()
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

    def futures_for(self, ids: Sequence[int], sizes: Sequence[int] = ()) -> list[Future[Any]]:
        """With `sizes`, each job is a chunk of so many calls."""
        if sizes:
            chunks = zip(ids, sizes, strict=True)
            futures = [
                Future[Any](self, job, place) for job, size in chunks for place in range(size)
            ]
        else:
            futures = [Future[Any](self, each) for each in ids]
            for future in futures:
                future.is_of_a_map = len(ids) >= _FEWEST_WORTH_A_CHUNK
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
        """Cancel those of these futures whose jobs are waiting."""
        with self._lock:
            asked = set(futures)
            jobs = {future.job_id for future in asked} & self._open.keys()
            # Under `once`, equal calls share a job, which goes on while any of them wants it.
            unwanted = sorted(job for job in jobs if asked.issuperset(self._open[job]))
            gone = set(link.call(self._home, "cancel_waiting", ids=unwanted) if unwanted else ())
            cancelled = [future for job in gone for future in self._open.pop(job)]
            for job in jobs.difference(unwanted):
                # A chunk would make the call all the same.
                leaving = {each for each in self._open[job] if each in asked and each.place is None}
                if not any(each.running() for each in leaving):
                    self._open[job] = [each for each in self._open[job] if each not in leaving]
                    cancelled += leaving
            self._news.set()
        for future in cancelled:
            concurrent.futures.Future.cancel(future)
            future.set_running_or_notify_cancel()

    def _look(self, ids: Sequence[int]) -> list[int]:
        """Mark the futures whose jobs run, and return the ids of the jobs that have not ended."""
        seen = link.call(self._home, "look", ids=ids)
        self._absence.note(seen)
        running = set(seen["running"])
        with self._lock:
            for job in running | self._running:
                for future in self._open.get(job, ()):
                    future.job_runs = job in running
            self._running = running
        return list(seen["left"])

    def _complete(self, number: int, job: Job | None) -> None:
        with self._lock:
            futures = self._open.pop(number, [])
        returns = Returns(self._home, job) if job else None
        for future in futures:
            try:
                if not (job and returns):
                    raise TsqError(f"job {number} was removed before its value was read")
                value = insist(self._home, functools.partial(returns.value, future.place))
                if future.is_of_a_map and returns.own:
                    _mention_a_slow_start(job, returns.own.seconds)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(value)

    def _catch_up(self, ids: list[int]) -> float:
        """Complete the futures whose jobs have ended, and return the seconds that the look took."""
        began = time.monotonic()
        ended = sorted(set(ids).difference(self._look(ids)))
        cost = time.monotonic() - began
        jobs = {fields["id"]: Job.from_fields(fields) for fields in self._queue.fields(ended)}
        for number in ended:
            if (job := jobs.get(number)) is None or job.finished:  # Else it was just retried.
                self._complete(number, job)
        if ended:
            link.call(self._home, "note_answered", ids=ended)
        self._may_be_held |= {job.id for job in jobs.values() if job.state != "succeeded"}
        if self._may_be_held:
            self._mention_held_sweeps()
        return cost

    def _mention_held_sweeps(self) -> None:
        """Say if `--max-failures` holds a sweep. Its futures would wait for ever, in silence."""
        held = link.call(self._home, "held_sweeps", failed=sorted(self._may_be_held))
        if not held["may_come"]:
            self._may_be_held.clear()
        for note in held["notes"]:
            calls.say_once(note)

    def _watch(self) -> None:
        news_at = time.monotonic()
        while True:
            with self._lock:
                self._news.clear()
                if not (ids := list(self._open)):
                    self._thread = None
                    return
            try:
                cost = self._catch_up(ids)
                pause = pause_after(time.monotonic() - news_at, cost)
            except Exception as error:  # The jobs go on, and a disk may get room again.
                calls.say_once(str(error))
                cost, pause = 0, _PAUSE_AFTER_AN_ERROR
            if not self._open:
                continue
            # News cuts the pause short, but not so short that looking takes much of a core.
            least_pause = min(10 * cost, pause)
            time.sleep(least_pause)
            if self._news.wait(pause - least_pause):
                news_at = time.monotonic()
