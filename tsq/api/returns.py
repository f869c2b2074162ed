"""Fetches what the calls of a job have given back."""

import functools
from typing import TYPE_CHECKING, Any

from tsq.api import link
from tsq.api.records import Job, JobError
from tsq.call import chunks, pickling
from tsq.call.stored import Returned
from tsq.core.errors import TsqError
from tsq.core.job.calls import is_call

if TYPE_CHECKING:
    from tsq.api.link import Place

# With any other cause, an exception is only how the function took being stopped.
_THE_FUNCTIONS_OWN = (None, "cuda_oom", "fatal_output")
_PIECE = 4 << 20


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a job."""


class Returns:
    """Those of one finished job."""

    def __init__(self, home: "Place", job: Job) -> None:
        self._home, self._job = home, job

    def _read(self, **which: bool) -> list[bytes]:
        """In pieces, as a large value in one line of JSON would take several times its size."""
        pieces: list[bytes] = []
        while not pieces or len(pieces[-1]) == _PIECE:
            where = {
                "job": self._job.id,
                "attempt": self._job.attempt,
                "start": len(pieces) * _PIECE,
            }
            if (
                piece := link.call(self._home, "returned", length=_PIECE, **where, **which)
            ) is None:
                return []
            pieces.append(piece)
        return pieces

    @functools.cached_property
    def own(self) -> Returned | None:
        job = self._job
        has_run_its_course = (
            job.state in ("succeeded", "failed") and job.cause in _THE_FUNCTIONS_OWN
        )
        if not (has_run_its_course and (pieces := self._read())):
            return None
        try:
            return Returned.from_pieces(pieces)
        except ValueError as error:
            raise TsqError(f"the value of job {job.id} cannot be read: {error}") from None

    @functools.cached_property
    def _of_each_call(self) -> dict[int, Returned]:
        return chunks.records_in(b"".join(self._read(of_a_chunk=True)))[0]

    def _exception(self, returned: Returned) -> BaseException:
        try:
            error = pickling.loads(returned.pickled)
        except Exception:  # Many a class cannot be built again from its `args`.
            last_line = (returned.traceback or "").strip().rpartition("\n")[2]
            error = JobError.of(self._job, last_line)
        assert isinstance(error, BaseException)
        error.__cause__ = RemoteTraceback(f"in job {self._job.id}:\n{returned.traceback}".rstrip())
        return error

    def value(self, place: int | None = None) -> Any:
        """Return what the job's call returned, or the one at this place of its chunk.

        Raise what it raised, or else `JobError`.
        """
        job = self._job
        of_that_call = None if place is None else self._of_each_call.get(place)
        returned = of_that_call or self.own
        if returned and returned.traceback is not None:
            raise self._exception(returned)
        if job.state != "succeeded" and not of_that_call:
            raise JobError.of(job)
        if returned is None or (place is not None and not of_that_call):
            why = "it exited before it returned" if is_call(job.argv) else "it is no Python call"
            raise JobError.of(job, why)
        try:
            value = pickling.loads(returned.pickled)
        except Exception as error:
            raise TsqError(
                f"the value of job {job.id} cannot be unpickled here: {error!r}"
            ) from error
        if isinstance(value, chunks.Finished):
            return [self.value(each) for each in range(value.count)]
        return value
